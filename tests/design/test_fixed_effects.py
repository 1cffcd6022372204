"""An unpenalised factor gives what the matrix without its first level gives, by every solver."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import dridge
from tests import truth
from tests.truth import assert_close

pytestmark = pytest.mark.filterwarnings("error")

FIXED = {"unit": 0, "year": 0}
GRID = np.logspace(-3, 4, 8)
FOLDS = KFold(3, shuffle=True, random_state=0)


def panel(n=240, units=6, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = rng.integers(units, size=n), rng.integers(4, size=n)
    X = pd.DataFrame({"unit": pd.Categorical(unit), "x": rng.normal(size=n) + unit / units})
    X["year"] = pd.Categorical(2000 + year)
    X["z"] = 3 * rng.normal(size=n)
    y = 0.5 * X["x"] + 0.1 * X["z"] + rng.normal(0, 2, units)[unit] + year + rng.normal(size=n)
    return X, y.to_numpy()


X, Y = panel()


def dummies(frame):
    """The matrix with every level, and the names of its columns."""
    parts = [
        pd.get_dummies(frame[[name]], prefix_sep="=") if column.dtype == "category" else column
        for name, column in frame.items()
    ]
    whole = pd.concat(parts, axis=1)
    return whole.to_numpy(float), whole.columns


def by_hand(model, frame, y, references, weights=None):
    """The same model of the matrix without `references`, and which columns it has."""
    matrix, names = dummies(frame)
    kept = ~names.isin(references)
    factors = 1.0 * ~names[kept].str.contains("=")
    other = clone(model).set_params(penalty_factor=factors)
    return other.fit(matrix[:, kept], y, weights), kept


def with_new_unit(frame):
    units = frame["unit"].astype(int).to_numpy().copy()
    units[:3] = 99
    return frame.assign(unit=pd.Categorical(units))


MODELS = [
    *(
        dridge.Ridge(alpha, solver=solver, tol=1e-13)
        for alpha in (0, 30)
        for solver in ("auto", "gram", "tsqr", "dual", "cg")
    ),
    *(
        dridge.RidgeCV(GRID, cv=cv, solver=solver, standardize=solver == "dual")
        for cv in ("reml", "loo", FOLDS)
        for solver in ("gram", "tsqr", "dual")
    ),
    dridge.RidgeCV(GRID, cv=FOLDS, solver="cg"),
    *(dridge.BandedRidgeCV(solver=s, store_basis=True) for s in ("gram", "tsqr", "dual")),
    *(dridge.BandedRidgeCV(candidates=1, cv=FOLDS, solver=s) for s in ("gram", "dual")),
]


@pytest.mark.in_turn
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: " ".join(repr(model).split())[-70:])
def test_every_solver_holds_the_first_level_that_has_rows_at_0(model, fit_intercept):
    model = clone(model).set_params(fit_intercept=fit_intercept)
    if getattr(model, "alpha", 1):
        model.set_params(penalty_factor=FIXED)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X)) * (X["year"] != 2000).to_numpy()
    references = ["year=2000", "year=2001", *(["unit=0"] if fit_intercept else [])]
    expected, kept = by_hand(model, X, Y, references, weights)
    model.fit(X, Y, weights)
    assert not model.coef_[~kept].any()
    assert_close(model.coef_[kept], expected.coef_, 1e-6)
    assert_close(model.intercept_, expected.intercept_, 1e-6)
    assert model.solver_ == expected.solver_
    if model.solver != "cg" and not getattr(model, "candidates", None):
        errors = model.coef_std()
        assert_close(errors[kept], expected.coef_std(), 1e-6)
        assert errors[list(model.coef_names_).index("year=2001")] == 0
        new = X[weights > 0]
        std = expected.predict(dummies(new)[0][:, kept], return_std=True)[1]
        assert_close(model.predict(new, return_std=True)[1], std, 1e-6)
    with pytest.warns(UserWarning, match='"year".* no rows of its levels "2000"'):
        assert list(np.isnan(model.predict(X))) == list(weights == 0)
    assert model.score(X, Y, weights) == pytest.approx(
        expected.score(dummies(X)[0][:, kept], Y, weights)
    )


def test_least_squares_has_the_textbook_estimates_and_errors():
    matrix, names = dummies(X)
    kept = ~names.isin(["unit=0", "year=2000"])
    design = np.c_[np.ones(len(X)), matrix[:, kept]]
    coef, rss, _, _ = np.linalg.lstsq(design, Y)
    covariance = rss[0] / (len(X) - design.shape[1]) * np.linalg.inv(design.T @ design)
    model = dridge.Ridge(0).fit(X, Y)
    assert_close(np.r_[model.intercept_, model.coef_[kept]], coef)
    assert_close(model.coef_covariance()[np.ix_(kept, kept)], covariance[1:, 1:])
    assert not model.coef_covariance()[~kept].any()
    report = str(dridge.report(model))
    assert '"unit=0", "year=2000"' in " ".join(report.split())
    assert "∞" not in report.split("Coefficients")[1]
    assert "have rank" not in report


def test_a_penalised_factor_keeps_every_level():
    model = dridge.Ridge(2.0, penalty_factor={"unit": 0}).fit(X, Y)
    coef = pd.Series(model.coef_, model.coef_names_)
    assert list(coef.index[coef == 0]) == ["unit=0"]
    assert coef.filter(like="year").sum() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual", "cg"])
@pytest.mark.parametrize("alpha", [0, 3])
def test_nested_factors_give_no_false_alarm(solver, alpha):
    frame, y = panel(900, units=60)
    frame["sector"] = pd.Categorical(frame["unit"].astype(int) // 7)
    model = dridge.Ridge(alpha, penalty_factor={**FIXED, "sector": 0}, solver=solver).fit(frame, y)
    expected = dridge.Ridge(alpha, penalty_factor=FIXED).fit(frame.drop(columns="sector"), y)
    assert_close(model.predict(frame), expected.predict(frame.drop(columns="sector")), 1e-7)
    # At alpha 0 the products of 900 rows of two columns are singular, whatever the factors are.
    assert ("solved again" in str(model.plan_)) == (solver == "dual" and alpha == 0)


@pytest.mark.parametrize("n_snps", [100, 1010])
def test_a_fixed_effect_beside_genotypes_is_solved_once(n_snps):
    rng = np.random.default_rng(2)
    snps = rng.binomial(2, 0.3, (1000, n_snps))
    blocks = {"cov": pd.DataFrame({"sex": pd.Categorical(rng.integers(0, 2, 1000))}), "snps": snps}
    y = snps @ rng.normal(size=n_snps) / np.sqrt(n_snps) + rng.normal(size=1000)
    model = dridge.RidgeCV(cv="reml", standardize=True, penalty_factor={"cov": 0}).fit(blocks, y)
    assert "solved again" not in str(model.plan_)
    assert np.isfinite(model.coef_std()).all()


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_each_target_has_the_levels_of_its_own_rows(solver):
    targets = np.c_[Y, np.where(X["unit"] == 0, np.nan, -Y)]
    settings = {"penalty_factor": FIXED, "solver": solver}
    model = dridge.Ridge(missing="per_target", **settings).fit(X, targets)
    own = (X["unit"] != 0).to_numpy()
    alone = dridge.Ridge(**settings).fit(X[own], -Y[own])
    assert_close(model.coef_[1], np.r_[0, alone.coef_])
    with pytest.warns(UserWarning, match="some targets"):
        predicted, std = model.predict(X, return_std=True)
    assert (np.isnan(predicted) == np.isnan(targets)).all()
    assert (np.isnan(std) == np.isnan(targets)).all()
    assert model.score_targets(X, targets)[1] == pytest.approx(alone.score(X[own], -Y[own]))
    with pytest.raises(ValueError, match=f"{(~own).sum()} of the rows have no prediction"):
        model.score(X, np.c_[Y, Y])


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_tiles_of_targets(solver, tmp_path):
    targets = Y[:, None] + np.random.default_rng(0).normal(size=(len(X), 3000))
    model = dridge.RidgeCV(GRID, penalty_factor=FIXED, solver=solver)
    expected, kept = by_hand(model, X, targets, ["unit=0", "year=2000"])
    with dridge.set_options(memory_limit="12MB" if solver == "gram" else "25MB"):
        model.fit(X, targets, out=tmp_path / "model.zarr")
    assert "tile" in str(model.plan_)
    assert_close(np.asarray(model.coef_)[:, kept], expected.coef_, 1e-8)
    with pytest.warns(UserWarning, match="NaN"):
        predicted = np.asarray(model.predict(with_new_unit(X)))
    assert np.isnan(predicted[:3]).all()
    assert np.isfinite(predicted[3:]).all()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 5])
def test_later_rows_may_bring_a_level_that_becomes_the_reference(alpha, fit_intercept):
    model = dridge.Ridge(alpha, penalty_factor=FIXED, fit_intercept=fit_intercept)
    expected = clone(model).fit(X, Y).coef_
    late = ((X["unit"] == 0) | (X["year"] == 2000)).to_numpy()
    first, second = (X[~late], Y[~late]), (X[late], Y[late])
    assert_close(clone(model).fit(*first).partial_fit(*second).coef_, expected)
    summary = dridge.summarize(*first) + dridge.summarize(*second)
    assert_close(clone(model).fit_summary(summary).coef_, expected)
    if fit_intercept:
        dual = clone(model).set_params(solver="dual", store_basis=True).fit(*first)
        assert_close(dual.set_params(solver="auto").partial_fit(*second).coef_, expected, 1e-8)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
@pytest.mark.parametrize("alphas", [(0, 4), (4, 0)])
def test_with_alpha_to_and_from_least_squares(alphas, solver):
    model = dridge.Ridge(alphas[0], penalty_factor={"year": 3}, solver=solver, store_basis=True)
    moved = model.fit(X, Y).with_alpha(alphas[1])
    assert_close(moved.coef_, clone(model).set_params(alpha=alphas[1]).fit(X, Y).coef_, 1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_reference_does_not_bind_positive_coefficients(fit_intercept):
    model = dridge.Ridge(penalty_factor=FIXED, positive=True, fit_intercept=fit_intercept)
    expected, _ = by_hand(model, X, 20 - Y, [])
    assert_close(model.fit(X, 20 - Y).predict(X), expected.predict(dummies(X)[0]), 1e-8)


def test_a_penalty_matrix_may_spare_a_factor():
    _matrix, names = dummies(X)
    factors = 1.0 * ~names.str.contains("unit")
    model = dridge.Ridge(penalty_matrix=np.diag(factors)).fit(X, Y)
    expected = dridge.Ridge(penalty_factor=factors).fit(X, Y)
    assert_close(model.coef_, expected.coef_)
    assert_close(model.coef_std(), expected.coef_std())


def test_padded_lags_have_rows_with_no_level_and_so_no_reference():
    model = dridge.Ridge(0).fit(dridge.lagged(X[["year"]], [1], fill=0), Y)
    matrix = np.vstack([np.zeros(4), dummies(X[["year"]])[0][:-1]])
    assert_close(model.coef_, truth.ridge(matrix, Y, 0.0)[0])


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("missing", ["raise", "drop", "mean"])
@pytest.mark.parametrize("lazy", [False, True])
def test_an_unseen_level_has_no_prediction(lazy, missing, tmp_path):
    model = dridge.Ridge(0, missing=missing).fit(X, Y)
    dridge.save(model, tmp_path / "model.zarr")
    model, new = dridge.load(tmp_path / "model.zarr"), with_new_unit(X)
    given = dd.from_pandas(new, npartitions=2) if lazy else new
    with pytest.warns(UserWarning, match='"unit".* levels "99". Their rows are predicted as NaN'):
        results = [model.predict(given), *model.predict(given, return_std=True)]
    for found, known in zip(
        results, [model.predict(X), *model.predict(X, return_std=True)], strict=True
    ):
        assert np.isnan(np.asarray(found)[:3]).all()
        assert_close(np.asarray(found)[3:], known[3:])
    with pytest.raises(ValueError, match="3 of the rows have no prediction"):
        model.score(given, Y)
    assert model.score(new[3:], Y[3:]) == pytest.approx(model.score(X[3:], Y[3:]))
    with pytest.warns(UserWarning, match="add 0"):
        assert np.isfinite(model.with_alpha(1).predict(new)).all()


def test_on_a_cluster(client):
    model = dridge.RidgeCV(GRID, penalty_factor=FIXED).fit(dd.from_pandas(X, npartitions=3), Y)
    new = dd.from_pandas(with_new_unit(X), npartitions=3)
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(np.asarray(model.predict(new))).sum() == 3
    with pytest.raises(ValueError, match="3 of the rows"):
        model.score(new, Y)


def test_an_unseen_level_has_no_class_no_share_and_no_validation():
    new = with_new_unit(X)
    classifier = dridge.RidgeClassifier(penalty_factor=FIXED).fit(X, Y.mean() < Y)
    for call in (lambda: classifier.predict(new), lambda: classifier.score(new, Y > 0)):
        with pytest.raises(ValueError, match="3 of the rows have no prediction"):
            call()
    banded = dridge.BandedRidgeCV(penalty_factor=FIXED).fit(X, Y)
    with pytest.warns(UserWarning, match="NaN"):
        values = [classifier.decision_function(new), banded.predict_bands(new)["unpenalised"]]
    assert [list(np.flatnonzero(np.isnan(each))) for each in values] == [[0, 1, 2]] * 2
    training = dridge.summarize(X, Y)
    for model in (dridge.RidgeCV(penalty_factor=FIXED), banded):
        with pytest.raises(ValueError, match='validation has the level "unit=99"'):
            model.fit_summary(training, validation=dridge.summarize(new, Y))
        model.fit_summary(training, validation=dridge.summarize(new[3:], Y[3:]))


ABSORBING = [
    *(dridge.Ridge(0, solver=solver) for solver in ("auto", "tsqr", "dual", "cg")),
    *(dridge.Ridge(1, solver=s, penalty_factor=FIXED) for s in ("auto", "tsqr", "dual", "cg")),
    *(dridge.RidgeCV(solver=s, penalty_factor=FIXED) for s in ("auto", "dual", "cg")),
    *(dridge.BandedRidgeCV(solver=s, penalty_factor=FIXED) for s in ("auto", "dual")),
    *(
        dridge.Ridge(1, solver=solver, penalty_factor={**FIXED, "educ": 0, "age": 0})
        for solver in ("auto", "dual", "cg")
    ),
    dridge.Ridge(1, penalty_factor=FIXED, fit_intercept=False),
]


@pytest.mark.parametrize("model", ABSORBING, ids=lambda model: " ".join(repr(model).split())[-70:])
def test_absorbed_regressors_are_flagged(model):
    frame, y = panel(900, units=60)
    rng, unit = np.random.default_rng(3), frame["unit"].astype(int)
    frame["educ"] = rng.uniform(8, 18, 60)[unit]
    frame["age"] = frame["year"].astype(int) - rng.integers(1940, 1980, 60)[unit]
    frame["slow"] = frame["educ"] + 0.01 * rng.normal(size=900)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = clone(model).fit(frame, y)
    assert [str(each.message)[:50] for each in caught] == [
        'The unpenalised factors absorb "educ", "age", as t'
    ]
    assert 'absorb "educ", "age", as' in " ".join(str(dridge.report(model)).split())


def test_the_remedies_for_an_absorbed_regressor_work():
    frame = X.assign(educ=X["unit"].astype(float) ** 2)
    with pytest.warns(UserWarning, match="absorb"):
        flagged = dridge.Ridge(0).fit(frame, Y)
    assert np.isinf(flagged.coef_std()[-1])
    assert_close(flagged.coef_, np.r_[dridge.Ridge(0).fit(X, Y).coef_, 0])
    assert dridge.Ridge(1).fit(frame, Y).coef_[-1] != 0


@pytest.mark.parametrize("units", [6, 200])
def test_the_report_lists_numeric_columns_before_levels(units):
    frame, y = panel(1500, units)
    table = str(dridge.report(dridge.Ridge(0).fit(frame, y))).split("(intercept)")[1]
    names = [line.split()[0] for line in table.splitlines()[1:4]]
    assert set(names[:2]) == {"x", "z"}
    assert "=" in names[2]
