"""What a table on a real S3 server costs in bytes and in round trips."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import dridge
from tests import truth
from tests.object_store import bytes_fetched, round_trips
from tests.truth import assert_close

X, y = truth.regression(48_000, 11)
ROWS = pd.DataFrame(X).add_prefix("x").assign(y=y)
FEATURES = list(ROWS.columns[:-1])
LAYOUTS = {"one group": (1, 48_000), "many groups": (1, 2000), "many files": (8, 3000)}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables")
    for name, (n_files, height) in LAYOUTS.items():
        (path / name).mkdir()
        for i, rows in enumerate(np.split(np.arange(len(ROWS)), n_files)):
            file = path / name / f"{i}.parquet"
            ROWS.iloc[rows].to_parquet(file, row_group_size=height, index=False)
    ROWS[:20_000].to_csv(path / "rows.csv", index=False)
    return path


@pytest.fixture(scope="module")
def url(s3, local):
    return s3.upload(local, "tables")


def stored_bytes(directory, names):
    footers = [pq.read_metadata(file) for file in directory.iterdir()]
    groups = [footer.row_group(i) for footer in footers for i in range(footer.num_row_groups)]
    chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)


@pytest.mark.each_once
@pytest.mark.parametrize("used", [FEATURES, FEATURES[1::3]], ids=["all", "some"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pass_fetches_the_columns_that_it_uses_once(s3, url, local, layout, used):
    t = dridge.table(f"{url}/{layout}")
    with s3.metered() as requests:
        model = dridge.Ridge().fit(t[used], t["y"])
    assert_close(model.coef_, truth.ridge(ROWS[used].to_numpy(), y, 1.0)[0])
    assert len(model.plan_.passes) == 1
    assert bytes_fetched(requests) < 1.2 * stored_bytes(local / layout, [*used, "y"])


CALLS = {
    "small budget": lambda X, y: dridge.Ridge().fit(X, y),
    "folds": lambda X, y: dridge.RidgeCV(cv=5).fit(X, y),
    "leave-one-out": lambda X, y: dridge.RidgeCV(cv="loo").fit(X, y),
    "lags": lambda X, y: dridge.Ridge().fit(dridge.lagged(X, [0, 1]), y),
    "rows": lambda X, y: dridge.Ridge().fit(
        *(dridge.select(each, rows=np.arange(len(ROWS)) % 3 > 0) for each in (X, y))
    ),
}


# Each task fetches the row group that holds the rows before its own, if it needs their lags.
@pytest.mark.parametrize(
    ("layout", "call"),
    [
        ("one group", "small budget"),
        ("many groups", "rows"),
        ("many groups", "lags"),
        ("one group", "leave-one-out"),
        ("many files", "folds"),
    ],
)
def test_so_does_each_pass_of_any_fit(s3, url, local, layout, call):
    t = dridge.table(f"{url}/{layout}")
    limit = "100MB" if call == "small budget" else None
    with s3.metered() as requests, dridge.set_options(memory_limit=limit):
        model = CALLS[call](t[FEATURES], t["y"])
    assert_close(model.coef_, CALLS[call](ROWS[FEATURES], y).coef_, 1e-8)
    each_pass = bytes_fetched(requests) / len(model.plan_.passes)
    assert each_pass < 1.2 * stored_bytes(local / layout, ROWS.columns)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_and_so_do_workers_and_predictions(s3, url, local, layout, client_with_s3):
    t = dridge.table(f"{url}/{layout}")
    with s3.metered() as fitting:
        model = dridge.Ridge().fit(t[FEATURES], t["y"])
    with s3.metered() as predicting:
        found = model.predict(t[FEATURES]).compute()
    assert_close(found, X @ model.coef_ + model.intercept_)
    stored = stored_bytes(local / layout, ROWS.columns)
    assert max(bytes_fetched(fitting), bytes_fetched(predicting)) < 1.2 * stored


@pytest.mark.parametrize("layout", LAYOUTS)
def test_requests_overlap(s3, url, layout):
    t = dridge.table(f"{url}/{layout}")
    with s3.metered(delay=0.4) as requests:
        dridge.Ridge().fit(t[FEATURES], t["y"])
    assert round_trips(requests) <= 6


def test_a_csv_file_is_fetched_once(s3, url, local):
    with s3.metered() as requests:
        t = dridge.table(f"{url}/rows.csv")
        model = dridge.RidgeCV([1.0], cv="loo").fit(t[FEATURES], t["y"])
        model.predict(t[FEATURES]).compute()
    assert_close(model.coef_, truth.ridge(X[:20_000], y[:20_000], 1.0)[0])
    assert bytes_fetched(requests) < 1.05 * (local / "rows.csv").stat().st_size


@pytest.mark.parametrize(("name", "file"), [("many files", "/7.parquet"), ("rows.csv", "rows.csv")])
def test_a_denied_file_is_named(s3, url, name, file):
    t = dridge.table(f"{url}/{name}")
    with s3.denying(file):
        with pytest.raises(PermissionError, match=rf"s3://bucket/tables/.*{file}.* is denied"):
            dridge.Ridge().fit(t[FEATURES], t["y"])
        with pytest.raises(PermissionError, match=rf"s3://bucket/tables/.*{file}.* is denied"):
            dridge.table(f"{url}/{name}")
