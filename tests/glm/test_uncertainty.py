"""A GLM's standard errors, its table of coefficients and its report."""

import numpy as np
import pandas as pd
import pytest

import dridge
from tests.glm import truth
from tests.glm.truth import FAMILIES, problem
from tests.truth import assert_close, weights

#: They are those of the last step's weights, which are of the coefficients before that step.
NEAR = 1e-5


def statsmodels_fit(family, X, y, offset=None, **options):
    sm = pytest.importorskip("statsmodels.api")
    families = sm.families
    theirs = {
        "binomial": families.Binomial(),
        "poisson": families.Poisson(),
        "gamma": families.Gamma(families.links.Log()),
    }
    return sm.GLM(y, sm.add_constant(X), theirs[family], offset=offset).fit(tol=1e-13, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_unpenalised_against_statsmodels(family):
    X, y = problem(family)
    offset = np.sin(np.arange(len(X)))
    theirs = statsmodels_fit(family, X, y, offset, use_t=family == "gamma")
    model = dridge.GLMRidge(0, family=family).fit(X, y, offset=offset)
    assert_close(model.coef_std(), theirs.bse[1:], NEAR)
    assert_close(model.coef_covariance(), theirs.cov_params()[1:, 1:], NEAR)
    table = model.coef_table()
    assert_close(table["p"], theirs.pvalues[1:], NEAR)
    assert_close(table[["low", "high"]], theirs.conf_int()[1:], NEAR)
    assert model.df_ == pytest.approx(X.shape[1])

    means, stds = model.predict(X, offset=offset, return_std=True)
    Z = theirs.model.exog
    assert_close(means, theirs.fittedvalues, 1e-6)
    assert_close(stds, np.sqrt(np.einsum("ij,jk,ik->i", Z, theirs.cov_params(), Z)), NEAR)
    text = str(dridge.report(model))
    for figure in (theirs.deviance, theirs.bse[0], theirs.bse[1]):
        assert f"{figure:.4g}" in text
    assert ("dispersion" in text, "R²" in text, "noise" in text) == (
        family == "gamma",
        False,
        False,
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_robust_and_clustered_against_statsmodels(family):
    X, y = problem(family)
    n, p = X.shape
    offset = np.sin(np.arange(n))
    model = dridge.GLMRidge(0, family=family).fit(X, y, offset=offset)
    hc0 = statsmodels_fit(family, X, y, offset, cov_type="HC0").bse[1:]
    found = model.coef_table(X, y, offset=offset, robust=True)["std"]
    assert_close(found, hc0 * np.sqrt(n / (n - p - 1)), NEAR)
    groups = np.arange(n) % 23
    theirs = statsmodels_fit(family, X, y, offset, cov_type="cluster", cov_kwds={"groups": groups})
    assert_close(model.coef_table(X, y, offset=offset, cluster=groups)["std"], theirs.bse[1:], NEAR)
    with pytest.raises(ValueError, match="other residuals"):
        model.coef_table(X, y, robust=True)


@pytest.mark.parametrize("shape", [(200, 4), (30, 50)])
@pytest.mark.parametrize("model", [dridge.LogisticRidge(3.0), dridge.LogisticRidgeCV([3.0], cv=3)])
def test_penalised_against_the_hessian(shape, model):
    X, y = problem("binomial", *shape)
    labels = np.where(y == 1, "yes", "no")
    w = weights(len(X))
    model.set_params(class_weight={"yes": 2}).fit(X, labels, w)
    eta, stds = model.decision_function(X, return_std=True)
    first, second = (each * w * (1 + y) for each in truth.derivatives("binomial", y, eta))
    Z = np.column_stack([X, np.ones(len(X))])
    information = Z.T * second @ Z
    inverse = np.linalg.inv(information + np.diag([3.0] * X.shape[1] + [0]))
    assert_close(model.coef_std() ** 2, np.diag(inverse)[:-1], NEAR)
    assert_close(
        model.coef_std("sampling") ** 2, np.diag(inverse @ information @ inverse)[:-1], NEAR
    )
    assert_close(stds**2, np.einsum("ij,jk,ik->i", Z, inverse, Z), NEAR)
    df = np.trace(inverse @ information)
    assert model.df_ == pytest.approx(df - 1, NEAR)

    n = np.count_nonzero(w)
    squares = (((Z * first[:, None]) @ inverse) ** 2).sum(axis=0)[:-1]
    found = model.coef_table(X, labels, w, robust=True)["std"]
    assert_close(found**2, squares * n / (n - df), NEAR)


@pytest.mark.parametrize(
    "options",
    [{}, {"cv": 3}, {"bands": True}, {"solver": "cg"}, {"solver": "dual"}, {"standardize": True}],
)
@pytest.mark.parametrize("t", [None, 2])
def test_the_report(options, t):
    X, y = problem("binomial", t=None if "solver" in options else t, signal=2)
    frame = pd.DataFrame(X).add_prefix("x").assign(g=pd.Categorical(np.arange(len(X)) % 3))
    model = dridge.LogisticRidgeCV(**options).fit(frame, y)
    deviance = truth.deviances("binomial", y, model.decision_function(frame)).sum(axis=0)
    null = truth.deviances("binomial", y, np.log(y.mean(0) / (1 - y.mean(0)))).sum(axis=0)
    report = dridge.report(model)
    for text in (str(report), report._repr_html_()):
        assert "binomial" in text
        assert "logit" in text
        assert "±1" not in text
        for figure in (deviance, 1 - deviance / null, model.alpha_):
            assert f"{np.ravel(figure)[0]:.4g}" in text
        assert ("k-fold deviance" in text) == ("cv" in options)


def test_no_path_is_drawn():
    from dridge import plots

    model = dridge.GLMRidgeCV().fit(*problem("poisson"))
    for draw in (plots.trace, plots.cv_curve, plots.lcurve, plots.filter_factors, plots.bands):
        with pytest.raises(ValueError, match="solved at only one"):
            draw(model)
