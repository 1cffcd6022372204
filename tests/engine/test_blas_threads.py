"""Tasks times BLAS threads never exceed the threads given, and BLAS is left as it was found."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import dask
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import dridge
from dridge.engine.threads import blas_limit
from tests import internals, truth
from tests.internals import cut_tiles

X, y = truth.regression(40_000, 30)
BLAS = ThreadpoolController().select(user_api="blas")


def threads():
    return {library.num_threads for library in BLAS.lib_controllers}


@pytest.fixture(autouse=True)
def four_threads():
    with BLAS.limit(limits=4):
        if threads() != {4}:
            pytest.skip("this BLAS has no threads to limit")
        yield


@pytest.mark.parametrize(("tasks", "each"), [(1, 4), (2, 2), (4, 1)])
def test_tasks_share_the_threads(monkeypatch, tasks, each):
    seen = set()

    def watched(add_gram, *arguments):
        seen.update(threads())
        add_gram(*arguments)

    internals.wrap(monkeypatch, "add to a gram matrix", watched)
    internals.aim_for_tasks(monkeypatch, tasks)
    cut_tiles(monkeypatch, 10_000)
    with dask.config.set(num_workers=4):
        plan = dridge.Ridge().fit(X, y).plan_.passes[0]
    assert (plan.concurrency, seen) == (tasks, {each})
    assert threads() == {4}


def test_restored_after_an_error():
    with dask.config.set(num_workers=1), pytest.raises(ValueError, match="NaN"):
        dridge.Ridge().fit(X, np.where(np.arange(len(y)) == 9, np.nan, y))
    assert threads() == {4}


def test_a_lower_limit_of_the_user_stands():
    with BLAS.limit(limits=1), blas_limit(3):
        assert threads() == {1}


def test_the_last_of_overlapping_passes_restores():
    both, first_has_left = Barrier(2), Event()

    def outlast():
        with blas_limit(2):
            both.wait()
            first_has_left.wait()
            return threads()

    with ThreadPoolExecutor(1) as pool:
        with blas_limit(1):
            later = pool.submit(outlast)
            both.wait()
        first_has_left.set()
        assert max(later.result()) <= 2
    assert threads() == {4}
