"""`cross_predict` gives what refits give."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)

import dridge
from tests import truth
from tests.groups.common import ESTIMATORS, plain_fit
from tests.stores import counted, write
from tests.truth import assert_close

YEARS = np.random.default_rng(0).integers(2000, 2007, 90)
SPLITS = {
    "folds": (4, None),
    "groups": (3, YEARS),
    "shuffled": (KFold(5, shuffle=True, random_state=0), None),
    "each year": (LeaveOneGroupOut(), YEARS),
    "each row": (LeaveOneOut(), None),
}
OTHERS = {
    "banded": lambda: dridge.BandedRidgeCV([0, 0, 1, 1, 1]),
    "pcr": lambda: dridge.PCR(2),
}


def refits(estimator, X, y, splits, weights=None):
    expected = np.full(y.shape, np.nan)
    for train, test in splits:
        own = plain_fit(estimator, X[train], y[train], None if weights is None else weights[train])
        expected[test] = own.predict(X[test])
    return expected


@pytest.mark.both_devices
@pytest.mark.parametrize("p", [5, 120])
@pytest.mark.parametrize("splits", SPLITS)
def test_equals_scikit_learn(splits, p):
    X, y = truth.regression(90, p, 2)
    cv, groups = SPLITS[splits]
    theirs = GroupKFold(cv) if splits == "groups" else cv
    expected = cross_val_predict(TheirRidge(3), X, y, cv=theirs, groups=groups)
    assert_close(dridge.cross_predict(dridge.Ridge(3), X, y, cv=cv, groups=groups), expected, 1e-8)


@pytest.mark.parametrize("kind", [*ESTIMATORS, *OTHERS])
def test_each_estimator_is_fitted_without_the_fold(kind):
    X, y = truth.regression(90, 5, noise=3)
    weights = truth.weights(90)
    estimator = {**ESTIMATORS, **OTHERS}[kind]().set_params(standardize=True)
    cv = TimeSeriesSplit(3)
    found = dridge.cross_predict(estimator, X, y, cv=cv, sample_weight=weights)
    assert np.isnan(found[:24]).all()
    assert_close(found, refits(estimator, X, y, cv.split(X), weights), 1e-8)
    assert not hasattr(estimator, "coef_")


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "cv", [4, KFold(3, shuffle=True, random_state=0)], ids=["folds", "shuffled"]
)
@pytest.mark.parametrize("kind", ["kernel", "classes"])
def test_kernels_and_classifiers(kind, cv, is_lazy, tmp_path):
    X, y = truth.regression(90, 5)
    ours, theirs = dridge.KernelRidge(kernel="rbf"), KernelRidge(kernel="rbf")
    if kind == "classes":
        y = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
        ours, theirs = dridge.RidgeClassifier(), RidgeClassifier()
    given = write(tmp_path / "X", X, (25, 5)) if is_lazy else X
    found = dridge.cross_predict(ours, given, y, cv=cv)
    assert hasattr(found, "compute") == is_lazy
    assert list(np.asarray(found)) == pytest.approx(list(cross_val_predict(theirs, X, y, cv=cv)))

    found = np.asarray(dridge.cross_predict(ours, given, y, cv=TimeSeriesSplit(2)))
    assert pd.isna(found[:30]).all()
    assert list(found[60:]) == pytest.approx(list(theirs.fit(X[:60], y[:60]).predict(X[60:])))


@pytest.mark.parametrize("missing", ["drop", "per_target", "mean"])
def test_gaps(missing):
    X, y = truth.regression(90, 5, 2)
    X[::7, 1] = y[::5, 0] = np.nan
    estimator = dridge.RidgeCV(missing=missing)
    expected = refits(estimator, X, y, KFold(5).split(X))
    assert_close(dridge.cross_predict(estimator, X, y), expected, 1e-8)


def test_uneven_weights_and_nearly_dependent_columns_get_fits_of_their_own():
    X, y = truth.regression(90, 5)
    weights = np.where(np.arange(90) % 9 == 0, 100.0, 1)
    found = dridge.cross_predict(dridge.RidgeCV(), X, y, sample_weight=weights)
    assert_close(found, refits(dridge.RidgeCV(), X, y, KFold(5).split(X), weights), 1e-8)
    X[:, 0] = X[:, 1] + 1e-7 * X[:, 0]
    found = dridge.cross_predict(dridge.Ridge(0), X, y)
    assert_close(found, refits(dridge.Ridge(0), X, y, KFold(5).split(X)), 1e-7)


def test_a_level_that_only_the_fold_has():
    X, y = truth.regression(90, 2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(town=pd.Categorical(np.arange(90) // 80))
    found = dridge.cross_predict(dridge.Ridge(), frame, y, cv=3)
    assert_close(found[60:], dridge.Ridge().fit(X[:60], y[:60]).predict(X[60:]))
    found = dridge.cross_predict(dridge.Ridge(0), frame, y, cv=3)
    assert np.array_equal(np.isnan(found), frame.town == 1)


def test_tall_data_is_read_twice_and_the_second_time_lazily(tmp_path):
    X, y = truth.regression(2000, 5)
    stored = counted(tmp_path / "X", X, (300, 5))
    found = dridge.cross_predict(dridge.RidgeCV(), stored, y, cv=10)
    assert stored.passes == 1
    assert_close(found.compute(), refits(dridge.RidgeCV(), X, y, KFold(10).split(X)), 1e-8)
    assert stored.passes == 2


def test_on_workers_with_labels(client):
    X, y = truth.regression(90, 5, 2)
    time = {"time": np.arange(90)}
    field = xr.DataArray(y, {**time, "site": ["a", "b"]})
    found = dridge.cross_predict(
        dridge.Ridge(), xr.DataArray(X, time, ("time", "x")).chunk(time=20), field
    )
    xr.testing.assert_allclose(found, field.copy(data=cross_val_predict(TheirRidge(), X, y)))


@pytest.mark.parametrize(
    ("estimator", "cv", "message"),
    [
        (dridge.Ridge(), ShuffleSplit(5, test_size=0.5, random_state=0), "more than once"),
        (dridge.Ridge(), [([0, 1], [2, 2])], "tests row 2 more than once"),
        (dridge.Ridge(), "gcv", "cv must be a number of folds"),
        (dridge.Ridge(), [([], [1])], "no training row"),
        (TheirRidge(), 5, "cross_predict takes a dridge"),
    ],
)
def test_refusals(estimator, cv, message):
    with pytest.raises(ValueError, match=message):
        dridge.cross_predict(estimator, *truth.regression(30, 2), cv=cv)
