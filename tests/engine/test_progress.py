"""The progress bar: in terminals and notebooks, and only for passes that take a while."""

import os
import re
import time
from contextlib import redirect_stderr

import dask.array as da
import numpy as np
import pytest

import dridge
from tests import internals, truth

X, y = truth.regression(400, 3)
BAR = r"dridge gram: 100%.*12\.8kB/12\.8kB, +[\d.]+[kM]?B/s, 00:00 left"


@pytest.fixture
def slow(monkeypatch):
    """X, in a form that takes longer than the bar waits."""
    internals.set_thresholds(monkeypatch, progress_delay=0.05)
    return da.from_array(X).map_blocks(lambda x: time.sleep(0.2) or x, meta=np.empty((0, 0)))


def in_terminal(function):
    """What `function` shows on a terminal."""
    termios = pytest.importorskip("termios")
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (24, 100))
    with open(device, "w") as stderr, open(screen, "rb", 0) as shown:
        with redirect_stderr(stderr):
            function()
        print("end", file=stderr, flush=True)
        text = b""
        while not text.endswith(b"end\r\n"):
            text += shown.read(4096)
    return text.decode().removesuffix("end\r\n")


def test_a_terminal_shows_throughput_and_time_left(slow):
    assert re.search(BAR, in_terminal(lambda: dridge.Ridge().fit(slow, y)))
    with dridge.set_options(progress=False):
        assert in_terminal(lambda: dridge.Ridge().fit(slow, y)) == ""


def test_a_quick_pass_is_silent(monkeypatch):
    internals.set_thresholds(monkeypatch, progress_delay=600)
    assert in_terminal(lambda: dridge.Ridge().fit(X, y)) == ""


def test_a_pipe_gets_the_bar_only_on_request(slow, capfd):
    dridge.Ridge().fit(slow, y)
    assert capfd.readouterr() == ("", "")
    with dridge.set_options(progress=True):
        dridge.Ridge().fit(slow, y)
    assert re.search(BAR, capfd.readouterr().err)


def test_no_stderr_at_all(slow):
    with redirect_stderr(None):
        model = dridge.Ridge().fit(slow, y)
    truth.assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])


def test_a_notebook_shows_it():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cell = nbformat.v4.new_code_cell(
        "import time, dask.array as da, numpy as np, dridge\n"
        "X = np.random.default_rng(0).normal(size=(400, 3))\n"
        "slow = da.from_array(X).map_blocks(lambda x: time.sleep(1.2) or x, meta=X[:0])\n"
        "dridge.summarize(slow, X[:, 0]);"
    )
    notebook = nbformat.v4.new_notebook(cells=[cell])
    nbclient.NotebookClient(notebook, timeout=120, startup_timeout=120).execute()
    outputs = notebook.cells[0].outputs
    assert re.search(BAR, "".join(each.get("text", "") for each in outputs))
