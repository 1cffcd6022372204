"""Every kind of input, and every view of it, where a worker solves."""

import pickle

import dask
import duckdb
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone

import dridge
from tests import genetics, internals, truth
from tests.design.test_lags import by_hand
from tests.design.test_means import filled
from tests.kinds import KINDS
from tests.sources.test_input_contract import problem

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def any_order(monkeypatch):
    internals.set_thresholds(monkeypatch, least_order_for_worker=1)


def fitted_by_a_worker(model, *inputs):
    model.fit(*inputs)
    assert "A worker solves" in str(model.plan_)
    return model


@pytest.mark.in_turn
@pytest.mark.usefixtures("any_order")
@pytest.mark.parametrize("viewed", [False, True], ids=["itself", "a view"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_and_a_view_of_it(kind, viewed, tmp_path):
    X, y, w = problem(26, 8, 2, with_missing=False)
    X[1, 2] = np.nan
    given = KINDS[kind][0](tmp_path, X.copy(), y.copy(), w.copy())
    if viewed:
        view = dridge.lagged(dridge.select(given[0], columns=[7, 0, 3, 4, 5]), range(6), fill=0)
        matrix = by_hand(X[:, [7, 0, 3, 4, 5]], range(6), np.zeros(26))
        model = fitted_by_a_worker(dridge.Ridge(solver="dual"), view, *given[1:])
    else:
        matrix = filled(X, w)
        model = fitted_by_a_worker(dridge.Ridge(missing="mean"), *given)
    truth.assert_close(model.coef_, truth.ridge(matrix, y, 1.0, w)[0])


def in_file(frame, path):
    getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


TABLES = {
    "frame": lambda frame, path: frame,
    "arrow": lambda frame, path: pa.table(frame),
    "parquet": lambda frame, path: in_file(frame, path / "t.parquet"),
    "csv": lambda frame, path: in_file(frame, path / "t.csv"),
    "query": lambda frame, path: duckdb.from_df(frame),
}
VIEWS = {
    "whole": lambda data: data,
    "rows": lambda data: dridge.select(data, rows=np.arange(1500) % 50 != 7),
    "lags": lambda data: dridge.lagged(data, [0, 1]),
}


@pytest.mark.each_once
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_with_many_levels(kind, view, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500), "y": rng.normal(size=1500)})
    frame["shop"] = [f"s{i}" for i in rng.permutation(1500) % 520]

    def inputs(data):
        table = dridge.table(data, categorical="shop")
        targets = table["y"] if view == "lags" else VIEWS[view](table["y"])
        return VIEWS[view](table.drop("y")), targets

    model = fitted_by_a_worker(dridge.Ridge(), *inputs(TABLES[kind](frame, tmp_path)))
    with dask.config.set(scheduler="threads"):
        truth.assert_close(model.coef_, clone(model).fit(*inputs(frame)).coef_, 1e-8)


def test_inputs_of_the_size_at_which_a_worker_takes_over(tmp_path):
    X, y = truth.regression(600, 520)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file["X"] = X
    with h5py.File(tmp_path / "X.h5") as file:
        for given, matrix in [
            (file["X"], X),
            (dridge.select(X, columns=np.arange(520) != 7), np.delete(X, 7, axis=1)),
            (dridge.lagged(X[:, :130], range(4), fill=0), by_hand(X[:, :130], range(4), 0 * y)),
        ]:
            model = fitted_by_a_worker(dridge.Ridge(), given, y)
            truth.assert_close(model.coef_, truth.ridge(matrix, y, 1.0)[0], 1e-8)


@pytest.mark.parametrize("solver", ["dual", "cg"])
def test_the_labels_of_many_variants_stay_with_the_client(solver, tmp_path, monkeypatch):
    counts = genetics.calls(12, 20_000)
    genotypes = dridge.genotypes(genetics.write_bed(tmp_path / "cohort.bed", counts))
    X = dridge.select({"age": np.arange(12.0), "snps": genotypes}, rows=slice(10))
    sent = []

    def recorded(run, graph, *arguments, **options):
        sent.append(pickle.dumps(graph))
        return run(graph, *arguments, **options)

    internals.wrap(monkeypatch, "send a graph", recorded)
    model = dridge.Ridge(solver=solver, missing="mean").fit(X, np.arange(10.0) ** 2)
    assert sent
    assert not [graph for graph in sent if b"rs19999" in graph]
    assert model.feature_names_in_[-1] == "rs19999"
    with pytest.raises(ValueError, match=r"NaN at row \d+, column [\d,]+\. "):
        dridge.Ridge(solver=solver).fit(genotypes, np.arange(12.0))
