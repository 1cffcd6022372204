"""A long CSV file is read once, in blocks, within the budget, from wherever it lies."""

import csv
import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import dridge
from dridge.cli import main
from tests import truth
from tests.memory import on_linux, resident_peak
from tests.rents import FEATURES, assert_fit_of, fitted, rents, saved
from tests.stores import web_server
from tests.tables import fit_all
from tests.truth import assert_close

ROWS = rents(12_000)
CONTENT = ROWS.to_csv(index=False)


@settings(max_examples=12)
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


@pytest.mark.parametrize("query", ["", "?download=1"])
def test_from_a_web_server_that_gives_no_ranges(query, tmp_path):
    saved(CONTENT, tmp_path)
    with web_server(tmp_path) as (url, _):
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
    path = saved(rents(100_000).to_csv(index=False), tmp_path)
    dridge.save(fitted(ROWS, categorical=["town", "rooms"]), tmp_path / "m.zarr")
    line = f"predict {tmp_path}/m.zarr {path} --keep rent,area -o {tmp_path}/p.csv --overwrite"
    assert main(line.split()) == 0  # so that the imports are not counted
    (tmp_path / "p.csv").unlink()
    before = bytes_read()
    assert main(line.split()) == 0
    assert bytes_read() - before < 1.2 * path.stat().st_size


def test_a_column_can_become_categorical_after_it_was_numbers(tmp_path):
    rows = ROWS.assign(rooms=[*["7", "8"] * 5750, *["007"] * 500])
    t = dridge.table(saved(rows.to_csv(index=False), tmp_path))
    assert_fit_of(rows.astype({"rooms": int}), fitted(t))
    assert np.asarray(t["rooms"])[-1] == "007"
    assert_fit_of(rows, fitted(t, categorical=["town", "rooms"]), categorical=["town", "rooms"])


def test_a_file_whose_header_has_changed_is_refused(tmp_path):
    t = dridge.table(saved(CONTENT, tmp_path))
    saved(ROWS[["town", "rooms", "area", "rent"]].to_csv(index=False), tmp_path)
    with pytest.raises(ValueError, match="has changed since"):
        fitted(t)


def test_on_workers_and_from_a_checkpoint(cluster, tmp_path):
    path = saved(ROWS.to_csv(index=False, sep=";", decimal=","), tmp_path)
    with Client(cluster):
        assert_fit_of(ROWS, fitted(path))
    with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
        assert_fit_of(ROWS, fitted(path))


@on_linux
def test_it_stays_within_the_budget(tmp_path):
    X, y = (each.round(5) for each in truth.regression(1000, 8))
    header, _, body = (
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(index=False).partition("\n")
    )
    path = saved(f"{header}\n{body * 1000}", tmp_path)
    assert min(path.stat().st_size, 1000 * X.nbytes) > 60e6
    coef, used = resident_peak(fit_all, path, memory_limit="60MB")
    assert used < 60e6
    assert_close(coef, truth.ridge(X, y, 1 / 1000)[0])
