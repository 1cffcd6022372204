"""Splits that hold out a whole unpenalised level are refused, and no others are."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import dridge
from tests import truth
from tests.truth import assert_close

ALPHAS = [0.1, 10.0]
rng = np.random.default_rng(0)
UNIT = np.repeat(np.arange(8), 10)
FRAME = pd.DataFrame(rng.normal(size=(80, 3)), columns=[*"abc"]).assign(unit=pd.Categorical(UNIT))
y = FRAME["a"].to_numpy() + UNIT + rng.normal(size=80)
SHUFFLED = KFold(4, shuffle=True, random_state=0)

MODELS = [
    *(dridge.RidgeCV(ALPHAS, solver=each) for each in ("gram", "tsqr", "dual", "cg")),
    dridge.RidgeCV(ALPHAS, fit_intercept=False),
    dridge.RidgeCV(ALPHAS, scoring="correlation"),
    dridge.RidgeCV(ALPHAS, scoring="neg_mean_absolute_error"),
    *(dridge.BandedRidgeCV(alphas=ALPHAS, candidates=2, solver=s) for s in ("gram", "dual")),
]


@pytest.mark.each_once
@pytest.mark.parametrize("model", MODELS, ids=lambda model: " ".join(repr(model).split())[-50:])
@pytest.mark.parametrize("held", [0, 5], ids=["the reference", "another"])
def test_a_held_out_level_is_refused_and_the_remedies_work(model, held):
    split = [(np.flatnonzero(held != UNIT), np.flatnonzero(held == UNIT))]
    model = clone(model).set_params(cv=split, penalty_factor={"unit": 0})
    with pytest.raises(ValueError, match='every row of a level of the unpenalised factor "unit"'):
        model.fit(FRAME, y)
    for remedy in ({"cv": SHUFFLED}, {"penalty_factor": None}, {"cv": "auto"}):
        if remedy != {"cv": "auto"} or getattr(model, "scoring", None) is None:
            assert clone(model).set_params(**remedy).fit(FRAME, y).score(FRAME, y) > 0


@pytest.mark.parametrize(
    ("solver", "first"), [*product(["gram", "tsqr", "dual"], [0, 1]), ("cg", 1)]
)
def test_indicators_that_were_built_by_hand(solver, first):
    X = np.c_[FRAME[[*"abc"]], np.eye(8)[UNIT][:, first:]]
    factors = np.arange(X.shape[1]) < 3
    model = dridge.RidgeCV(ALPHAS, cv=4, penalty_factor=1.0 * factors, solver=solver)
    with pytest.raises(ValueError, match="an unpenalised level, such as column"):
        model.fit(X, y, groups=UNIT)
    model.set_params(cv=SHUFFLED).fit(X, y)
    sums, _ = truth.held_out_errors(X, y, 10.0, SHUFFLED.split(X), penalty_factor=1.0 * factors)
    assert_close(model.cv_errors_[1], np.sum(sums) / 80, 1e-6)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_a_level_that_a_split_does_not_use_is_no_obstacle(solver):
    used = np.flatnonzero(UNIT > 1)
    splits = [(used[::2], used[1::2])]
    model = dridge.RidgeCV(ALPHAS, cv=splits, penalty_factor={"unit": 0}, solver=solver)
    X, factors = np.c_[FRAME[[*"abc"]], np.eye(8)[UNIT]], 1.0 * (np.arange(11) < 3)
    sums, _ = truth.held_out_errors(X, y, 10.0, splits, penalty_factor=factors)
    assert_close(model.fit(FRAME, y).cv_errors_[1], np.sum(sums) / 30, 1e-8)


def test_a_penalty_matrix_with_a_factor_in_its_null_space():
    X, matrix = np.c_[FRAME[[*"abc"]], np.eye(8)[UNIT]], np.zeros((11, 11))
    matrix[:3, :3] = [[2, -1, 0], [-1, 2, -1], [0, -1, 2]]
    model = dridge.RidgeCV(ALPHAS, cv=4, penalty_matrix=matrix)
    with pytest.raises(ValueError, match="unpenalised"):
        model.fit(X, y)
    assert model.set_params(cv=SHUFFLED).fit(X, y).score(X, y) > 0.5
