"""A view gives what the matrix that it stands for gives: by rows, by columns and in predictions."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

import dridge
from dridge.backends import CpuBackend
from dridge.design.classes import ClassTargets
from dridge.design.columns import column_range
from dridge.design.imputed import Filling
from dridge.design.transformed import Transformed
from dridge.solvers.kernel.landmarks import LandmarkFeatures
from dridge.sources import open_source
from dridge.spectral.kernels import Kernel
from tests import truth
from tests.internals import cut_tiles
from tests.stores import write
from tests.truth import assert_close

X, y = truth.regression(30, 9)
LABELS = np.array(list("abcde"))[np.arange(30) % 5]


def columns(hold):
    return column_range(open_source(hold(X), "X"), slice(2, 8)), X[:, 2:8]


def classes(hold):
    labels = open_source(hold(LABELS), "X", numeric=False)
    view = Transformed("X", [labels], ClassTargets(np.unique(LABELS), False))
    return view, np.where(LABELS[:, None] == np.unique(LABELS), 1.0, -1.0)


def features(hold):
    inner, values = columns(hold)
    transform = LandmarkFeatures(Kernel("rbf", 0.1, 3, 1), values[:7], np.eye(7), CpuBackend())
    return Transformed("X", [inner], transform), rbf_kernel(values, values[:7], gamma=0.1)


def check(view, dense, solver):
    model = dridge.Ridge(solver=solver).fit(view, y)
    coef, intercept = truth.ridge(dense, y, 1.0)
    assert_close(model.coef_, coef, 1e-8)
    assert_close(model.predict(view), dense @ coef + intercept, 1e-8)


@given(
    st.sampled_from([columns, classes, features]),
    st.sampled_from(["gram", "tsqr", "dual", "cg"]),
    st.none() | st.tuples(st.integers(4, 30), st.integers(2, 9)),
    st.integers(2, 30),
)
def test_any_view_chunking_and_solver(make, solver, chunks, tile):
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        check(*make(lambda a: a if chunks is None else da.from_array(a, chunks[: a.ndim])), solver)


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_views_travel_to_workers(client, tmp_path, solver):
    check(*features(lambda a: write(tmp_path / "X", a, (7, 4))), solver)
    check(*classes(lambda a: a), solver)


def test_a_range_of_columns_keeps_sparsity_names_and_places():
    sparse = column_range(open_source(scipy.sparse.csr_array(X * (X > 4)), "X"), slice(1, 6))
    assert sparse.sparse
    check(sparse, (X * (X > 4))[:, 1:6], "gram")
    table = pd.DataFrame(X).add_prefix("x")
    view = column_range(open_source(table, "X"), slice(3, 6))
    assert list(dridge.Ridge().fit(view, y).feature_names_in_) == ["x3", "x4", "x5"]
    table.iloc[11, 4] = np.nan
    with pytest.raises(ValueError, match=r'NaN at row 11, column 4 \("x4"\)'):
        dridge.Ridge().fit(column_range(open_source(table, "X"), slice(3, 6)), y)


def test_batches_of_targets_drop_the_rows_that_any_target_lacks():
    X, Y = truth.regression(60, 4, 6000)
    Y[7, 5999] = Y[9, 0] = np.nan
    with dridge.set_options(memory_limit="7MB"):
        summary = dridge.summarize(X, Y, missing="drop")
    kept = ~np.isnan(Y).any(axis=1)
    assert (summary.n_samples, summary.n_dropped) == (58, 2)
    assert_close(dridge.Ridge().fit_summary(summary).coef_, truth.ridge(X[kept], Y[kept], 1.0)[0])


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_a_fit_works_out_each_row_of_a_view_once(hold, monkeypatch):
    heights = []
    fill = Filling.apply

    def counted(self, blocks, columns, workspace):
        heights.append(blocks[0].shape[0])
        return fill(self, blocks, columns, workspace)

    monkeypatch.setattr(Filling, "apply", counted)
    cut_tiles(monkeypatch, 7)
    dridge.Ridge(missing="mean", solver="gram").fit(hold(np.where(X > 1, np.nan, X)), y)
    assert sum(heights) == len(X)
