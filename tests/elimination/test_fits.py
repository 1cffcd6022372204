"""A fit that eliminates a factor gives what the dense matrix gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.optimize import minimize, minimize_scalar
from sklearn.model_selection import KFold

import dridge
from tests import internals, truth
from tests.elimination.common import ROUTES, Dense, dummies, is_eliminated, panel, small  # noqa: F401
from tests.truth import assert_close

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("small")]
# ruff: noqa: F811

X, Y = panel(t=2)
y = Y[:, 0]
W = truth.weights(len(X))
FACTORS = {
    "all penalised": {"x": 1, "z": 1, "worker": 1, "firm": 1},
    "random effects": {"x": 0, "z": 0, "worker": 1, "firm": 2.5},
    "fixed effects": {"x": 1, "z": 0, "worker": 0, "firm": 0},
    "fixed workers": {"x": 0, "z": 1, "worker": 0, "firm": 1},
    "fixed firms": {"x": 1, "z": 1, "worker": 1, "firm": 0},
}


def times(alpha, factors):
    return {name: alpha * each for name, each in factors.items()}


@pytest.mark.both_devices
@pytest.mark.parametrize("route", ["factored", "iterated"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("w", [None, W], ids=["even", "weighted"])
@pytest.mark.parametrize("name", FACTORS)
def test_all_that_a_model_gives_at_one_alpha(name, w, fit_intercept, route, small):
    small(route)
    rows = X if fit_intercept else X.assign(z=X["z"] - 50)
    model = dridge.Ridge(3.0, penalty_factor=FACTORS[name], fit_intercept=fit_intercept)
    model.fit(rows, Y, w)
    dense = Dense(rows, Y, times(3.0, FACTORS[name]), w, fit_intercept)
    assert is_eliminated(model)
    assert_close(model.coef_, dense.coef)
    assert_close(model.intercept_, dense.intercept)
    assert_close(model.df_, dense.df)
    assert_close(model.noise_variance_, dense.noise)
    assert_close(model.coef_std(), dense.std())
    assert_close(model.coef_std("sampling"), dense.std("sampling"), 1e-6)
    for count in (20, len(X)):  # a few rows are solved for, one by one
        mean, std = model.predict(rows[:count], return_std=True)
        assert_close(mean, (Y - dense.residuals)[:count])
        assert_close(std**2, np.outer(dense.row_variances, dense.noise)[:count])
    leverage = dense.w * dense.row_variances
    assert_close(model.leverage(rows, w), leverage)
    assert_close(model.loo_residuals(rows, Y, w), dense.residuals / (1 - leverage[:, None]))
    assert_close(model.score(rows, Y, w), model.score(rows.astype({"firm": int}), Y, w))


@pytest.mark.parametrize("route", ROUTES)
def test_least_squares_has_reference_levels(route, small):
    small(route)
    model = dridge.Ridge(0).fit(X, y, W)
    dense = Dense(X, y, {}, W)
    assert is_eliminated(model)
    assert_close(model.coef_, dense.coef)
    assert model.df_ == 2 + 59 + 11
    assert_close(model.noise_variance_, dense.noise)
    assert_close(
        model.with_alpha(2.0).coef_, Dense(X, y, times(2, FACTORS["all penalised"]), W).coef
    )


def test_an_alpha_for_each_target_and_standardized_numbers():
    model = dridge.Ridge([0.5, 20], standardize=True).fit(X, Y)
    for j, alpha in enumerate([0.5, 20]):
        ridge = {"worker": 1, "firm": 1, "x": np.var(X["x"]), "z": np.var(X["z"])}
        dense = Dense(X, Y[:, j], times(alpha, ridge))
        assert_close(model.coef_[j], dense.coef)
        assert_close(model.df_[j], dense.df)


@pytest.mark.parametrize("cv", ["gcv", "reml"])
@pytest.mark.parametrize("name", FACTORS)
def test_the_path_and_its_minimum(name, cv):
    def dense(alpha):
        return Dense(X, y, times(alpha, FACTORS[name]), W)

    model = dridge.RidgeCV(cv=cv, penalty_factor=FACTORS[name]).fit(X, y, W)
    assert is_eliminated(model)
    start = np.log(model.alpha_) + np.array([-1, 1])
    best = minimize_scalar(lambda log: getattr(dense(np.exp(log)), cv)(), start, tol=1e-10)
    assert model.alpha_ == pytest.approx(np.exp(best.x), rel=1e-3)
    assert -model.best_score_ == pytest.approx(best.fun, rel=1e-10)
    path = model.path_
    for i in range(15, len(path.alphas), 12):
        fit = dense(path.alphas[i])
        assert_close([model.cv_errors_[i], path.gcv[i]], [getattr(fit, cv)(), fit.gcv()])
        assert_close([path.df[i], path.rss[i]], [fit.df, fit.rss])
    assert_close(path.coef(7.0), dense(7.0).coef)
    assert_close(path.intercept(7.0), dense(7.0).intercept)
    assert path.alpha_for_df(dense(7.0).df) == pytest.approx(7.0)
    lines = dridge.plots.trace(model, ax=Figure().subplots()).lines[1:11]
    spread = np.sqrt(np.cov(X["x"], aweights=W, ddof=0))
    expected = path.coef()[:, 0] * spread
    assert any(np.allclose(line.get_ydata(), expected) for line in lines)


def test_what_needs_a_decomposition_still_gets_one():
    model = dridge.RidgeCV(alpha_per_target=True).fit(X, Y)
    matrix = dummies(X)[0]
    plain = dridge.RidgeCV(alpha_per_target=True).fit(matrix, Y)
    assert is_eliminated(model)
    assert_close(model.alpha_, plain.alpha_, 1e-6)
    assert_close(model.path_.singular_values, plain.path_.singular_values)
    assert_close(model.path_.coef(0.0), plain.path_.coef(0.0))
    assert_close(model.coef_covariance(), plain.coef_covariance(), 1e-6)
    assert_close(model.with_alpha(4.0).coef_, truth.ridge(matrix, Y, 4.0)[0])
    for other in (
        dridge.RidgeCV(cv="loo"),
        dridge.Ridge(positive=True),
        dridge.Ridge(solver="gram"),
    ):
        assert not is_eliminated(other.fit(X, y))


def test_folds_and_a_validation_summary():
    alphas = [0.3, 3.0, 30.0]
    folds = KFold(3, shuffle=True, random_state=0)
    matrix = dummies(X)[0]
    model = dridge.RidgeCV(alphas, cv=folds).fit(X, y, W)
    assert is_eliminated(model)
    splits = list(folds.split(X))
    assert_close(model.cv_errors_, [truth.cv_error(matrix, y, a, splits, W) for a in alphas])

    train = np.flatnonzero(X["worker"] != 7)[:400]  # so that the test rows have a new level
    test = np.setdiff1d(np.arange(len(X)), train)
    summary, validation = (dridge.summarize(X.iloc[rows], y[rows]) for rows in (train, test))
    model = dridge.RidgeCV(alphas).fit_summary(summary, validation=validation)
    assert_close(model.cv_errors_, [truth.cv_error(matrix, y, a, [(train, test)]) for a in alphas])


def test_a_fold_that_holds_out_a_whole_fixed_level_is_refused():
    model = dridge.RidgeCV([1.0, 2.0], cv=3, penalty_factor={"worker": 0})
    with pytest.raises(ValueError, match='a level of the unpenalised factor "worker"'):
        model.fit(X, y, groups=X["worker"].astype(int))


@pytest.mark.parametrize("cv", ["reml", "gcv"])
@pytest.mark.parametrize("w", [None, W], ids=["even", "weighted"])
def test_bands_reach_the_minimum(cv, w):
    def dense(logs):
        return Dense(X, y, dict(zip(["worker", "firm"], np.exp(logs), strict=True)), w)

    model = dridge.BandedRidgeCV(cv=cv, penalty_factor={"x": 0, "z": 0}).fit(X, y, w)
    assert is_eliminated(model)
    options = {"xatol": 1e-6, "fatol": 1e-13}
    best = minimize(
        lambda logs: getattr(dense(logs), cv)(), [0, 0], method="Nelder-Mead", options=options
    )
    assert_close(model.alpha_, np.exp(best.x), 1e-4)
    assert -model.best_score_ == pytest.approx(best.fun, rel=1e-10)
    fit = dense(np.log(model.alpha_))
    assert_close(model.coef_, fit.coef)
    assert_close(model.coef_std(), fit.std())
    assert_close(model.predict(X, return_std=True)[1] ** 2, fit.noise * fit.row_variances)


def test_a_band_that_the_fixed_effects_nearly_absorb_is_still_fitted():
    rows = X[["worker", "x"]].assign(x=X["x"] + 1e4 * (X["worker"].astype(int) % 2))
    with pytest.warns(dridge.AccuracyWarning), dridge.set_options(memory_limit="40MB"):
        model = large(dridge.BandedRidgeCV(penalty_factor={"worker": 0}), rows, y)
    assert model.coef_[model.coef_names_ == "x"] == pytest.approx(1, abs=0.2)


def test_a_result_with_no_right_digit_is_refused_where_no_dense_fit_could_mend_it():
    rows = X[["worker", "x"]].assign(x=X["x"] + 1e7 * (X["worker"].astype(int) % 2))
    with dridge.set_options(memory_limit="40MB"), pytest.raises(ValueError, match="nearly absorb"):
        large(dridge.Ridge(0), rows, y)


def large(model, rows, targets):
    """Fitted with so many more levels, each of two rows, that no dense solver fits the budget."""
    more = rows.iloc[np.zeros(6000, int)].assign(worker=1000 + np.arange(6000) // 2)
    rows = pd.concat([rows.astype({"worker": int}), more]).astype({"worker": "category"})
    return model.fit(rows.reset_index(drop=True), np.append(targets, np.zeros(6000)))


def test_rounding_that_matters_has_the_fit_made_again_densely():
    rows = X.assign(x=X["x"] + 1e4 * (X["worker"].astype(int) % 2))
    model = dridge.Ridge(0).fit(rows, y)
    assert "Solved by elimination, the result might be" in str(model.plan_)
    assert_close(model.coef_[0], Dense(X, y, {}).coef[0])


def with_a_twin(gap):
    """The fit with fixed effects, to rows in which a column differs from x by about this much."""
    twin = X["x"] + gap * np.random.default_rng(1).normal(size=len(X))
    model = dridge.RidgeCV(penalty_factor={"worker": 0, "firm": 0}).fit(X.assign(twin=twin), y)
    assert is_eliminated(model)
    return model


@pytest.mark.parametrize(
    ("limit", "words"), [("150kB", r"\d\. Use a larger alpha"), ("1GB", "nearly dependent")]
)
def test_a_path_warns_once_of_all_its_inaccurate_alphas(limit, words):
    path = with_a_twin(1e-5).path_
    for method in (path.coef, path.intercept):
        with (
            dridge.set_options(memory_limit=limit),
            pytest.warns(dridge.AccuracyWarning, match=words) as warnings,
        ):
            method()
        assert len(warnings) == 1


def test_hkb_alpha_says_when_least_squares_has_lost_digits():
    with pytest.warns(dridge.AccuracyWarning, match="alpha ≤ 0 may be off"):
        with_a_twin(1e-5).path_.hkb_alpha()
    with pytest.raises(ValueError, match="alpha = 0 may be wrong in every digit"):
        with_a_twin(1e-7).path_.hkb_alpha()


def test_a_call_warns_once_that_variances_are_sampled(small):
    small("probed")
    rows, targets = panel(workers=150, t=2)
    with pytest.warns(UserWarning, match="16 seeded probes"):
        model = dridge.RidgeCV(alpha_per_target=True).fit(rows, targets)
    assert np.ptp(model.alpha_) > 0
    for call in (
        lambda: model.coef_std("sampling"),
        lambda: model.predict(rows, return_std=True),
        lambda: model.leverage(rows),
    ):
        with pytest.warns(UserWarning, match="128 seeded draws") as warnings:
            call()
        assert len(warnings) == 1


def test_an_unseen_level_has_its_prior_variance():
    model = dridge.Ridge(2.0).fit(X[X["worker"] != 3], y[X["worker"] != 3])
    with pytest.warns(UserWarning, match="not fitted with"):
        mean, std = model.predict(X, return_std=True)
    dense = Dense(X, y, times(2.0, FACTORS["all penalised"]), 1.0 * (X["worker"] != 3).to_numpy())
    assert_close(mean, y - dense.residuals)
    assert_close(std**2, dense.noise * dense.row_variances)


def test_targets_with_their_own_gaps():
    gaps = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    model = dridge.Ridge(2.0, missing="per_target").fit(X, gaps)
    assert is_eliminated(model)
    for j in range(2):
        dense = Dense(
            X, Y[:, j], times(2.0, FACTORS["all penalised"]), np.isfinite(gaps[:, j]) * 1.0
        )
        assert_close(model.coef_[j], dense.coef)
        assert_close(model.df_[j], dense.df)
        assert_close(model.coef_std()[j], dense.std())
    assert "eliminated" in str(dridge.report(model))


def test_a_null_level_is_named_or_dropped():
    rows = X.assign(worker=X["worker"].where(X.index != 77))
    with pytest.raises(ValueError, match=r'row 77, column 1 \("worker"\)'):
        dridge.Ridge().fit(rows, y)
    model = dridge.Ridge(missing="drop").fit(rows, y)
    assert_close(model.coef_, Dense(X.drop(77), np.delete(y, 77), FACTORS["all penalised"]).coef)
    assert np.flatnonzero(np.isnan(model.predict(rows))).tolist() == [77]
    with pytest.raises(ValueError, match=r'row 77, column 1 \("worker"\)'):
        dridge.Ridge().fit(X, y).predict(rows)


def test_a_classifier():
    labels = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    coded = np.where(labels[:, None] == np.arange(3), 1.0, -1.0)
    model = dridge.RidgeClassifier(2.0).fit(X, labels)
    assert is_eliminated(model)
    assert_close(model.coef_, truth.ridge(dummies(X)[0], coded, 2.0)[0])
    streamed = dridge.RidgeClassifier(2.0)
    for some in (labels < 2, labels == 2):
        streamed.partial_fit(X[some], labels[some])
    assert_close(streamed.coef_, model.coef_)


@given(cuts=st.lists(st.integers(1, len(X) - 1), max_size=4, unique=True), by_qr=st.booleans())
def test_summaries_merge_however_the_rows_are_cut(cuts, by_qr):
    """Sorted by worker, a short run has few levels, and so a dense summary."""
    order = np.argsort(X["worker"].to_numpy(), kind="stable")
    runs = np.split(order, sorted(cuts))
    solvers = ["tsqr" if by_qr and i == 1 else "gram" for i in range(len(runs))]
    total = sum(
        dridge.summarize(X.iloc[rows], Y[rows], W[rows] + 0.1, solver=solver)
        for rows, solver in zip(runs, solvers, strict=True)
    )
    model = dridge.Ridge(1.5, penalty_factor=FACTORS["fixed firms"]).fit_summary(0.5 * total)
    assert "eliminated" in str(dridge.report(model))
    assert_close(model.coef_, Dense(X, Y, times(3.0, FACTORS["fixed firms"]), W + 0.1).coef)


def test_partial_fit_goes_on_from_a_fit_and_a_sparse_summary_serves_any_estimator():
    model = dridge.Ridge(2.0).fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert_close(model.coef_, truth.ridge(dummies(X)[0], y, 2.0)[0])
    positive = dridge.Ridge(positive=True)
    assert_close(
        positive.fit_summary(dridge.summarize(X, y)).coef_, positive.fit(dummies(X)[0], y).coef_
    )


def test_many_tasks_and_tiles_and_a_checkpoint(monkeypatch, tmp_path):
    internals.cut_tiles(monkeypatch, 37)
    internals.set_thresholds(monkeypatch, least_waiting_rows=50)
    internals.cut_tasks(monkeypatch, 5)
    X.assign(y=y, w=W).to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    t = dridge.table(tmp_path / "rows.parquet")
    inputs = t[list(X)], t["y"], t["w"]
    with dridge.set_options(checkpoint=tmp_path / "c"):
        with monkeypatch.context() as patch:
            internals.interrupt_after(patch, "save a task", 2)
            with pytest.raises(KeyboardInterrupt):
                dridge.Ridge(0).fit(*inputs)
        model = dridge.Ridge(0).fit(*inputs)
    assert_close(model.coef_, Dense(X, y, {}, W).coef)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("make", [dridge.RidgeCV, dridge.BandedRidgeCV])
def test_a_saved_model_has_everything(make, lazy, tmp_path):
    model = make().fit(X, Y)
    dridge.save(model, tmp_path / "m")
    dridge.save(dridge.summarize(X, Y), tmp_path / "s")
    again = make().fit_summary(dridge.load(tmp_path / "s"))
    for other in (dridge.load(tmp_path / "m", lazy=lazy), pickle.loads(pickle.dumps(model)), again):
        assert_close(np.asarray(other.coef_), model.coef_)
        assert_close(other.predict(X, return_std=True)[1], model.predict(X, return_std=True)[1])
        assert str(dridge.report(other)) == str(dridge.report(model))


@pytest.mark.parametrize("make", [dridge.Ridge, dridge.RidgeCV, dridge.BandedRidgeCV])
def test_a_level_with_one_row_keeps_the_sums_out_of_a_file_but_not_the_table(make, tmp_path):
    rows = X.assign(worker=X["worker"].astype(int).where(X.index > 0, 999).astype("category"))
    model = make().fit(rows, y)
    dridge.save(model, tmp_path / "m")
    loaded = dridge.load(tmp_path / "m")
    dridge.save(loaded, tmp_path / "again")
    for other in (loaded, dridge.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.coef_table(), model.coef_table())
        assert str(dridge.report(other)) == str(dridge.report(model))
        assert other.df_ == pytest.approx(model.df_)
        with pytest.raises(ValueError, match="store_basis=True"):
            other.predict(rows, return_std=True)
        assert b"SparseGram" not in pickle.dumps(other)
    if make is dridge.RidgeCV:
        assert_close(loaded.path_.gcv, model.path_.gcv)
    kept = pickle.loads(pickle.dumps(model.set_params(store_basis=True)))
    assert_close(kept.coef_std(), model.coef_std())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_grid_reaches_a_direction_that_the_levels_nearly_take(fit_intercept):
    """The best alpha is far below every column's squares, behind a higher local minimum."""
    shift = 1e4 * (X["worker"].astype(int) % 2) if fit_intercept else 1e4
    rows = X[["worker", "x"]].assign(x=X["x"] + shift)
    model = dridge.RidgeCV(cv="gcv", fit_intercept=fit_intercept).fit(rows, y)
    dense = dridge.RidgeCV(cv="gcv", fit_intercept=fit_intercept, solver="tsqr").fit(rows, y)
    assert model.best_score_ == pytest.approx(dense.best_score_)


def test_a_call_warns_once_for_all_the_patterns_of_gaps(small):
    small("probed")
    rows, targets = panel(workers=150, t=2)
    targets[0, 0] = np.nan
    targets[1, 1] = np.nan
    model = dridge.Ridge(2.0, missing="per_target").fit(rows, targets)
    for message, call in (
        ("128 seeded draws", lambda: model.predict(rows, return_std=True)),
        ("128 seeded draws", lambda: model.leverage(rows)),
        ("128 seeded draws", lambda: model.loo_residuals(rows, targets)),
        ("16 seeded probes", lambda: model.df_),
    ):
        with pytest.warns(UserWarning, match=message) as warnings:
            call()
        assert [warning.filename for warning in warnings] == [__file__]
