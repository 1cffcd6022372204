"""At a given alpha a GLM is the true minimum, whatever the data, or else a clear error."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model

import dridge
from tests.glm import truth
from tests.glm.truth import FAMILIES, assert_is_minimum, problem
from tests.truth import assert_close, weights


@pytest.mark.both_devices
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("alpha", [0.0, 0.01, 30.0])
def test_against_many_digits(family, alpha):
    X, y = problem(family, 40, 3)
    model = dridge.GLMRidge(alpha, family=family).fit(X, y)
    found = np.append(model.coef_, model.intercept_)
    assert_close(found, truth.exact_fit(family, X, y, alpha, found.round(1)), 1e-8)


def test_against_scikit_learn():
    X, y = problem("binomial")
    labels = np.where(y == 1, "yes", "no")
    w = weights(len(X), zeros=0)
    theirs = linear_model.LogisticRegression(
        C=0.25, solver="newton-cholesky", tol=1e-14, class_weight={"yes": 3}
    ).fit(X, labels, w)
    ours = dridge.LogisticRidge(4.0, class_weight={"yes": 3}).fit(X, labels, w)
    assert_close(ours.coef_, theirs.coef_[0], 1e-8)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-8)
    assert_close(ours.decision_function(X), theirs.decision_function(X), 1e-8)
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert ours.score(X, labels, w) == pytest.approx(theirs.score(X, labels, w))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_predictions_and_scores_against_scikit_learn(family):
    X, y = problem(family)
    w = weights(len(X))
    kind = linear_model.PoissonRegressor if family == "poisson" else linear_model.GammaRegressor
    theirs = kind(alpha=4.0 / w.sum(), solver="newton-cholesky", tol=1e-14).fit(X, y, w)
    ours = dridge.GLMRidge(4.0, family=family).fit(X, y, w)
    assert_close(ours.predict(X), theirs.predict(X), 1e-8)
    assert ours.score(X, y, w) == pytest.approx(theirs.score(X, y, w), abs=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_against_glum_with_an_offset(family):
    glum = pytest.importorskip("glum")
    X, y = problem(family)
    offset = np.sin(np.arange(len(X)))
    theirs = glum.GeneralizedLinearRegressor(
        alpha=4.0 / len(X), l1_ratio=0, family=family, gradient_tol=1e-13, step_size_tol=1e-13
    ).fit(X, y, offset=offset)
    ours = dridge.GLMRidge(4.0, family=family).fit(X, y, offset=offset)
    assert_close(ours.coef_, theirs.coef_, 1e-8)
    assert_close(ours.predict(X, offset=offset), theirs.predict(X, offset=offset), 1e-8)
    expected = theirs.score(X, y, offset=offset)
    assert ours.score(X, y, offset=offset) == pytest.approx(expected, abs=1e-8)


def test_shares_are_their_trials():
    X, _ = problem("binomial", 50)
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 9, len(X))
    successes = rng.binomial(trials, 0.3)
    rows = np.repeat(np.arange(len(X)), trials)
    y = np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    model = dridge.GLMRidge(family="binomial").fit(X, successes / trials, trials)
    assert_is_minimum(model, "binomial", X[rows], y * 1.0)


@given(
    family=st.sampled_from(FAMILIES),
    solver=st.sampled_from(["auto", "gram", "tsqr", "dual", "cg"]),
    shape=st.sampled_from([(120, 4), (25, 40)]),
    alpha=st.sampled_from([0.05, 1.0, 1000.0]),
    switches=st.tuples(*[st.booleans()] * 5),
    seed=st.integers(0, 1000),
)
@settings(max_examples=60)
def test_any_mix_of_options(family, solver, shape, alpha, switches, seed):
    is_weighted, has_offset, has_factors, standardize, fit_intercept = switches
    n, p = shape
    X, y = problem(family, n, p, seed=seed)
    w = weights(n, seed=seed) if is_weighted else None
    offset = np.cos(np.arange(n)) if has_offset else None
    options = {"standardize": standardize, "fit_intercept": fit_intercept}
    options["penalty_factor"] = np.resize([1.0, 3.0, 0.5], p) if has_factors else None
    model = dridge.GLMRidge(alpha, family=family, solver=solver, **options)
    model.fit(X, y, w, offset=offset)
    tolerance = 1e-6 if solver == "cg" else 1e-8
    assert_is_minimum(model, family, X, y, w, offset if has_offset else 0.0, tolerance, **options)


@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalty_matrix(solver, standardize):
    X, y = problem("poisson", signal=2)
    S = dridge.difference_penalty(X.shape[1])
    model = dridge.GLMRidge(9.0, penalty_matrix=S, solver=solver, standardize=standardize)
    dense = S.toarray() if hasattr(S, "toarray") else S
    assert_is_minimum(
        model.fit(X, y), "poisson", X, y, penalty_matrix=dense, standardize=standardize
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cv", ["reml", 3])
def test_a_constant_target(family, cv):
    X, _ = problem(family, 50)
    model = dridge.GLMRidgeCV(family=family, cv=cv).fit(X, np.full(50, 0.25))
    assert_close(model.predict(X), np.full(50, 0.25))


def test_positive_coefficients():
    X, y = problem("binomial", signal=2)
    model = dridge.LogisticRidge(positive=True).fit(X, y)
    is_free = model.coef_ > 0
    assert 0 < is_free.sum() < len(is_free)
    assert_close(model.coef_[is_free], truth.fit("binomial", X[:, is_free], y, 1.0)[0], 1e-8)
    slopes = truth.derivatives("binomial", y, model.decision_function(X))[0] @ X
    assert (slopes[~is_free] > 0).all()


def separable(n=200, p=3):
    X = np.random.default_rng(0).normal(size=(n, p))
    return X, (X[:, 0] > 0.2) * 1.0


@pytest.mark.parametrize("shape", [(200, 3), (30, 80)])
@pytest.mark.parametrize("alpha", [1.0, 1e-4, 1e-9])
def test_separable_classes(shape, alpha):
    X, y = separable(*shape)
    model = dridge.LogisticRidge(alpha).fit(X, y)
    # The reference's own solve is too rounded at so small an alpha on wide data.
    tolerance = 1e-5 if alpha < 1e-4 and shape[1] > shape[0] else 1e-8
    assert_is_minimum(model, "binomial", X, y, tolerance=tolerance)


@pytest.mark.parametrize("model", [dridge.LogisticRidge(), dridge.LogisticRidgeCV()])
def test_one_positive_in_100_000(model):
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    y = (np.arange(len(X)) == X[:, 0].argmax()) * 1.0
    assert_is_minimum(model.fit(X, y), "binomial", X, y)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("model", [dridge.GLMRidge(), dridge.GLMRidgeCV()])
def test_counts_in_the_millions(family, model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = truth.draw(family, 9 + X @ [3.0, -1.0, 0.5], rng)
    assert y.max() > 1e7
    model = model.set_params(family=family).fit(X, y)
    assert_is_minimum(model, family, X, y)
    assert model.n_iter_ <= 10


@pytest.mark.parametrize("family", FAMILIES)
def test_columns_of_mixed_units(family):
    X, y = problem(family)
    X = X * [1e-6, 1.0, 1e7, 1e3, 1e-2] + [0, 1e4, 0, 0, 5]
    assert_is_minimum(dridge.GLMRidge(family=family).fit(X, y), family, X, y)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_far_rows_on_which_whole_steps_diverge(family, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((60, 3))
    y = truth.draw(family, np.clip(X @ [1.0, -1.0, 0.5], -8, 8) - 3, rng)
    y[rng.integers(60)] = 1
    assert_is_minimum(dridge.GLMRidge(0.01, family=family).fit(X, y), family, X, y)


@pytest.mark.parametrize("missing", ["raise", "drop", "per_target"])
def test_several_targets_share_their_passes(missing):
    X, Y = problem("poisson", t=3)
    if missing != "raise":
        Y[:20, 1] = X[50, 2] = np.nan
    model = dridge.GLMRidge([1.0, 5.0, 20.0], missing=missing).fit(X, Y)
    for j, alpha in enumerate(model.alpha):
        needed = Y[:, j] if missing == "per_target" else Y.sum(axis=1)
        rows = ~np.isnan(needed + X.sum(axis=1))
        assert_close(model.coef_[j], truth.fit("poisson", X[rows], Y[rows, j], alpha)[0], 1e-8)
    assert sum(each.name == "gram" for each in model.plan_.passes) == model.n_iter_


@pytest.mark.parametrize("absent", [0, -1])
def test_several_labels(absent):
    X, Y = problem("binomial", t=3)
    model = dridge.LogisticRidge().fit(X, np.where(Y == 1, 1, absent))
    fits = [truth.fit("binomial", X, y, 1.0) for y in Y.T]
    expected = truth.mean("binomial", np.transpose([X @ coef + b for coef, b in fits]))
    assert_close(model.predict_proba(X), expected, 1e-8)
    assert (model.predict(X) == (expected > 0.5)).all()


@pytest.mark.parametrize("shape", [(200, 3), (30, 80)])
@pytest.mark.parametrize("solver", ["auto", "gram", "dual", "cg"])
def test_separation_without_a_penalty(shape, solver):
    with pytest.raises(ValueError, match=r'no finite fit.*"x0".*Penalise those columns'):
        dridge.LogisticRidge(0, solver=solver).fit(*separable(*shape))


def test_separation_within_the_null_space_of_a_penalty_matrix():
    X, _ = separable()
    model = dridge.LogisticRidge(penalty_matrix=dridge.difference_penalty(3, order=1))
    with pytest.raises(ValueError, match="no finite fit"):
        model.fit(X, X.sum(axis=1) > 0)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("sentinel", [999_999_999, -9_999_999_999])
@pytest.mark.parametrize("seed", range(3))
def test_one_vast_value_is_no_separation(family, alpha, sentinel, seed):
    X, y = problem(family, 500, 4, seed=seed)
    X[0, 0] = sentinel
    y[0] = 0
    model = dridge.GLMRidge(alpha, family=family).fit(X, y)
    slopes = truth.derivatives(family, y, X @ model.coef_ + model.intercept_)[0]
    gradient = slopes @ X + alpha * model.coef_
    assert (abs(gradient) < 1e-6 * abs(slopes) @ abs(X)).all()


def test_one_event_beside_vast_counts_is_no_separation():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400), np.arange(400) >= 200])
    y = rng.poisson(1e8 * np.exp(0.3 * X[:, 0])) * (1 - X[:, 1])
    y[-1] = 1
    assert_is_minimum(dridge.GLMRidge(0).fit(X, y), "poisson", X, y)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, lambda X: da.from_array(X, 8)])
@pytest.mark.parametrize("shape", [(60, 5), (20, 30)])
def test_a_row_of_weight_0_may_hold_anything(form, shape):
    X, y = problem("poisson", *shape)
    X[0, :2] = np.inf, np.nan
    model = dridge.GLMRidge().fit(form(X), y, np.arange(len(X)) > 0)
    assert_is_minimum(model, "poisson", X[1:], y[1:])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("kind", [dridge.GLMRidge, dridge.GLMRidgeCV])
def test_an_unpenalised_level_with_no_event(family, level, kind):
    X, y = problem(family, p=1)
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.Categorical(np.resize(list("abc"), len(X)))})
    y[frame.g == level] = 0
    with pytest.raises(ValueError, match=f'no finite fit.*"g=[{level}c]"'):
        kind(family=family, penalty_factor={"g": 0}).fit(frame, y)
    faint = dridge.GLMRidge(family=family, penalty_factor={"g": 1e-8, "x": 0}).fit(frame, y)
    dense = pd.get_dummies(frame).to_numpy(float)
    coef, intercept = truth.fit(family, dense, y, 1.0, penalty_factor=[0] + [1e-8] * 3)
    assert_close(faint.predict(frame), truth.mean(family, dense @ coef + intercept), 1e-8)


@pytest.mark.parametrize(
    ("family", "value", "allowed"),
    [("poisson", -1, "0 or more"), ("gamma", 0, "above 0"), ("binomial", 2, "a share from 0 to 1")],
)
def test_a_target_outside_the_range(family, value, allowed):
    X, y = problem(family)
    model = dridge.GLMRidge(family=family).fit(X, y)
    y[217] = value
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match=f"y has {value} at row 217.*must be {allowed}"):
            call(X, y)
    kept = np.arange(len(X)) != 217
    assert_is_minimum(model.fit(X, y, kept), family, X[kept], y[kept])


@pytest.mark.parametrize("t", [None, 2])
@pytest.mark.parametrize("shape", [(300, 5), (20, 30)])
@pytest.mark.parametrize("role", ["X", "y", "offset"])
def test_nan_is_named(role, shape, t):
    X, y = problem("poisson", *shape, t)
    inputs = {"X": X, "y": y, "offset": np.zeros(len(X))}
    inputs[role][7] = np.nan
    with pytest.raises(ValueError, match=f"{role} has NaN at row 7"):
        dridge.GLMRidge().fit(**inputs)
    model = dridge.GLMRidge(missing="drop").fit(**inputs)
    kept = np.arange(len(X)) != 7
    assert_close(model.coef_, dridge.GLMRidge().fit(X[kept], y[kept]).coef_, 1e-8)
    assert (model.n_samples_, model.n_dropped_) == (len(X) - 1, 1)


X, Y = problem("binomial")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (dridge.LogisticRidge(), np.arange(300) % 3, r"3 classes.*calibrate=True"),
        (dridge.LogisticRidge(), 0 * Y, "only one class"),
        (dridge.LogisticRidge(max_iter=2), Y, "has not converged in 2 steps. Raise max_iter"),
        (dridge.LogisticRidgeCV(max_iter=2), Y, "has not converged in 2 steps"),
        (dridge.GLMRidge(), 0 * Y, "y is 0 in every row.*no finite intercept"),
        (dridge.GLMRidge(family="binomial"), 0 * Y + 1, "y is 1 in every row"),
        (dridge.GLMRidge(family="normal"), Y, "family must be one of 'poisson'"),
        (dridge.GLMRidgeCV(cv="gcv"), Y, 'cv must be "reml", a number of folds'),
        (dridge.GLMRidgeCV(cv=3), 1.0 * (np.arange(300) < 9), "training rows of a fold"),
        (dridge.GLMRidgeCV(cv=[([], range(9))]), Y, "Split 0 of cv has no training row"),
        (dridge.GLMRidgeCV([1.0], bands=True), Y, "no use for alphas"),
        (dridge.GLMRidgeCV(bands=True, solver="cg"), Y, 'For bands.*solver="auto"'),
    ],
)
def test_what_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "coef_")
