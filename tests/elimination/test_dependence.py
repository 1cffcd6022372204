"""Unpenalised factors that are disconnected, nested or otherwise dependent are counted rightly."""

import numpy as np
import pandas as pd
import pytest

import dridge
from tests import internals
from tests.elimination.common import ROUTES, dummies, is_eliminated, small  # noqa: F401
from tests.truth import assert_close

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("error")

N = 900
RNG = np.random.default_rng(0)
WORKER = RNG.integers(70, size=N)
FIRM = RNG.integers(15, size=N)
YEAR = RNG.integers(8, size=N)
X1 = RNG.normal(size=N)
Y = X1 + np.sin(WORKER) + np.cos(FIRM) + RNG.normal(size=N)
DESIGNS = {
    "three islands": {"firm": WORKER % 3 * 5 + FIRM % 5},
    "no one moves": {"firm": WORKER % 15},
    "industries of firms": {"firm": FIRM, "industry": FIRM % 4},
    "age, period and cohort": {"year": YEAR, "age": YEAR - WORKER % 10},
    "crossed cells": {
        "a": FIRM % 5 * 8 + YEAR,
        "b": WORKER % 4 * 8 + YEAR,
        "c": WORKER % 4 * 5 + FIRM % 5,
    },
    "one level": {"firm": FIRM, "country": 0 * FIRM},
}


def frame(design, **numbers):
    factors = pd.DataFrame({"worker": WORKER, **DESIGNS[design]}).astype("category")
    return factors.assign(x=X1, **numbers)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_rank_and_the_coefficients_are_the_dense_ones(design, fit_intercept, route, small):
    small(route)
    X = frame(design)
    model = dridge.Ridge(0, fit_intercept=fit_intercept).fit(X, Y)
    assert is_eliminated(model)
    matrix = dummies(X)[0]
    coef, _, rank, _ = np.linalg.lstsq(matrix, Y, rcond=1e-10)
    assert model.df_ + fit_intercept == rank
    assert_close(model.predict(X), matrix @ coef)
    assert_close(model.noise_variance_, np.sum((Y - matrix @ coef) ** 2) / (N - rank))

    dense = dridge.Ridge(0, fit_intercept=fit_intercept, solver="tsqr").fit(X, Y)
    assert_close(model.coef_, dense.coef_)
    assert_close(model.coef_table().loc["x"], dense.coef_table().loc["x"])


def test_only_rows_within_an_island_have_a_finite_error(small):
    X = frame("three islands")
    model = dridge.Ridge(0).fit(X, Y)
    crossed = X.assign(firm=X["firm"].to_numpy()[::-1])
    is_within = WORKER[::-1] % 3 == WORKER % 3
    assert (np.isfinite(model.predict(crossed, return_std=True)[1]) == is_within).all()
    assert (np.isfinite(model.coef_std()[:70]) == (np.arange(70) % 3 == 0)).all()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("factor", [0, 1])
def test_a_column_that_is_absorbed_is_named_and_not_counted(factor, route, small):
    small(route)
    X = frame("one level", born=np.sqrt(WORKER), twice=2 * X1)
    model = dridge.Ridge(0, penalty_factor={"born": factor})
    with pytest.warns(UserWarning, match='absorb "born"'):
        model.fit(X, Y)
    assert is_eliminated(model)
    assert model.df_ == 69 + 14 + 1
    with pytest.warns(UserWarning, match='absorb "born"'):
        dense = dridge.Ridge(0, penalty_factor={"born": factor}, solver="tsqr").fit(X, Y)
    assert_close(model.coef_, dense.coef_)
    matrix = dummies(X)[0]
    for each in (model, dense):
        assert_close(
            each.leverage(X[:50]), np.diagonal(matrix @ np.linalg.pinv(matrix, 1e-10))[:50]
        )
        assert np.isfinite(each.coef_table().loc["firm=3", "std"])
        assert np.isinf(each.coef_table().loc["born", "std"])


def test_a_level_whose_rows_have_no_weight_is_not_counted(small):
    weights = 1.0 * ((WORKER != 0) & (FIRM != 4))
    X = frame("one level")
    model = dridge.Ridge(0).fit(X, Y, weights)
    assert model.df_ == 68 + 13 + 1
    assert_close(model.coef_, dridge.Ridge(0, solver="tsqr").fit(X, Y, weights).coef_)


def test_more_dependences_than_are_sought_are_owned_up_to(small, monkeypatch):
    small("probed")
    internals.set_thresholds(monkeypatch, most_probed=2, probed_at_once=2)
    X = frame("crossed cells")
    model = dridge.Ridge(0).fit(X, Y)
    matrix = dummies(X)[0]
    with pytest.warns(UserWarning, match="upper bound"):
        assert model.df_ + 1 > np.linalg.matrix_rank(matrix)
    assert "upper bound" in str(dridge.report(model))
    assert_close(model.predict(X), matrix @ np.linalg.lstsq(matrix, Y, rcond=1e-10)[0])
