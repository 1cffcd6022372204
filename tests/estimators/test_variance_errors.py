"""The standard errors of variance components, against REML's formula and by simulation."""

import numpy as np
import pytest

import dridge
from tests import truth
from tests.elimination.common import dummies, panel, small  # noqa: F401
from tests.truth import assert_close

# ruff: noqa: F811
X, Y = panel(300, workers=40, t=2)
FIXED = {"x": 0, "z": 0}


def by_average_information(blocks, fixed, y, variances, noise, w):
    """From the rows' covariance V, and ½ yᵀP Vᵢ P Vⱼ P y for its derivatives by each variance."""
    parts = [*(block @ block.T for block in blocks), np.diag(1 / w)]
    inverse = np.linalg.inv(np.tensordot([*variances, noise], parts, 1))
    P = inverse - inverse @ fixed @ np.linalg.solve(fixed.T @ inverse @ fixed, fixed.T @ inverse)
    working = np.array([part @ P @ y for part in parts])
    return np.sqrt(np.diagonal(np.linalg.inv(working @ P @ working.T / 2)))[:-1]


@pytest.mark.parametrize("route", ["gram", "dual", "eliminated"])
def test_they_are_those_of_the_average_information(route, request):
    if route == "eliminated":
        request.getfixturevalue("small")
    w = truth.weights(len(X), zeros=0)
    solver = "auto" if route == "eliminated" else route
    model = dridge.BandedRidgeCV(
        cv="reml", penalty_factor=FIXED, solver=solver, alpha_per_target=True
    )
    model.fit(X, Y, w)
    blocks = [dummies(X[[name]])[0] for name in model.band_names_]
    fixed = np.c_[np.ones(len(X)), X[list(FIXED)]]
    for j in range(2):
        fitted = model.variances_[j], model.noise_variance_[j]
        assert_close(
            model.variances_std_[j],
            by_average_information(blocks, fixed, Y[:, j], *fitted, w),
            1e-5,
        )
    assert "its s.e." in str(dridge.report(model))


def test_they_are_nan_without_an_optimum_of_reml_and_for_a_band_that_is_left_out():
    for model in (dridge.BandedRidgeCV(cv="gcv"), dridge.BandedRidgeCV(candidates=3)):
        assert np.isnan(model.fit(X, Y).variances_std_).all()
        assert model.variances_std_.shape == model.variances_.shape
    model = dridge.BandedRidgeCV(["other", "worker", "other", "firm", "none"]).fit(
        X.assign(c=1.0), Y[:, 0]
    )
    assert np.isnan(model.variances_std_).tolist() == [False, False, False, True]


def test_two_bands_that_cannot_be_told_apart_have_infinite_ones():
    model = dridge.BandedRidgeCV(penalty_factor=FIXED).fit(X.assign(twin=X["worker"]), Y[:, 0])
    assert np.isinf(model.variances_std_).tolist() == [True, False, True]


@pytest.mark.parametrize("shares_alphas", [False, True])
def test_they_match_the_spread_of_the_estimates(shares_alphas, small):
    rng = np.random.default_rng(0)
    rows = panel(1200, workers=200, firms=60)[0][["worker", "firm"]]
    matrix, owners = dummies(rows)
    true = np.array([1.0, 0.5])
    spread = np.sqrt(np.where(owners == "worker", *true))[:, None]
    found = []
    for _ in range(60 if shares_alphas else 6):
        t = 4 if shares_alphas else 25
        targets = matrix @ (spread * rng.normal(size=(260, t))) + rng.normal(size=(1200, t))
        model = dridge.BandedRidgeCV(alpha_per_target=not shares_alphas).fit(rows, targets)
        found.append([model.variances_, model.variances_std_])
    variances, errors = np.hstack(found)
    assert np.std(variances, axis=0) / errors.mean(axis=0) == pytest.approx([1, 1], abs=0.15)
    assert np.mean(abs(variances - true) < 1.96 * errors) == pytest.approx(0.95, abs=0.035)
