"""Wide data from which the same trend or seasonal means were removed in X and in y."""

import numpy as np
import pytest

import dridge
from tests import truth
from tests.truth import assert_close

N, ALPHAS = 72, [1e-6, 3.0, 300.0, 1e4]
MONTHS = np.eye(12)[np.arange(N) % 12]
TERMS = {"months": MONTHS[:, 1:], "trend": np.arange(N, dtype=float)[:, None]}


def raw(p=110, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(N, 4))
    X = signal @ rng.normal(size=(4, p)) + 2 * rng.normal(size=(N, p))
    return X, signal[:, :2] + rng.normal(size=(N, 2))


def without(terms, values):
    terms = np.c_[np.ones(N), terms]
    return values - terms @ np.linalg.lstsq(terms, values)[0]


def with_columns(terms, X, y, **settings):
    """The fit that has the terms as unpenalised columns."""
    factors = np.r_[np.zeros(terms.shape[1]), np.ones(X.shape[1])]
    return dridge.RidgeCV(penalty_factor=factors, **settings).fit(np.c_[terms, X], y)


@pytest.mark.parametrize("solver", ["auto", "gram", "tsqr"])
@pytest.mark.parametrize("cv", ["gcv", "reml"])
@pytest.mark.parametrize(("terms", "p"), [("months", 110), ("trend", 110), ("months", 66)])
def test_removed_terms_count_as_unpenalised_columns(terms, p, cv, solver):
    X, y = (without(TERMS[terms], each) for each in raw(p))
    settings = {"alphas": ALPHAS[1:], "cv": cv}
    model, expected = (
        dridge.RidgeCV(solver=solver, **settings).fit(X, y),
        with_columns(TERMS[terms], X, y, **settings),
    )
    assert_close(model.cv_errors_, expected.cv_errors_, 1e-8)
    assert_close(model.noise_variance_, expected.noise_variance_, 1e-8)
    assert_close(model.coef_, truth.ridge(X, y, model.alpha_)[0], 1e-8)
    assert f"{TERMS[terms].shape[1]} direction" in str(dridge.report(model))


def test_gcv_is_that_of_the_hat_matrix_with_those_columns():
    X, y = (without(MONTHS, each) for each in raw())
    factors, both = np.r_[np.zeros(11), np.ones(110)], np.c_[TERMS["months"], X]
    expected = [truth.gcv(both, y, alpha, penalty_factor=factors) for alpha in ALPHAS[1:]]
    assert_close(dridge.RidgeCV(ALPHAS[1:]).fit(X, y).cv_errors_, expected, 1e-8)


@pytest.mark.parametrize("level", [0, 290])
@pytest.mark.parametrize("cv", ["gcv", "reml"])
def test_anomalies_worked_out_in_float32(cv, level):
    X, y = raw()
    expected = with_columns(TERMS["months"], X, y, cv=cv)
    X, y = ((each + level).astype(np.float32).reshape(6, 12, -1) for each in (X, y))
    X, y = ((each - each.mean(axis=0)).reshape(N, -1) for each in (X, y))
    model = dridge.RidgeCV(cv=cv).fit(X, y)
    assert model.alpha_ == pytest.approx(expected.alpha_, rel=1e-3)
    assert_close(model.noise_variance_, expected.noise_variance_, 1e-3)


def test_a_target_that_kept_its_seasons_is_judged_as_it_is():
    X, y = raw()
    X, y[:, 0] = without(MONTHS, X), without(MONTHS, y[:, 0])
    model = dridge.RidgeCV(ALPHAS[1:], alpha_per_target=True).fit(X, y)
    first = with_columns(TERMS["months"], X, y[:, 0], alphas=ALPHAS[1:])
    assert_close(model.cv_errors_[:, 0], first.cv_errors_, 1e-8)
    assert_close(model.cv_errors_[:, 1], [truth.gcv(X, y[:, 1], a) for a in ALPHAS[1:]], 1e-8)
    assert "1 of the targets" in " ".join(str(dridge.report(model)).split())


def test_every_estimator_with_a_criterion_escapes_the_collapse(tmp_path):
    X, y = (without(MONTHS, each) for each in raw())
    expected = with_columns(TERMS["months"], X, y).alpha_
    dridge.save(dridge.RidgeCV().fit(X, y), tmp_path / "m")
    models = [
        dridge.load(tmp_path / "m"),
        dridge.RidgeCV().fit_summary(dridge.summarize(X, y, solver="tsqr")),
        dridge.KernelRidgeCV(cv="gcv", fit_intercept=True).fit(X, y),
    ]
    for model in models:
        assert model.alpha_ == pytest.approx(expected, rel=1e-4)
        assert "11 directions" in str(dridge.report(model))
    assert dridge.PCR().fit(X, y).n_components_ < 20


def test_a_perfect_fit_to_fewer_columns_than_rows_is_left_as_it_is():
    X, _ = raw(50)
    y = X @ np.arange(50.0)
    model = dridge.RidgeCV(solver="tsqr").fit(X, y)
    assert_close(model.coef_, np.arange(50.0), 1e-6)
    assert "absent" not in str(dridge.report(model))


@pytest.mark.parametrize("model", [dridge.RidgeCV, dridge.KernelRidgeCV])
def test_leave_one_out_is_refused_where_it_collapses(model):
    X, y = (without(MONTHS, each) for each in raw())
    with pytest.raises(ValueError, match=r'alpha near 0.*cv="auto"'):
        model(ALPHAS[1:], cv="loo", fit_intercept=True).fit(X, y)
    assert model(fit_intercept=True).fit(X, y).alpha_ > 1
    with pytest.warns(UserWarning, match="too hopeful"):
        dridge.Ridge().fit(X, y).loo_residuals(X, y)
