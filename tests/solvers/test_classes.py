"""Folds that are runs of rows are a poor test where the rows are sorted by class."""

import warnings

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

import dridge

X = np.random.default_rng(0).normal(size=(600, 3))
SORTED = {
    "two": np.repeat([0, 1], 300),
    "rare": np.repeat(["common", "rare"], [580, 20]),
    "many": np.repeat(np.arange(120), 5),
}


@pytest.mark.parametrize("name", SORTED)
def test_runs_of_sorted_classes_warn(name):
    with pytest.warns(UserWarning, match="sorted by class.*A number of folds"):
        dridge.RidgeClassifierCV([1.0], cv=KFold(3)).fit(X, da.from_array(SORTED[name], 250))


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
@pytest.mark.parametrize("name", SORTED)
def test_a_number_of_folds_is_stratified(name, solver, k):
    y, model = SORTED[name], dridge.RidgeClassifierCV([1.0, 100.0], solver=solver)
    expected = model.set_params(cv=list(StratifiedKFold(k).split(X, y))).fit(X, y).fold_errors_
    found = model.set_params(cv=k).fit(X, da.from_array(y, 250)).fold_errors_
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("name", SORTED)
def test_mixed_rows_and_other_splits_do_not(name):
    y, rng = SORTED[name], np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        for cv in (3, 5, 10):
            dridge.RidgeClassifierCV([1.0], cv=cv).fit(X, rng.permutation(y))
        for cv in ("gcv", StratifiedKFold(3), KFold(3, shuffle=True, random_state=0)):
            assert len(dridge.RidgeClassifierCV([1.0], cv=cv).fit(X, y).classes_) == len(set(y))
