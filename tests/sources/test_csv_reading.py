"""A long CSV file is read once, in blocks, within the budget, from wherever it lies."""

import csv
import functools
import http.server
import io
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dridge
from ci.benchmarks import peak
from dridge.cli import main
from tests import truth
from tests.clusters import forked_cluster
from tests.rents import FEATURES, assert_fit_of, fitted, rents, saved
from tests.tables import fit_all
from tests.truth import assert_close

ROWS = rents(50_000)
CONTENT = ROWS.to_csv(index=False)


@settings(max_examples=25, deadline=None)
@given(
    texts=st.lists(st.text("a\", \n\r'é", max_size=8).map("<{}>".format), min_size=1, max_size=6),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
    sep=st.sampled_from(",;\t"),
)
def test_blocks_end_between_rows_whatever_the_cells_hold(tmp_path_factory, texts, quoting, sep):
    cells = [texts[i % len(texts)] for i in range(12_000)]
    writer = csv.writer(buffer := io.StringIO(), delimiter=sep, quoting=quoting)
    writer.writerows([("text", "n", "again"), *zip(cells, range(len(cells)), cells, strict=True)])
    path = saved(buffer.getvalue(), tmp_path_factory.mktemp("cells"))
    with dridge.set_options(memory_limit="1MB"):
        found = pa.table(dridge.table(path)).to_pydict()
    assert found == {"text": cells, "n": list(range(len(cells))), "again": cells}


@contextmanager
def web_server(directory):
    """Python's own, which ignores requests for a part of a file."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("query", ["", "?download=1"])
def test_from_a_web_server_that_gives_no_ranges(query, tmp_path):
    saved(CONTENT, tmp_path)
    with web_server(tmp_path) as url:
        assert_fit_of(ROWS, fitted(f"{url}/rows.csv{query}"))


def test_the_file_is_not_needed_after_its_first_use(tmp_path):
    t = dridge.table(path := saved(CONTENT, tmp_path), categorical="town")
    assert_close(np.asarray(t["area"]), ROWS.area)
    path.unlink()
    model = dridge.RidgeCV([1.0], cv=3).fit(t[FEATURES], t["rent"], groups=t["rooms"])
    assert_fit_of(ROWS, model)


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the bytes are counted by Linux")
def test_the_command_reads_it_once_to_predict_and_to_keep_columns(tmp_path):
    path = saved(rents(200_000).to_csv(index=False), tmp_path)
    dridge.save(fitted(ROWS, categorical=["town", "rooms"]), tmp_path / "m.zarr")
    line = f"predict {tmp_path}/m.zarr {path} --keep rent,area -o {tmp_path}/p.csv --overwrite"
    assert main(line.split()) == 0  # so that the imports are not counted
    (tmp_path / "p.csv").unlink()
    before = bytes_read()
    assert main(line.split()) == 0
    assert bytes_read() - before < 1.2 * path.stat().st_size


def test_a_column_can_become_categorical_after_it_was_numbers(tmp_path):
    rows = ROWS.assign(rooms=[*["7", "8"] * 24_000, *["007"] * 2000])
    t = dridge.table(saved(rows.to_csv(index=False), tmp_path))
    assert_fit_of(rows.astype({"rooms": int}), fitted(t))
    assert np.asarray(t["rooms"])[-1] == "007"
    assert_fit_of(rows, fitted(t, categorical=["town", "rooms"]), categorical=["town", "rooms"])


def test_a_file_whose_header_has_changed_is_refused(tmp_path):
    t = dridge.table(saved(CONTENT, tmp_path))
    saved(ROWS[["town", "rooms", "area", "rent"]].to_csv(index=False), tmp_path)
    with pytest.raises(ValueError, match="has changed since"):
        fitted(t)


def test_on_workers_and_from_a_checkpoint(tmp_path):
    path = saved(ROWS.to_csv(index=False, sep=";", decimal=","), tmp_path)
    with forked_cluster(1) as cluster, cluster.get_client():
        assert_fit_of(ROWS, fitted(path))
    with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
        assert_fit_of(ROWS, fitted(path))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_it_stays_within_the_budget(tmp_path):
    X, y = truth.regression(1000, 8)
    header, _, body = (
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(index=False).partition("\n")
    )
    path = saved(f"{header}\n{body * 1000}", tmp_path)
    assert path.stat().st_size > 170e6
    coef, used, _ = peak.measured(fit_all, path, memory_limit="60MB")
    assert used < 60e6
    assert_close(coef, truth.ridge(X, y, 1 / 1000)[0])


ENDLESS = """
import fsspec, dridge, numpy

class Rows(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        if start > 10**7:
            print("reading", flush=True)
        text = b"a,b\\n" * (start == 0) + b"5,7\\n" * ((end - start) // 4 + 2)
        return text[start % 4 :][: end - start]

class Endless(fsspec.AbstractFileSystem):
    protocol = "endless"

    def info(self, path, **_):
        return {"name": path, "size": 10**15, "type": "file"}

    def _open(self, path, mode, block_size, **_):
        return Rows(self, path, mode, block_size)

fsspec.register_implementation("endless", Endless)
numpy.asarray(dridge.table("endless://rows.csv"))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_ends_the_reading_and_leaves_no_file(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS],
        env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"reading\n"
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())
