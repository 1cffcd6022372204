"""The estimators keep scikit-learn's contract."""

import inspect
import pickle
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn import kernel_ridge, linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dridge
from ci.scikit_learn import DIFFERENCES
from tests import truth
from tests.truth import assert_close


@parametrize_with_checks(
    [
        *(dridge.Ridge(), dridge.Ridge(solver="tsqr", standardize=True)),
        *(dridge.RidgeCV(), dridge.BandedRidgeCV()),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_clone_and_pickle():
    X, y = truth.regression(50, 4)
    pipeline = clone(make_pipeline(StandardScaler(), dridge.RidgeCV([0.5]))).fit(X, y)
    coef, intercept = truth.ridge(X, y, 0.5, standardize=True)
    assert_close(pickle.loads(pickle.dumps(pipeline)).predict(X), X @ coef + intercept)


def test_grid_search():
    search = GridSearchCV(dridge.Ridge(), {"alpha": [0.1, 1e4]}).fit(*truth.regression(50, 4))
    assert search.best_params_ == {"alpha": 0.1}


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        dridge.RidgeCV().predict([[1.0]])


@pytest.mark.parametrize(
    "name",
    ["Ridge", "RidgeCV", "RidgeClassifier", "RidgeClassifierCV", "KernelRidge", "ridge_regression"],
)
def test_every_parameter_of_theirs_is_taken(name):
    theirs = getattr(kernel_ridge if name == "KernelRidge" else linear_model, name)
    ours = inspect.signature(getattr(dridge, name)).parameters
    assert inspect.signature(theirs).parameters.keys() <= ours.keys()


@pytest.mark.parametrize("solver", ["cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "cg"])
def test_their_solver_names(solver):
    X, y = truth.regression(50, 4)
    model = dridge.Ridge(solver=solver, tol=0, max_iter=None, random_state=0, copy_X=False)
    assert_close(model.fit(X, y).coef_, truth.ridge(X, y, 1.0)[0])
    assert model.solver_ == ("cg" if solver == "cg" else "gram")


def test_a_dictionary_of_keys_is_a_matrix_and_not_blocks():
    X, y = truth.regression(20, 3)
    keyed = scipy.sparse.dok_array(X)
    for given in (keyed, dridge.select(keyed, rows=slice(20)), dridge.lagged(keyed, [0])):
        assert_close(dridge.Ridge().fit(given, y).coef_, truth.ridge(X, y, 1.0)[0])


def test_the_manual_lists_each_difference_that_their_tests_may_fail_by():
    page = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text()
    assert [name for name in DIFFERENCES if f"\n| {name} |" not in page] == []


def test_the_function():
    (X, Y), w = truth.regression(50, 4, 2), truth.weights(50)
    theirs = linear_model.ridge_regression(X, Y, np.array([1.0, 9.0]), sample_weight=w)
    assert_close(dridge.ridge_regression(X, Y, [1, 9], sample_weight=w), theirs)
    coef, n_iter, intercept = dridge.ridge_regression(
        X, Y, 3, return_n_iter=True, return_intercept=True
    )
    assert_close(np.c_[coef, intercept], np.column_stack(truth.ridge(X, Y, 3)))
    assert n_iter == 1


def test_groups_are_routed_to_a_splitter_that_wants_them():
    (X, y), groups = truth.regression(60, 4), np.arange(60) % 6
    expected = dridge.RidgeCV([1.0], cv=3).fit(X, y, groups=groups).cv_errors_
    with sklearn.config_context(enable_metadata_routing=True):
        asked = dridge.RidgeCV([1.0], cv=3).set_fit_request(groups=True)
        for model in (dridge.RidgeCV([1.0], cv=GroupKFold(3)), asked):
            assert_close(make_pipeline(model).fit(X, y, groups=groups)[0].cv_errors_, expected)
        outer = {"cv": GroupKFold(2), "params": {"groups": groups}, "error_score": "raise"}
        for cv in ("gcv", GroupKFold(3)):
            assert cross_validate(dridge.RidgeCV(cv=cv), X, y, **outer)["test_score"].min() > 0.5


def test_dask_tells_two_fits_with_the_same_parameters_apart():
    X, y = truth.regression(30, 3)
    models = dridge.Ridge().fit(X, y), dridge.Ridge().fit(X, -y)
    predict = dask.delayed(dridge.Ridge.predict, pure=True)
    first, second, same = dask.compute(*(predict(model, X) for model in models), models[0])
    assert_close(second, -first)
    assert_close(same.coef_, models[0].coef_)


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [(dridge.Ridge, "cv", 100), (dridge.PCR, "tol", None), (dridge.KernelRidgeCV, "tol", 0.1)],
)
def test_a_subclass_may_have_a_parameter_that_another_estimator_has(cls, name, value):
    class Own(cls):
        def __init__(self):
            super().__init__()
            setattr(self, name, value)

    X, y = truth.regression(50, 4)
    assert_close(clone(Own()).fit(X, y).predict(X), cls().fit(X, y).predict(X))


def test_a_subclass_may_make_a_fitted_attribute_a_property():
    class Own(dridge.Ridge):
        df_ = solver_ = property(lambda self: "own")

    X, y = truth.regression(50, 4)
    model = Own().fit(X, y)
    assert model.noise_variance_ == dridge.Ridge().fit(X, y).noise_variance_
    assert model.df_ == model.solver_ == "own"


def test_asking_for_df_keeps_an_assigned_noise_variance_and_a_refit_does_not():
    X, y = truth.regression(50, 4)
    model = dridge.RidgeCV().fit(X, y)
    model.noise_variance_ = 3.0
    assert model.df_ > 0
    assert model.noise_variance_ == 3.0
    assert model.fit(X, y).noise_variance_ == dridge.RidgeCV().fit(X, y).noise_variance_
