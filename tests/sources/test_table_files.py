"""Tables in files: partitioned, remote, in huge row groups, and CSV as people save it."""

import gzip
import re
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dridge
from ci.benchmarks import peak
from tests import truth
from tests.clusters import local_cluster
from tests.object_store import s3_server
from tests.tables import CATEGORICAL, FEATURES, arrow, by_hand, houses, parquet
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


def test_from_s3_on_threads_and_on_workers(tmp_path):
    pq.write_to_dataset(arrow(HOUSES), tmp_path / "hive", ["floor"])
    HOUSES[["area", "town", "price"]].to_csv(tmp_path / "rows.csv", index=False)
    two = truth.ridge(by_hand(HOUSES, ["area", "town"])[0], HOUSES.price, 1.0)[0]
    with s3_server() as s3:
        url = s3.upload(tmp_path, "tables")
        assert_close(coef_of(f"{url}/hive", storage_options=s3.options), COEF)
        assert_close(coef_of(f"{url}/*.csv", ["area", "town"], "town"), two)
        with local_cluster(1) as cluster, cluster.get_client():
            assert_close(coef_of(f"{url}/hive"), COEF)
        with pytest.raises(FileNotFoundError, match="nothing at"):
            dridge.table(f"{url}/other")


def test_only_the_columns_that_are_used_are_read(tmp_path):
    path = parquet(HOUSES, tmp_path, height=90)
    group = pq.read_metadata(path).row_group(0)
    (rent,) = (c for c in map(group.column, range(9)) if c.path_in_schema == "rent")
    with path.open("r+b") as file:
        file.seek(rent.dictionary_page_offset)
        file.write(b"\xff" * rent.total_compressed_size)
    assert_close(coef_of(path), COEF)
    with pytest.raises(OSError, match=r"(?i)thrift|page"):
        coef_of(path, y="rent")


def fit_all(path):
    t = dridge.table(path)
    return dridge.Ridge().fit(t.drop("y"), t["y"]).coef_


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_one_huge_row_group_stays_within_the_budget(tmp_path):
    X, y = truth.regression(1000, 8)
    rows = pa.concat_tables([arrow(pd.DataFrame(X).add_prefix("x").assign(y=y))] * 3000)
    path = tmp_path / "rows.parquet"
    pq.write_table(rows, path, row_group_size=len(rows), use_dictionary=False, compression="none")
    assert pq.read_metadata(path).row_group(0).total_byte_size > 200e6
    coef, used, _ = peak.measured(fit_all, path, memory_limit="100MB")
    assert used < 100e6
    assert_close(coef, truth.ridge(X, y, 1 / 3000)[0])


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


@pytest.mark.parametrize("work", [dridge.RidgeCV(cv="loo").fit, dridge.summarize])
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


CSV = """town,code,area,price
Zürich,007,71.5,1200.25
no,012,55.25,890.5
#3,7,102,1750.75
no,007,64.5,990
Zürich,7,88.75,1502.5
"""
ROWS = [line.split(",") for line in CSV.splitlines()]
GERMAN = CSV.replace(",", ";").replace(".", ",")


def from_csv(content, directory, name="rows.csv", **options):
    (path := directory / name).write_bytes(content.encode() if type(content) is str else content)
    t = dridge.table(path, categorical=["town", "code"], **options)
    return dridge.Ridge().fit(t[ROWS[0][:3]], t["price"])


SAVED = {
    "plain": (CSV, {}),
    "semicolons": (CSV.replace(",", ";"), {}),
    "tabs": (CSV.replace(",", "\t"), {"name": "rows.tsv"}),
    "Windows": (CSV.replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "trailing separator": (CSV.replace("\n", ",\n"), {}),
    "gzip": (gzip.compress(CSV.encode()), {"name": "rows.csv.gz"}),
    "decimal comma": (GERMAN, {"decimal": ","}),
    "title": ("Rents\n" + CSV, {"skiprows": 1}),
    "no header": (CSV.partition("\n")[2], {"names": ROWS[0]}),
    "cp1252": (CSV.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (gzip.compress(CSV.encode("utf-16")), {"encoding": "utf-16", "name": "r.csv.gz"}),
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_it_is_saved_keeps_its_text(form, tmp_path):
    content, options = SAVED[form]
    model, frame = from_csv(content, tmp_path, **options), pd.DataFrame(ROWS[1:], columns=ROWS[0])
    dense, names = by_hand(frame.astype({"area": float}), ROWS[0][:3], ["town", "code"])
    assert list(model.coef_names_) == names
    assert {"town=no", "town=#3", "code=007", "code=7"} < set(names)
    assert_close(model.coef_, truth.ridge(dense, frame.price.astype(float), 1.0)[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GERMAN, 'row 0 has "71,5"'),
        (CSV.replace("64.5", "n/a"), 'row 3 has "n/a"'),
        ("Rents\n\n" + CSV, "a title above the header"),
        ("Rents,,,\n" + CSV, 'It has "Rents"'),
        (CSV.replace("no,012", "no,0,12"), "Line 3 has more or fewer cells"),
        (CSV + CSV.partition("\n")[2] * 5000 + "a,b\n", "Line 25,007 has more or fewer cells"),
        (CSV + "Total,,,6334\n", 'NaN at row 5, column 1 ("code")'),
        (CSV.encode("cp1252"), "not utf-8"),
    ],
    ids=range(8),
)
def test_csv_that_cannot_be_read_names_the_cause(content, cause, tmp_path):
    with pytest.raises(ValueError, match=re.escape(cause)):
        from_csv(content, tmp_path)


def test_a_late_fraction_among_integers_is_not_rounded(tmp_path):
    x = np.append(np.arange(30_000) % 2, 0.5)
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{v:g},{v * 1e4:g}\n" for v in x))
    expected = truth.ridge(x[:, None], x * 1e4, 1.0)[0]
    assert_close(coef_of(tmp_path / "rows.csv", ["x"], (), "y"), expected)
