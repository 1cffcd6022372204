"""Where options come from, how long they last, and which threads see them."""

import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import pytest

import dridge
from dridge.core import options
from dridge.core.options import Options, current_options
from tests import truth


@pytest.fixture(autouse=True)
def _fresh_config():
    with dask.config.set({"dridge": {}}):
        yield


class Thread:
    """Another thread, which does one thing at a time while the test waits."""

    def __init__(self, pool):
        self.run = lambda function, **keywords: pool.submit(function, **keywords).result()
        self._blocks = ExitStack()

    def open(self, **values):
        self.run(lambda: self._blocks.enter_context(dridge.set_options(**values)))

    def close(self):
        self.run(self._blocks.close)

    @property
    def sees(self):
        return self.run(current_options)


@pytest.fixture
def threads():
    with ExitStack() as stack:
        yield [Thread(stack.enter_context(ThreadPoolExecutor(1))) for _ in range(3)]


def limit():
    return current_options().memory_limit


@pytest.mark.parametrize("before", [None, 7000])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_blocks_of_three_threads_close_in_any_order(threads, order, before):
    if before:
        dridge.set_options(memory_limit=before)
    still_open = {0: 1000, 1: 2000, 2: 3000}
    for i, value in still_open.items():
        threads[i].open(memory_limit=value)
    for closing in order:
        threads[closing].close()
        del still_open[closing]
        latest = max(still_open.values(), default=before)
        assert limit() == latest
        seen = [thread.sees.memory_limit for thread in threads]
        assert seen == [still_open.get(i, latest) for i in range(3)]
    assert dask.config.get("dridge") == ({"memory_limit": before} if before else {})


def test_a_fit_keeps_its_threads_precision(threads):
    X, y = truth.regression(30, 3)
    with dridge.set_options(precision="float32"):
        threads[0].open(precision="float64")
        assert dridge.summarize(X, y).precision == "float32"
    threads[0].close()
    assert dridge.summarize(X, y).precision == "float64"


def test_a_block_inherits_from_earlier_blocks_while_they_last_and_not_from_later_ones(threads):
    with dridge.set_options(memory_limit=1000):
        threads[0].open(progress=False)
        threads[1].open(precision="float32", memory_limit=2000)
        assert threads[0].sees == Options(memory_limit=1000, progress=False)
        assert current_options() == Options(memory_limit=1000)
    assert threads[0].sees == Options(progress=False)
    threads[0].close(), threads[1].close()
    assert current_options() == Options()


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_plain_call_lasts_and_reaches_all_threads_but_yields_to_their_blocks(threads, precision):
    threads[0].open(precision="float32")
    dridge.set_options(precision=precision, memory_limit="5MB")
    expected = Options(precision=precision, memory_limit=5_000_000)
    assert threads[0].sees == Options(precision="float32", memory_limit=5_000_000)
    assert threads[1].sees == expected
    threads[0].close()
    assert threads[0].sees == current_options() == expected
    assert dask.config.get("dridge.memory_limit") == 5_000_000


def test_in_one_thread_the_innermost_setting_wins_however_it_was_made():
    with dask.config.set({"dridge.memory-limit": "7kB"}):
        with dridge.set_options(memory_limit=1000):
            with dask.config.set({"dridge.memory_limit": "7kB"}):
                assert limit() == 7000
                with dridge.set_options(memory_limit=None):
                    assert limit() is None
                assert limit() == 7000
            assert limit() == dask.config.get("dridge.memory_limit") == 1000
        assert limit() == 7000
    assert limit() is None


def test_a_plain_call_inside_a_block_acts_at_once_and_lasts():
    with dridge.set_options(memory_limit=1000):
        dridge.set_options(memory_limit=2000)
        assert limit() == 2000
    assert limit() == 2000


def test_a_call_is_not_mistaken_for_a_plain_one_before_its_block_is_entered(threads):
    first = dridge.set_options(memory_limit=1000)
    threads[0].open(memory_limit=2000)
    with first:
        assert limit() == 1000
    threads[0].close()
    assert limit() is None


def test_threads_that_open_blocks_as_fast_as_they_can():
    def seen(value):
        with dridge.set_options(memory_limit=value):
            time.sleep(0)  # lets another thread in
            return limit()

    values = list(range(1000, 4000))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(seen, values)) == values
    assert current_options() == Options()


def test_errors_leave_nothing_set():
    with pytest.raises(ValueError, match="precision must be"):
        dridge.set_options(memory_limit=1000, precision="half")
    with pytest.raises(ZeroDivisionError), dridge.set_options(memory_limit=1000):
        _ = 1 / 0
    assert current_options() == Options()


def test_plain_calls_are_not_kept():
    for value in range(1000, 1100):
        dridge.set_options(memory_limit=value)
    assert len(options._calls) == 1


def test_yaml_and_the_environment(tmp_path):
    (tmp_path / "dridge.yaml").write_text("dridge:\n  memory-limit: 3MB\n")
    variables = {"DASK_CONFIG": str(tmp_path), "DASK_DRIDGE__PRECISION": "float32"}
    code = """
from dridge.core.options import current_options, set_options
with set_options(memory_limit=1000):
    print(current_options())
print(current_options())"""
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, env={**os.environ, **variables}, text=True)
    expected = [Options(memory_limit=n, precision="float32") for n in (1000, 3_000_000)]
    assert printed.splitlines() == list(map(repr, expected))
