"""Which files a table has, and how their columns are joined."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dridge
from tests.rents import FEATURES, assert_fit_of, fitted, rents, saved
from tests.tables import arrow

ROWS = rents()

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=["csv", "parquet"])
def write(request, tmp_path):
    """Saves rows under a name, in which * stands for the suffix of the format."""

    def write(rows, name):
        content = rows.to_csv(index=False) if request.param == "csv" else rows.to_parquet()
        return saved(content, tmp_path, name.replace("*", f".{request.param}"))

    return write


def test_files_are_joined_by_name(write, tmp_path):
    write(ROWS[:30], "1*")
    write(ROWS[30:][["town", "rooms", "rent", "area"]], "2*")
    assert_fit_of(ROWS, fitted(tmp_path))


def test_csv_files_may_each_be_saved_in_their_own_way(tmp_path):
    saved(ROWS[:20].to_csv(index=False), tmp_path, "1.csv")
    saved(ROWS[20:].to_csv(sep=";", decimal=",").encode("cp1252"), tmp_path, "2.csv")
    saved(ROWS[:0].to_csv(), tmp_path, "3.csv")
    assert_fit_of(ROWS, fitted(tmp_path))
    saved("", tmp_path, "4.csv")
    with pytest.warns(UserWarning, match=r'4.csv", which is empty'):
        assert_fit_of(ROWS, fitted(tmp_path))


@pytest.mark.parametrize("lacking", ["1", "3"])
def test_a_column_that_one_file_lacks_is_an_error_that_names_it(write, lacking, tmp_path):
    write(ROWS[:30], "2*")
    path = write(ROWS[30:].drop(columns="area"), f"{lacking}*")
    with pytest.raises(ValueError, match=f'{path.name}" has no column "area"'):
        fitted(tmp_path)
    rows = ROWS if lacking == "3" else pd.concat([ROWS[30:], ROWS[:30]])
    assert_fit_of(rows, fitted(dridge.table(tmp_path).drop("area")), ["town", "rooms"])


@pytest.mark.parametrize("given", ["rooms=3/run=1/t*", "rooms=3/run=1", "rooms=3/run=1/t.*"])
def test_directories_above_the_path_are_no_columns(write, given, tmp_path):
    path = write(ROWS, "rooms=3/run=1/t*")
    assert_fit_of(ROWS, fitted(path if given.endswith("t*") else tmp_path / given))


def test_a_files_own_column_wins_over_its_directory(write, tmp_path):
    write(ROWS, "rooms=3/t*")
    assert_fit_of(ROWS, fitted(tmp_path))


def test_brackets_in_a_name_are_no_pattern(write, tmp_path):
    write(ROWS[:9], "d1/t1*")
    write(ROWS[:9], "d[1]/t1*")
    assert_fit_of(ROWS, fitted(write(ROWS, "d[1]/t[1]*")))
    assert_fit_of(ROWS, fitted(f"{tmp_path}/d[1]/t?1?.*"))


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
@pytest.mark.parametrize("pattern", ["", "/*"])
def test_linked_folders_and_names_without_a_suffix_are_parts_once(write, pattern, tmp_path):
    write(ROWS[:20], "t/a/1*")
    write(ROWS[20:40], "t/a/000000_0")
    write(ROWS[40:], "elsewhere/2*")
    (tmp_path / "t/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "t/latest").symlink_to(tmp_path / "t/a")
    (tmp_path / "t/a/up").symlink_to(tmp_path / "t")
    assert_fit_of(ROWS, fitted(f"{tmp_path}/t{pattern}"))


@pytest.mark.parametrize("name", ["notes.md", "README.txt", "LICENSE"])
def test_other_files_are_named(write, name, tmp_path):
    write(ROWS, "1*")
    saved("", tmp_path, "_SUCCESS")
    saved("About these rents", tmp_path, name)
    with pytest.warns(UserWarning, match=f'leaves out "[^"]*{name}"'):
        assert_fit_of(ROWS, fitted(tmp_path))


def test_parquet_under_another_suffix_may_be_a_copy(tmp_path):
    saved(ROWS.to_parquet(), tmp_path, "1.parquet.bak")
    assert_fit_of(ROWS, fitted(tmp_path))
    saved(ROWS.to_parquet(), tmp_path, "1.parquet")
    with pytest.raises(ValueError, match=r'1.parquet.bak" holds Parquet under another suffix'):
        fitted(tmp_path)


@pytest.mark.parametrize("given", ["", "t", "t/data", "t/data/k=1", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "way"),
    [
        ("_delta_log/0.json", "Delta.*scan_delta"),
        ("metadata/v1.metadata.json", "scan_iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_of_its_files_is_refused(given, log, way, tmp_path):
    saved(ROWS.to_parquet(), tmp_path, "t/data/k=1/0.parquet")
    saved("{}", tmp_path, f"t/{log}")
    with pytest.raises(ValueError, match=way):
        dridge.table(f"{tmp_path}/{given}")


def test_partitions_are_levels_as_typed_or_else_numbers(write, tmp_path):
    rows = ROWS.assign(rooms=ROWS.rooms.map({1: "1", 2: "01", 3: "10", 4: "2", 5: "2"}))
    for (town, rooms), part in rows.groupby(["town", "rooms"]):
        write(part[["area", "rent"]], f"town={town.replace('ü', '%C3%BC')}/rooms={rooms}/0*")
    order = ["area", "town", "rooms"]
    assert_fit_of(rows, fitted(tmp_path, categorical=order[1:]), order, order[1:])
    assert_fit_of(rows.astype({"rooms": int}), fitted(tmp_path), order)
    assert set(np.asarray(dridge.table(tmp_path)["rooms"])) == {"1", "01", "10", "2"}


@pytest.mark.parametrize("key", ["town", "rooms"])
def test_partitions_as_polars_writes_them(key, tmp_path):
    pytest.importorskip("polars").from_pandas(ROWS).write_parquet(tmp_path, partition_by=key)
    assert_fit_of(ROWS, fitted(tmp_path))


def test_a_partitioning_of_the_users_own(tmp_path):
    ds.write_dataset(arrow(ROWS), tmp_path, format="parquet", partitioning=["rooms"])
    assert_fit_of(ROWS, fitted(tmp_path, partitioning=["rooms"]))


def test_a_pandas_category_of_integers_survives_parquet(tmp_path):
    path = saved(ROWS.astype({"rooms": "category"}).to_parquet(), tmp_path, "rows.parquet")
    for source in (path, ds.dataset(path)):
        assert_fit_of(ROWS, fitted(source), categorical=["town", "rooms"])


@pytest.mark.parametrize("holder", ["table", "stream", "file"])
@pytest.mark.parametrize("is_encoded", [False, True])
def test_text_in_views(holder, is_encoded, tmp_path):
    towns = pa.array(ROWS.town, pa.string_view())
    if is_encoded and holder != "file":
        plain = pa.array(ROWS.town).dictionary_encode()
        towns = pa.DictionaryArray.from_arrays(plain.indices, plain.dictionary.cast(towns.type))
    source = arrow(ROWS).set_column(0, "town", towns)
    if holder == "file":
        pq.write_table(source, source := tmp_path / "rows.parquet")
    t = dridge.table(source.to_reader() if holder == "stream" else source, categorical="town")
    assert_fit_of(ROWS, fitted(t))
    assert list(np.asarray(t["town"])) == list(ROWS.town)


def test_a_parquet_file_that_has_grown_is_refused(tmp_path):
    pq.write_table(arrow(ROWS[:40]), path := tmp_path / "rows.parquet", row_group_size=20)
    t = dridge.table(path)
    pq.write_table(arrow(ROWS), path, row_group_size=20)
    with pytest.raises(ValueError, match=r'rows.parquet" has changed'):
        fitted(t)


def test_checksums_of_pages_are_verified(tmp_path):
    path = tmp_path / "rows.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(arrow(ROWS[[*FEATURES, "rent"]]), path, **options)
    value = ROWS.area.to_numpy()[20:22].tobytes()
    path.write_bytes(path.read_bytes().replace(value, bytes(16)))
    with pytest.raises(OSError, match=r'rows.parquet" is damaged.*checksum'):
        fitted(path)
