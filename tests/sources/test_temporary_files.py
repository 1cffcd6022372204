"""The temporary copy of a table lasts as long as the process that made it, and no longer."""

import gc
import os
import signal
import sys
import time
from contextlib import contextmanager, suppress

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

import dridge
from tests import processes, truth
from tests.clusters import PATIENCE, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

X, y = truth.regression(3000, 2)
ROWS = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
forms = pytest.mark.parametrize("form", ["csv", "stream"])


@contextmanager
def started(directory, work, *arguments):
    """A process that runs `work(say, *arguments)`, and a function that gives what it says next."""
    ROWS.to_csv(directory / "rows.csv", index=False)
    ours, theirs = processes.forking().Pipe(duplex=False)
    process = processes.forking().Process(target=work_in, args=(directory, work, theirs, arguments))
    process.start()
    theirs.close()

    def said():
        assert ours.poll(PATIENCE)
        return ours.recv()

    try:
        yield process, said
    finally:
        process.kill()
        process.join()


def work_in(directory, work, pipe, arguments):
    os.chdir(directory)
    with dask.config.set({"temporary-directory": "tmp"}):
        work(pipe.send, *arguments)


def count_rows(t):
    return dridge.summarize(t[["a", "b"]], t["y"]).n_samples


def used_table(form):
    t = dridge.table("rows.csv" if form == "csv" else pyarrow.csv.open_csv("rows.csv"))
    count_rows(t)
    return t


def fork_and_read_again(say, form):
    t = used_table(form)
    if not os.fork():
        del t
        gc.collect()
        sys.exit()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    say(count_rows(t))
    time.sleep(600)


@pytest.mark.each_once
@forms
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_it_outlives_a_forked_child_but_not_a_signal(form, name, tmp_path):
    with started(tmp_path, fork_and_read_again, form) as (process, said):
        assert said() == 3000
        assert os.listdir(tmp_path / "tmp")
        os.kill(process.pid, getattr(signal, name))
        wait_until(lambda: not os.listdir(tmp_path / "tmp"))


def read_with_a_full_disk(say, form):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    try:
        used_table(form)
    except OSError as error:
        say((str(error), os.listdir("tmp")))


@forms
def test_a_full_disk_is_named(form, tmp_path):
    with started(tmp_path, read_with_a_full_disk, form) as (_, said):
        message, files = said()
    assert f'"{tmp_path / "tmp"}' in message
    assert message.endswith('"temporary-directory" to one on another disk.')
    assert not files


def read_an_endless_file(say):
    class Rows(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            if start <= 10**7 < end:
                say("reading")
            header = b"a,b\n" if start == 0 else b""
            text = header + b"5,7\n" * ((end - start) // 4 + 2)
            return text[start % 4 :][: end - start]

    class Endless(fsspec.AbstractFileSystem):
        protocol = "endless"

        def info(self, path, **_):
            return {"name": path, "size": 10**15, "type": "file"}

        def _open(self, path, mode, block_size, **_):
            return Rows(self, path, mode, block_size)

    fsspec.register_implementation("endless", Endless)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        np.asarray(dridge.table("endless://rows.csv"))
    except KeyboardInterrupt:
        say(("interrupted", os.listdir("tmp")))


def test_ctrl_c_ends_the_reading_of_a_csv_file_and_leaves_no_file(tmp_path):
    with started(tmp_path, read_an_endless_file) as (process, said):
        assert said() == "reading"
        os.kill(process.pid, signal.SIGINT)
        assert said() == ("interrupted", [])
        process.join(PATIENCE)
        assert process.exitcode == 0
