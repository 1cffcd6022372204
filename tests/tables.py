"""A small table with categories and lists, the ways to hold it, and the matrix it stands for."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dridge

FEATURES = ["area", "town", "look", "floor"]
CATEGORICAL = ["town", "floor"]


def houses(n=90, towns=7, seed=0):
    """The towns come in order, so that no row group has them all."""
    rng = np.random.default_rng(seed)
    town, floor = np.sort(rng.integers(towns, size=n))[::-1], rng.choice([10, 9, -1], n)
    area, look = rng.normal(70, 5, n), rng.normal(size=(n, 2))
    price = area / 5 + np.cos(town) + floor / 4 + look @ [1, -2] + rng.normal(size=n)
    return pd.DataFrame(
        {
            "area": area,
            "town": [f"t{each}" for each in town],
            "look": list(look),
            "floor": floor,
            "price": price,
            "rent": price / 3 + rng.normal(size=n),
            "weight": rng.uniform(0.5, 2, n),
            "street": rng.choice(list("abcdef"), n),
            "band": np.array(["low", "mid", "top"])[price.argsort().argsort() * 3 // n],
        }
    )


def in_order(levels):
    """Digits come first, by their value."""
    digits = {each for each in levels if isinstance(each, str) and each.isdecimal()}
    return sorted(digits, key=lambda text: (int(text), text)) + sorted(levels - digits)


def by_hand(frame, features=FEATURES, categorical=CATEGORICAL, levels_of=None):
    """The dense matrix and the names of its columns."""
    columns = {}
    for name in features:
        values = frame[name]
        if name in categorical:
            for level in in_order(set((frame if levels_of is None else levels_of)[name].dropna())):
                columns[f"{name}={level}"] = np.where(values.isna(), np.nan, values == level)
        elif values.dtype == object:
            rows = np.array(values.tolist(), float)
            columns.update({f"{name}[{i}]": each for i, each in enumerate(rows.T)})
        else:
            columns[name] = values.to_numpy(float)
    return np.column_stack(list(columns.values())), list(columns)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def parquet(frame, directory, height=16):
    pq.write_table(arrow(frame), directory / "rows.parquet", row_group_size=height)
    return directory / "rows.parquet"


def parquet_files(frame, directory):
    """Twelve, so that their order is not that of their names as text."""
    for i, rows in enumerate(np.array_split(np.arange(len(frame)), 12)):
        pq.write_table(arrow(frame.iloc[rows]), directory / f"part-{i}.parquet")
    (directory / "_SUCCESS").touch()
    return directory


def dask_frame(frame, directory):
    with dask.config.set({"dataframe.convert-string": False}):  # or lists would become text
        return dd.from_pandas(frame, npartitions=4)


def polars_frame(frame, directory):
    return pytest.importorskip("polars").from_arrow(arrow(frame))


HOLDERS = {
    "parquet": parquet,
    "directory": parquet_files,
    "pattern": lambda frame, directory: f"{parquet_files(frame, directory)}/*.parquet",
    "pandas": lambda frame, directory: frame,
    "pandas-arrow": lambda frame, directory: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "dask": dask_frame,
    "dask-parquet": lambda frame, directory: dd.read_parquet(
        parquet_files(frame, directory), dtype_backend="pyarrow"
    ),
    "polars": polars_frame,
    "polars-lazy": lambda frame, directory: polars_frame(frame, directory).lazy(),
    "duckdb": lambda frame, directory: (
        pytest.importorskip("duckdb").connect().from_arrow(arrow(frame))
    ),
    "arrow": lambda frame, directory: pa.Table.from_batches(arrow(frame).to_batches(25)),
    "dataset": lambda frame, directory: ds.dataset(parquet(frame, directory)),
    "filtered": lambda frame, directory: ds.dataset(parquet(frame, directory)).filter(
        ds.field("weight") > 0
    ),
    "stream": lambda frame, directory: arrow(frame).to_reader(20),
}


def fit_all(path):
    """The coefficients of "y" on the other columns. A fresh process can import it."""
    t = dridge.table(path)
    return dridge.Ridge().fit(t.drop("y"), t["y"]).coef_


def held(holder, frame, directory, categorical=CATEGORICAL):
    directory.mkdir(exist_ok=True)
    return dridge.table(HOLDERS[holder](frame, directory), categorical=categorical)
