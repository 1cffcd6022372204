"""Shifting by one origin is as accurate as centring, whatever the order of the rows."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from dridge.backends import Workspace, get_backend
from dridge.core.arrays import EPS, spans
from dridge.summaries.statistics import Summarizer


def changed(X, rows, by):
    X[rows] += by
    return X


ORDERS = {
    "centred": lambda X: X,
    "far from 0": lambda X: X + 1e9,
    "sorted": lambda X: np.sort(X, axis=0) + 1e6,
    "drifting": lambda X: X + np.linspace(0, 1e7, len(X))[:, None],
    "growing": lambda X: X + np.geomspace(1, 1e12, len(X))[:, None],
    "shrinking": lambda X: X + np.geomspace(1e12, 1, len(X))[:, None],
    "an outlier first": lambda X: changed(X, 0, 1e9),
    "an outlier second": lambda X: changed(X, 1, 1e9),
    "an early step": lambda X: changed(X, slice(len(X) // 50, None), 1e8),
    "a late step": lambda X: changed(X, slice(-len(X) // 50, None), 1e8),
    "in step with the sample": lambda X: changed(X + 1e8, slice(None, None, 16), -1e8),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "uneven": lambda rng, n: rng.lognormal(0, 3, n),
    "rising": lambda rng, n: np.geomspace(1e-9, 1e9, n),
    "one heavy": lambda rng, n: changed(np.ones(n), n - 2, 1e12),
}


def summary(backend, joint, weights, tile, kind=None):
    kind = kind or backend.xp.asarray
    summarizer = Summarizer("gram", joint.shape[1] - 1, 1, backend, Workspace())
    with backend.running():
        for rows in spans(len(joint), tile):
            X, Y = kind(joint[rows, :-1].copy()), backend.xp.asarray(joint[rows, -1:].copy())
            summarizer.add(X, Y, None if weights is None else weights[rows])
        return summarizer.result()


def assert_accurate(statistics, joint, weights, tolerance):
    """Against centring twice in extended precision, relative to each column's own scatter."""
    w = np.ones(len(joint), np.longdouble) if weights is None else weights.astype(np.longdouble)
    origin = joint[np.argmax(w)]
    centred = joint.astype(np.longdouble) - origin
    offset = w @ centred / w.sum()
    centred -= offset
    exact = centred.T * w @ centred
    norms, gram, mean = np.sqrt(exact.diagonal()), statistics.scatter, statistics.x_mean
    found = np.block([[gram.xx, gram.xy], [gram.xy.T, gram.yy[None]]])
    assert (abs(found - exact) <= tolerance * np.outer(norms, norms)).all()
    error = (mean.origin.astype(np.longdouble) - origin[:-1]) + mean.offset - offset[:-1]
    assert (abs(error) <= tolerance * (norms / np.sqrt(w.sum()) + abs(offset))[:-1]).all()


@pytest.mark.both_devices
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("n", "tile"), [(3000, 100), (34_000, 17_000)])
def test_no_order_of_rows_costs_digits(device, order, weighting, n, tile):
    rng = np.random.default_rng(0)
    joint, weights = ORDERS[order](rng.normal(size=(n, 3))), WEIGHTS[weighting](rng, n)
    assert_accurate(summary(get_backend(device), joint, weights, tile), joint, weights, 200 * EPS)


@given(
    order=st.sampled_from(list(ORDERS)),
    weighting=st.sampled_from(list(WEIGHTS)),
    n=st.integers(60, 400),
    tile=st.integers(1, 70),
    precision=st.sampled_from(["float64", "float32"]),
)
def test_a_constant_column_has_no_scatter_at_all(order, weighting, n, tile, precision):
    rng = np.random.default_rng(n)
    joint, weights = ORDERS[order](rng.normal(size=(n, 3))), WEIGHTS[weighting](rng, n)
    joint = joint.astype(precision)
    joint[:, 0] = 0.1
    joint[:, 1:] /= 1e6  # squares of 1e12 times weights of 1e9 would be near float32's limit
    statistics = summary(get_backend("cpu", precision), joint, weights, tile)
    assert not statistics.scatter.xx[0].any()
    assert statistics.x_mean.value[0] == joint[0, 0]
    assert_accurate(statistics, joint, weights, 50 * np.finfo(precision).eps)


@pytest.mark.each_once
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("tile", [100, 5000])
def test_sparse_runs_of_rows_add_up(weighting, tile):
    rng = np.random.default_rng(0)
    joint = rng.normal(size=(9000, 40)) * (rng.random((9000, 40)) < 0.05)
    joint[:, 3], joint[:, -1] = rng.normal(1e7, 1, 9000), rng.normal(1e5, 1, 9000)
    joint[2000:3100, 4:-1] = joint[2000:3100, :3] = 0
    weights = WEIGHTS[weighting](rng, 9000)
    statistics = summary(get_backend("cpu"), joint, weights, tile, scipy.sparse.csr_array)
    assert_accurate(statistics, joint, weights, 200 * EPS)
