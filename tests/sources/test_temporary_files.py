"""The temporary copy of a table lasts as long as the process that made it, and no longer."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from tests import truth
from tests.clusters import wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

X, y = truth.regression(3000, 2)
ROWS = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
START = """
import contextlib, gc, os, resource, sys, time, dask, dridge, pyarrow.csv
dask.config.set({"temporary-directory": "tmp"})
def table():
    t = dridge.table("rows.csv" if sys.argv[1] == "csv" else pyarrow.csv.open_csv("rows.csv"))
    dridge.summarize(t[["a", "b"]], t["y"])
    return t
"""


@pytest.fixture(params=["csv", "stream"])
def started(request, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)

    def start(code):
        command = [sys.executable, "-B", "-c", START + code, request.param]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    return start


FORKING = """
t = table()
if not os.fork():
    del t
    gc.collect()
    sys.exit()
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
print(dridge.summarize(t[["a", "b"]], t["y"]).n_samples, flush=True)
time.sleep(600)
"""


@pytest.mark.each_once
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_it_outlives_a_forked_child_but_not_a_signal(started, name, tmp_path):
    with started(FORKING) as process:
        try:
            assert process.stdout.readline() == "3000\n"
            assert os.listdir(tmp_path / "tmp")
        finally:
            process.send_signal(getattr(signal, name))
    wait_until(lambda: not os.listdir(tmp_path / "tmp"))


NO_ROOM = """
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
try:
    table()
except OSError as error:
    print(error, os.listdir("tmp"))
"""


def test_a_full_disk_is_named(started, tmp_path):
    with started(NO_ROOM) as process:
        said = process.stdout.read()
    assert f'"{tmp_path / "tmp"}' in said
    assert said.endswith('"temporary-directory" to one on another disk. []\n')
