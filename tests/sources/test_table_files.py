"""Tables in files: partitioned, remote, and in huge row groups."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dridge
from tests import truth
from tests.memory import on_linux, resident_peak
from tests.stores import web_server
from tests.tables import CATEGORICAL, FEATURES, arrow, by_hand, fit_all, houses, parquet
from tests.truth import assert_close

HOUSES = houses()
DENSE, NAMES = by_hand(HOUSES)
COEF = truth.ridge(DENSE, HOUSES.price, 1.0)[0]


def coef_of(source, features=FEATURES, categorical=CATEGORICAL, y="price", **options):
    t = dridge.table(source, categorical=categorical, **options)
    return dridge.Ridge().fit(t[features], t[y]).coef_


@pytest.fixture(scope="module")
def hive(tmp_path_factory):
    path = tmp_path_factory.mktemp("hive")
    pq.write_to_dataset(arrow(HOUSES), path, ["town", "floor"])
    return path


@pytest.mark.parametrize("pattern", ["", "/", "/*/*/*.parquet", "/town=*"])
def test_directories_name_columns(hive, pattern):
    assert_close(coef_of(f"{hive}{pattern}"), COEF)


def test_a_partition_may_be_a_number_and_the_only_column(hive):
    expected = truth.ridge(HOUSES[["floor"]], HOUSES.price, 1.0)[0]
    assert_close(coef_of(hive, ["floor"], ()), expected)


@pytest.fixture(scope="module")
def url(s3, tmp_path_factory):
    path = tmp_path_factory.mktemp("houses")
    pq.write_to_dataset(arrow(HOUSES), path / "hive", ["floor"])
    HOUSES[["area", "town", "price"]].to_csv(path / "rows.csv", index=False)
    return s3.upload(path, "houses")


def test_from_s3(s3, url):
    two = truth.ridge(by_hand(HOUSES, ["area", "town"])[0], HOUSES.price, 1.0)[0]
    assert_close(coef_of(f"{url}/hive", storage_options=s3.options), COEF)
    assert_close(coef_of(f"{url}/*.csv", ["area", "town"], "town"), two)
    with pytest.raises(FileNotFoundError, match="nothing at"):
        dridge.table(f"{url}/other")


def test_from_s3_on_workers(url, client_with_s3):
    assert_close(coef_of(f"{url}/hive"), COEF)


def test_only_the_columns_that_are_used_are_read(tmp_path):
    path = parquet(HOUSES, tmp_path, height=90)
    group = pq.read_metadata(path).row_group(0)
    (rent,) = (c for c in map(group.column, range(9)) if c.path_in_schema == "rent")
    with path.open("r+b") as file:
        file.seek(rent.dictionary_page_offset)
        file.write(b"\xff" * rent.total_compressed_size)
    assert_close(coef_of(path), COEF)
    with pytest.raises(OSError, match=rf"{path.name}.* is damaged"):
        coef_of(path, y="rent")


@on_linux
def test_one_huge_row_group_stays_within_the_budget(tmp_path):
    X, y = truth.regression(1000, 8)
    rows = pa.concat_tables([arrow(pd.DataFrame(X).add_prefix("x").assign(y=y))] * 2000)
    path = tmp_path / "rows.parquet"
    pq.write_table(rows, path, row_group_size=len(rows), use_dictionary=False, compression="none")
    assert pq.read_metadata(path).row_group(0).total_byte_size > 140e6
    coef, used = resident_peak(fit_all, path, memory_limit="100MB")
    assert used < 100e6
    assert_close(coef, truth.ridge(X, y, 1 / 2000)[0])


@on_linux
def test_a_long_footer_is_counted_in_the_budget(tmp_path):
    X, y = truth.regression(1500, 199)
    path = tmp_path / "rows.parquet"
    pq.write_table(arrow(pd.DataFrame(X).add_prefix("x").assign(y=y)), path, row_group_size=5)
    with (
        dridge.set_options(memory_limit="50MB"),
        pytest.raises(ValueError, match="budget") as error,
    ):
        fit_all(path)
    megabytes = int(re.findall(r'Directly: .*memory_limit="(\d+)MB"', str(error.value))[0])
    coef, used = resident_peak(fit_all, path, memory_limit=f"{megabytes}MB")
    assert 50e6 < used < megabytes * 1e6
    assert_close(coef, truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 3)]
)
def test_embeddings_as_libraries_write_them(kind, tmp_path):
    X, y = truth.regression(40, 3)
    X = X.astype(np.float32)
    pq.write_table(pa.table({"e": pa.array(list(X), kind), "y": y}), tmp_path / "e.parquet")
    assert_close(coef_of(tmp_path / "e.parquet", ["e"], (), "y"), truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize("in_file", [True, False])
def test_a_list_of_another_length_is_named(in_file, tmp_path):
    frame = HOUSES.assign(look=[np.zeros(2 + (i == 70)) for i in range(90)])
    with pytest.raises(ValueError, match=r'"look"\), has a list of 3 at row 70, .* has 2'):
        coef_of(parquet(frame, tmp_path) if in_file else frame)


@pytest.mark.parametrize(
    "work", [dridge.RidgeCV(cv="loo").fit, partial(dridge.summarize, solver="tsqr")]
)
@pytest.mark.parametrize(("count", "limit"), [(3_000, "9MB"), (30_000, "100MB")])
def test_too_many_levels_are_refused_by_name(work, count, limit):
    X = pd.DataFrame({"k": np.arange(2 * count) % 2, "id": np.arange(2 * count) // 2})
    with (
        dridge.set_options(memory_limit=limit),
        pytest.raises(ValueError, match=f'"id" of X has {count:,} levels'),
    ):
        work(X.astype("category"), np.ones(2 * count))


def test_files_of_other_types_or_columns(tmp_path):
    HOUSES[:40].astype({"floor": "int8"}).to_parquet(tmp_path / "a.parquet", index=False)
    HOUSES[40:].astype({"floor": float}).drop(columns="rent").to_parquet(tmp_path / "b.parquet")
    assert_close(coef_of(tmp_path), COEF)
    numbers = ["area", "floor"]
    assert_close(coef_of(tmp_path, numbers, ()), truth.ridge(HOUSES[numbers], HOUSES.price, 1)[0])
    with pytest.raises(ValueError, match=r'b.parquet" has no column "rent"'):
        coef_of(tmp_path, y="rent")


@pytest.mark.parametrize("first_type", ["float32", "int32"])
def test_narrow_types_keep_their_digits_and_their_nulls(first_type, tmp_path):
    X, y = truth.regression(90, 3)
    X[:, 0] = 2**24 + np.arange(90)  # float32 cannot hold the odd ones
    frame = pd.DataFrame(X, columns=list("abc")).astype("float32").assign(y=y)
    frame["a"] = X[:, 0].astype(first_type)
    frame.loc[20, "b"] = None
    t = dridge.table(parquet(frame, tmp_path))
    model = dridge.Ridge(missing="drop").fit(t.drop("y"), t["y"])
    kept = frame.dropna().astype(float)
    assert_close(model.coef_, truth.ridge(kept[list("abc")], kept.y, 1.0)[0])


@pytest.mark.parametrize("groups", [[2, 0], [1], []])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_dataset_of_some_row_groups_has_only_their_rows(groups, is_split, tmp_path):
    dataset = ds.dataset(parquet(HOUSES, tmp_path, height=20))
    (file,) = dataset.get_fragments()
    chosen = [file.subset(row_group_ids=[3]), file.subset(row_group_ids=groups)]
    if is_split:
        chosen = [group for each in chosen for group in each.split_by_row_group()]
    some = ds.FileSystemDataset(chosen, dataset.schema, dataset.format, dataset.filesystem)
    assert np.array_equal(dridge.table(some)["price"], some.to_table()["price"])


def test_a_server_without_ranges_is_named_as_such(tmp_path):
    name = parquet(HOUSES, tmp_path, height=90).name
    refused = pytest.raises(ValueError, match=f"{name}.* does not answer range requests")
    with web_server(tmp_path) as (url, _), refused:
        coef_of(f"{url}/{name}")


def test_row_groups_without_rows_are_passed_over(tmp_path):
    rows = arrow(HOUSES)
    with pq.ParquetWriter(tmp_path / "rows.parquet", rows.schema) as writer:
        for part in (rows[:0], rows[:40], rows[:0], rows[40:], rows[:0]):
            writer.write_table(part)
    assert_close(coef_of(tmp_path / "rows.parquet"), COEF)


def test_a_stream_may_have_a_column_that_parquet_cannot_hold():
    gaps = pa.array([(1, 2, 3)] * len(HOUSES), pa.month_day_nano_interval())
    t = dridge.table(arrow(HOUSES).append_column("gap", gaps).to_reader(40))
    assert_close(coef_of(t), COEF)
    with pytest.raises(ValueError, match=r'"gap"\), holds records'):
        coef_of(t, ["gap"])


@pytest.mark.parametrize("classes", [["a", "b"], [2**60, 2**60 + 1], [1.0, 2.0]])
def test_a_null_among_classes_is_missing(classes):
    labels = [None, *(classes[i % 2] for i in range(89))]
    t = dridge.table(pa.table({"area": HOUSES.area, "kind": labels}))
    model = dridge.RidgeClassifier(missing="drop").fit(t[["area"]], t["kind"])
    assert list(model.classes_) == classes
    assert model.n_samples_ == 89
