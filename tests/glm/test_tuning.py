"""REML chooses as mgcv does, and folds as refits do."""

import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

import dridge
from tests.glm import truth
from tests.glm.truth import FAMILIES, assert_is_minimum, problem
from tests.truth import assert_close, weights

#: `sp` of mgcv 1.8-41's bam(y ~ X, paraPen = list(X = list(diag(12))), method = "fREML") on
#: `problem(family, 400, 12)`, and that of the same with a penalty each for 4 and 8 of the columns.
BAM = {
    "binomial": (22.10758, [14.80587, 28.59237]),
    "poisson": (6.904475, [9.874915, 6.017575]),
    "gamma": (9.573129, [9.088615, 9.816472]),
}
BANDS = ["a"] * 4 + ["b"] * 8


def passes_over_x(model):
    return sum(each.shape[1] == model.n_features_in_ for each in model.plan_.passes)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual", "cg"])
def test_reml_against_mgcv(family, solver):
    X, y = problem(family, 400, 12)
    model = dridge.GLMRidgeCV(family=family, solver=solver).fit(X, y)
    assert model.alpha_ == pytest.approx(BAM[family][0], rel=1e-3)
    assert model.criterion_ == "reml"
    assert_is_minimum(model, family, X, y)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("solver", ["auto", "dual"])
def test_bands_against_mgcv(family, solver):
    X, y = problem(family, 400, 12)
    model = dridge.GLMRidgeCV(family=family, bands=BANDS, solver=solver).fit(X, y)
    assert_close(model.alpha_, BAM[family][1], 1e-3 if family == "gamma" else 1e-5)
    assert list(model.band_names_) == ["a", "b"]
    factors = np.repeat(model.alpha_, [4, 8])
    assert_is_minimum(model, family, X, y, alpha=1.0, penalty_factor=factors)


@pytest.mark.parametrize("solver", ["auto", "dual", "cg"])
@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_reml_where_counts_vary_far_more_than_poissons(solver, scale):
    """With so much information, alpha is the number of coefficients over their squares."""
    X, y = problem("gamma", 300, 5)
    model = dridge.GLMRidgeCV(solver=solver).fit(X, np.round(scale * y))
    assert model.alpha_ == pytest.approx(5 / (model.coef_ @ model.coef_), rel=0.01)


def test_reml_adds_no_pass():
    X, y = problem("binomial", 20_000, 12)
    tuned = dridge.LogisticRidgeCV().fit(X, y)
    assert passes_over_x(tuned) == passes_over_x(dridge.LogisticRidge(tuned.alpha_).fit(X, y)) <= 6


@pytest.mark.parametrize("shape", [(200, 3), (40, 100)])
def test_reml_keeps_a_penalty_on_separable_classes(shape):
    X = np.random.default_rng(0).normal(size=shape)
    X[:, 0] += np.sign(X[:, 0])
    y = 1.0 * (X[:, 0] > 0)
    model = dridge.LogisticRidgeCV().fit(X, y)
    assert model.alpha_ > 0.01
    assert_is_minimum(model, "binomial", X, y)


def test_labels_share_an_alpha():
    X, y = problem("binomial", 400, 12)
    model = dridge.LogisticRidgeCV().fit(X, np.column_stack([y, 1 - y]))
    assert model.alpha_ == pytest.approx(BAM["binomial"][0], rel=1e-3)
    assert_close(model.coef_[1], -model.coef_[0], 1e-8)


def test_the_edge_of_given_alphas(caplog):
    X, y = problem("poisson", 400, 12)
    with caplog.at_level(logging.WARNING, "dridge"):
        model = dridge.GLMRidgeCV([0.1, 1.0]).fit(X, y)
    assert model.alpha_ == 1.0
    assert "on the edge of the given alphas" in caplog.text
    assert "on the edge of the given alphas" in str(dridge.report(model))


def test_a_band_of_noise_is_left_out():
    X, y = problem("poisson", 400, 4)
    noise = np.random.default_rng(0).normal(size=(400, 3))
    scores = truth.derivatives("poisson", y, np.log(dridge.GLMRidgeCV().fit(X, y).predict(X)))[0]
    noise -= np.outer(scores, scores @ noise) / (scores @ scores)
    model = dridge.GLMRidgeCV(bands=True).fit({"signal": X, "noise": noise}, y)
    assert np.isinf(model.alpha_).tolist() == [False, True]
    assert np.isnan(model.coef_std()).tolist() == [False] * 4 + [True] * 3


@pytest.mark.both_devices
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [(150, 20), (50, 80)])
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_folds_against_refits(family, shape, solver):
    X, y = problem(family, *shape, signal=1.5)
    w = weights(len(X))
    offset = 0.3 * np.cos(np.arange(len(X)))
    splits = list(KFold(4, shuffle=True, random_state=0).split(X))
    alphas = np.logspace(-1, 3, 5)
    errors = [truth.held_out_deviance(family, X, y, a, splits, w, offset) for a in alphas]
    model = dridge.GLMRidgeCV(alphas, family=family, cv=splits, solver=solver)
    model.fit(X, y, w, offset=offset)
    assert (model.alpha_, model.criterion_) == (alphas[np.argmin(errors)], "folds")
    assert model.best_score_ == pytest.approx(-min(errors), rel=1e-5)
    assert_is_minimum(model, family, X, y, w, offset, 1e-6 if solver == "cg" else 1e-8)


GROUPS = np.arange(200) // 7
REPEATING = [(np.arange(260) % 150, np.arange(150, 200)), (np.arange(60, 200), np.arange(90) % 60)]


@pytest.mark.parametrize(
    ("cv", "groups", "splitter"),
    [
        (4, None, StratifiedKFold(4)),
        (4, GROUPS, GroupKFold(4)),
        (TimeSeriesSplit(3), None, TimeSeriesSplit(3)),
        (REPEATING, None, None),
    ],
)
def test_the_automatic_grid_has_no_better_alpha(cv, groups, splitter):
    X, y = problem("binomial", 200, 15, signal=2)
    model = dridge.LogisticRidgeCV(cv=cv).fit(X, 3 + 2 * y, groups=groups)
    splits = cv if splitter is None else list(splitter.split(X, y, groups))
    alphas = model.alpha_ * 10 ** (np.array([0, -16, -4, -1, 1, 4, 16]) / 8)
    errors = [truth.held_out_deviance("binomial", X, y, alpha, splits) for alpha in alphas]
    assert model.best_score_ == pytest.approx(-errors[0], rel=1e-5)
    assert errors[0] <= min(errors) * (1 + 1e-4)
    assert_is_minimum(model, "binomial", X, y)


@pytest.mark.parametrize("k", [3, 12])
def test_folds_share_their_passes(k):
    X, y = problem("binomial", 5000, 30)
    model = dridge.LogisticRidgeCV(cv=k).fit(X, y)
    assert passes_over_x(model) == model.n_iter_ <= 11


def test_folds_scale_the_alphas_of_bands():
    X, y = problem("poisson", 400, 12)
    model = dridge.GLMRidgeCV(cv=3, bands=BANDS).fit(X, y)
    assert model.alpha_[0] / model.alpha_[1] == pytest.approx(np.divide(*BAM["poisson"][1]), 0.05)
    factors = np.repeat(model.alpha_, [4, 8])
    splits = list(KFold(3).split(X))
    errors = [
        truth.held_out_deviance("poisson", X, y, scale, splits, penalty_factor=factors)
        for scale in (1, 0.5, 2)
    ]
    assert model.best_score_ == pytest.approx(-min(errors), rel=1e-5)


def test_folds_pool_several_targets():
    X, Y = problem("poisson", 150, 10, t=2)
    model = dridge.GLMRidgeCV(cv=3).fit(X, Y)
    splits = list(KFold(3).split(X))
    errors = [truth.held_out_deviance("poisson", X, y, model.alpha_, splits) for y in Y.T]
    assert model.best_score_ == pytest.approx(-np.mean(errors), rel=1e-5)
    assert_close(model.coef_, [truth.fit("poisson", X, y, model.alpha_)[0] for y in Y.T], 1e-8)


@pytest.mark.parametrize("solver", ["auto", "dual"])
def test_folds_refuse_an_unpenalised_level_that_only_their_test_rows_have(solver):
    rng = np.random.default_rng(0)
    shop = np.where(np.arange(300) < 20, "new", rng.choice(["a", "b"], 300))
    X = pd.DataFrame({"x": rng.normal(size=300), "shop": pd.Categorical(shop)})
    y = rng.poisson(3 * np.exp(0.3 * X["x"]))
    model = dridge.GLMRidgeCV(penalty_factor={"shop": 0}, solver=solver)
    with pytest.raises(ValueError, match=r"every row of a level of the unpenalised factor .shop"):
        model.set_params(cv=KFold(3)).fit(X, y)

    without_that_shop = [(np.arange(20, 200), np.arange(200, 300))]
    assert model.set_params(cv=without_that_shop).fit(X, y).alpha_ > 0
