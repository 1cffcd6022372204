"""Classes are summed, and give the statistics of the ±1 matrix that is never made."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

import dridge
from dridge.backends import CpuBackend, Workspace
from dridge.summaries.classes import ClassSummarizer
from tests import internals, truth
from tests.truth import assert_close


@given(
    seed=st.integers(0, 10**6),
    t=st.integers(1, 40),
    trouble=st.sampled_from(["none", "far", "drift", "outlier", "light start", "one class"]),
    sparse=st.booleans(),
)
@example(seed=5000, t=1, trouble="none", sparse=False)  # the mean of y is nearly 0
def test_sums_equal_products_in_long_double(seed, t, trouble, sparse):
    rng, n = np.random.default_rng(seed), 90
    X, w = rng.normal(size=(n, 4)) * (rng.random((n, 4)) < [1, 1, 0.2, 0]), rng.uniform(0.5, 2, n)
    codes = rng.integers(0, t + 1, n)
    X[:, 3] = 0.1
    X[:, 0] += {"far": 1e9, "drift": 1e3 * np.arange(n)}.get(trouble, 0)
    if trouble in ("outlier", "light start"):
        X[: 1 if trouble == "outlier" else 10, 1] += 1e7
        w[:10] *= 1e-14 if trouble == "light start" else 1
    if trouble == "one class":
        w[codes > 0] *= 1e-12
        codes[::2], w[::2] = 0, 1
    summarizer = ClassSummarizer(4, t, CpuBackend(), Workspace())
    for rows in np.split(np.arange(n), [10, 11, 30, 40, 47]):
        tile = scipy.sparse.csr_array(X[rows]) if sparse else X[rows]
        summarizer.add(tile, codes[rows, None] * 1.0, w[rows])
    found, long = summarizer.result(), w.astype(np.longdouble)
    Y = 2.0 * (codes[:, None] == np.arange(t)) - 1
    x, y = (each - each[w.argmax()].astype(np.longdouble) for each in (X, Y))
    x, y = (each - long @ each / long.sum() for each in (x, y))
    xx, yy = long @ x**2, long @ y**2
    assert (abs(found.scatter.xy - (x.T * long) @ y) <= 1e-14 * np.sqrt(np.outer(xx, yy))).all()
    np.testing.assert_allclose(found.scatter.yy, yy.astype(float), 1e-13)
    # A sum's rounding goes with the size of its terms, which is 1, however nearly they cancel.
    assert (abs(found.y_mean.value - long @ Y / long.sum()) <= 2e-15).all()


@pytest.mark.both_devices
@pytest.mark.parametrize(("classes", "cv"), [(3, "gcv"), (30, "reml"), (30, 3)])
@pytest.mark.parametrize("kind", [np.asarray, np.float32, scipy.sparse.csr_array])
def test_a_tall_fit_never_codes_its_classes(monkeypatch, classes, cv, kind):
    (X, _), w = truth.regression(300, 6), truth.weights(300)
    X, y = X.astype(np.float32).astype(float), np.arange(300) % classes
    splits = list(StratifiedKFold(cv).split(X, y)) if isinstance(cv, int) else cv
    expected = dridge.RidgeCV([1.0, 30.0], cv=splits).fit(X, 2 * np.eye(classes)[y] - 1, w)
    internals.forbid(monkeypatch, "code classes")
    model = dridge.RidgeClassifierCV([1.0, 30.0], cv=cv).fit(kind(X), y, w)
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert_close(model.coef_, expected.coef_)
    assert_close(model.intercept_, expected.intercept_)
    assert model.score(X, y) == np.mean(expected.predict(X).argmax(axis=1) == y)
