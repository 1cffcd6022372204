"""Rows with unknown lags are left out of fits and scores, and predicted at the training means."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, TimeSeriesSplit

import dridge
from tests import truth
from tests.design.test_lags import HOLDERS, by_hand
from tests.internals import cut_tiles
from tests.saved import samples
from tests.stores import counted, write
from tests.truth import assert_close

N = 60
X, y = truth.regression(N, 3)
LAGS, RUNS, GRID = [0, 2, -1], np.arange(N) // 20, [0.3, 3, 30]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, N)
VIEW = dridge.lagged(X, LAGS, groups=RUNS)


def with_gaps(X, lags, groups=None):
    """The lagged matrix, with NaN where a lag is unknown."""
    return by_hand(X, lags, groups, np.nan)


def complete(matrix):
    return ~np.isnan(matrix).any(axis=1)


def at_means(matrix, weights=None):
    kept = complete(matrix)
    means = np.average(matrix[kept], axis=0, weights=None if weights is None else weights[kept])
    return np.where(np.isnan(matrix), means, matrix)


MATRIX = with_gaps(X, LAGS, RUNS)
KEPT = complete(MATRIX)


def check_ridge(view, matrix, target=y, **settings):
    """Against least squares on the complete rows of the `matrix`."""
    kept = complete(matrix)
    coef, intercept = truth.ridge(matrix[kept], target[kept], 1.0)
    model = dridge.Ridge(**settings).fit(view, target)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-7)
    assert model.n_samples_ == kept.sum()
    assert_close(model.predict(view), at_means(matrix) @ coef + intercept, 1e-7)
    return model


def test_a_series_far_from_zero_gives_its_true_coefficients():
    rng = np.random.default_rng(0)
    kelvin = 288 + rng.normal(size=1001)
    target = 2 * kelvin[:-1] + 0.3 * rng.normal(size=1000)
    view = dridge.lagged(kelvin[1:], [0, 1, 2])
    model = dridge.RidgeCV().fit(view, target)
    np.testing.assert_allclose(model.coef_, [0, 2, 0], atol=0.05)
    assert (model.n_samples_, model.n_dropped_) == (998, 0)
    assert model.predict(view)[0] == pytest.approx(576, abs=0.5)
    assert "unknown lags" in str(dridge.report(model))


MODELS = {
    "gram": dridge.Ridge(solver="gram"),
    "tsqr": dridge.Ridge(solver="tsqr", standardize=True),
    "dual": dridge.Ridge(solver="dual"),
    "dual, no intercept": dridge.Ridge(solver="dual", fit_intercept=False, store_basis=False),
    "cg": dridge.Ridge(solver="cg", fit_intercept=False),
    "positive": dridge.Ridge(positive=True),
    "gcv": dridge.RidgeCV(GRID, cv="gcv", store_basis=False),
    "reml": dridge.RidgeCV(GRID, cv="reml", solver="dual"),
    "loo": dridge.RidgeCV(GRID, cv="loo"),
    "dual loo": dridge.RidgeCV(GRID, cv="loo", solver="dual"),
    "cg path": dridge.RidgeCV(GRID, cv="gcv", solver="cg"),
    "classifier": dridge.RidgeClassifierCV(GRID, class_weight="balanced"),
    "pcr": dridge.PCR(3),
    "dual pcr": dridge.PCR(3, solver="dual"),
    "bands": dridge.BandedRidgeCV(np.arange(9) // 3),
    "dual bands": dridge.BandedRidgeCV(np.arange(9) // 3, solver="dual"),
    "kernel": dridge.KernelRidgeCV(GRID, kernel="rbf"),
    "kernel cg": dridge.KernelRidge(kernel="rbf", solver="cg"),
    "nystrom": dridge.KernelRidge(kernel="rbf", solver="nystrom", n_components=N, random_state=0),
}


def check_model(name, view, weights=None):
    """Against the same estimator on the complete rows of the matrix."""
    target, own = y, None if weights is None else weights[KEPT]
    counted_as = weights
    if name == "classifier":
        target = y > np.quantile(y, 0.4)
        counted_as = 1 / np.bincount(target[KEPT])[target * 1] * (1 if weights is None else weights)
    model = clone(MODELS[name]).fit(view, target, weights)
    expected = clone(MODELS[name]).fit(MATRIX[KEPT], target[KEPT], own)
    assert model.n_samples_ == KEPT.sum()
    if hasattr(expected, "cv_errors_") and name != "cg path":  # whose errors are random estimates
        assert_close(model.cv_errors_, expected.cv_errors_, 1e-7)
    method = "decision_function" if name == "classifier" else "predict"
    predicted = getattr(expected, method)(at_means(MATRIX, counted_as))
    assert_close(getattr(model, method)(view), predicted, 1e-6)
    score = expected.score(MATRIX[KEPT], target[KEPT], own)
    assert model.score(view, target, weights) == pytest.approx(score, abs=1e-6)
    return model


@pytest.mark.each_once
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_also_when_loaded(name, weights, tmp_path):
    model = check_model(name, VIEW, weights)
    dridge.save(model, tmp_path / "model")
    for other in (dridge.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_close(other.predict(VIEW) * 1.0, model.predict(VIEW) * 1.0)


@pytest.mark.parametrize("name", ["gram", "dual", "cg", "nystrom"])
def test_on_workers(client, name, tmp_path):
    check_model(name, VIEW, WEIGHTS)
    stored = write(tmp_path / "X", X, (7, 2))
    check_model(name, dridge.lagged(stored, LAGS, groups=da.from_array(RUNS, 11)))


@pytest.mark.cuda
@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
def test_on_the_gpu(cupy, solver):
    view = dridge.lagged(cupy.asarray(X), LAGS, groups=cupy.asarray(RUNS))
    model = dridge.Ridge(solver=solver).fit(view, cupy.asarray(y), cupy.asarray(WEIGHTS))
    coef, intercept = truth.ridge(MATRIX[KEPT], y[KEPT], 1.0, WEIGHTS[KEPT])
    assert_close(model.predict(view).get(), at_means(MATRIX, WEIGHTS) @ coef + intercept, 1e-7)
    if solver == "gram":
        assert (np.isnan(model.predict(view, return_std=True)[1].get()) == ~KEPT).all()


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("name", ["gram", "dual", "loo", "classifier", "nystrom"])
def test_in_small_tiles_on_either_device(name, monkeypatch):
    cut_tiles(monkeypatch, 2)
    check_model(name, VIEW)


@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
@pytest.mark.parametrize("cv", [4, KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(3)])
def test_folds_neither_train_nor_test_on_them(cv, solver):
    splits = list((KFold(cv) if cv == 4 else cv).split(X))
    model = dridge.RidgeCV(GRID, cv=cv, solver=solver).fit(VIEW, y)
    padded = np.nan_to_num(MATRIX)
    expected = [truth.cv_error(padded, y, alpha, splits, KEPT * 1.0) for alpha in GRID]
    assert_close(model.cv_errors_, expected, 1e-6)


def test_a_scorer_is_given_no_weights_that_the_user_did_not_give(recwarn):
    def scorer(model, X, y):
        return r2_score(y, model.predict(X))

    model = dridge.RidgeCV(GRID, cv="loo", scoring=scorer).fit(VIEW, y)
    expected = clone(model).fit(MATRIX[KEPT], y[KEPT])
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert not recwarn


@pytest.mark.filterwarnings("ignore:lagged left only")
@given(
    st.sampled_from(HOLDERS),
    st.lists(st.integers(-3, 4), min_size=1, max_size=3),
    st.lists(st.integers(-2, 2), min_size=1, max_size=2),
    st.sampled_from([slice(None), slice(3, 57, 2), slice(None, None, -1), np.arange(N) % 5 > 0]),
    st.sampled_from([(None, None), (0, None), (None, 0)]),
    st.sampled_from(["gram", "dual"]),
    st.integers(1, 40),
)
def test_lags_of_selections_of_lags(hold, inner, outer, rows, fills, solver, tile):
    first, second = (np.nan if fill is None else 0.0 for fill in fills)
    columns, groups = [2, 3 * len(inner) - 2], np.arange(N)[rows] // 45
    view = dridge.lagged(hold(X), inner, groups=RUNS, fill=fills[0])
    view = dridge.select(view, rows=rows, columns=columns)
    view = dridge.lagged(view, outer, groups=groups, fill=fills[1])
    matrix = by_hand(by_hand(X, inner, RUNS, first)[rows][:, columns], outer, groups, second)
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        check_ridge(view, matrix, y[rows], solver=solver)


def test_blocks_with_different_lags_and_a_selection_of_them():
    blocks = {"now": X[:, :1], "past": dridge.lagged(X, [3]), "next": dridge.lagged(y, -2)}
    matrix = np.hstack([X[:, :1], with_gaps(X, [3]), with_gaps(y[:, None], [-2])])
    check_ridge(blocks, matrix)
    rows = np.random.default_rng(0).permutation(N)
    check_ridge(dridge.select(blocks, rows=rows), matrix[rows], y[rows])


def test_a_lag_that_is_not_selected_leaves_no_row_out():
    assert check_ridge(dridge.select(VIEW, columns=[0, 2]), X[:, [0, 2]]).n_samples_ == N


@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
@pytest.mark.parametrize("n_levels", [3, 14])
def test_an_unknown_category_is_at_the_shares_of_its_levels(solver, n_levels):
    levels = np.random.default_rng(0).permutation(N) % n_levels
    frame = pd.DataFrame({"x": X[:, 0], "event": pd.Categorical(levels), "z": X[:, 1]})
    indicators = np.c_[X[:, 0], np.eye(n_levels)[levels], X[:, 1]]
    view, matrix = dridge.lagged(frame, LAGS, groups=RUNS), with_gaps(indicators, LAGS, RUNS)
    check_ridge(view, matrix, solver=solver)
    check_ridge(dridge.select(view, rows=slice(1, None)), matrix[1:], y[1:], solver=solver)


def test_a_wide_sparse_input():
    wide = scipy.sparse.random_array((N, 200), density=0.01, rng=np.random.default_rng(0))
    check_ridge(dridge.lagged(wide, LAGS, groups=RUNS), with_gaps(wide.toarray(), LAGS, RUNS))


def test_a_store_that_is_predicted_from_in_panels_of_columns(tmp_path):
    wide, target = truth.regression(600, 4000)
    view = dridge.lagged(da.from_array(wide, (600, 50)), [0, 1])
    matrix = np.c_[wide, np.r_[np.full((1, 4000), np.nan), wide[:-1]]]
    model = dridge.Ridge().fit(view, target)
    expected = at_means(matrix) @ model.coef_ + model.intercept_
    with dridge.set_options(memory_limit="24MB"):
        assert_close(model.predict(view), expected)
        assert model.score(view, target) == pytest.approx(r2_score(target[1:], expected[1:]))


def test_targets_that_look_ahead():
    ahead, matrix = dridge.lagged(y, [-1, -2]), with_gaps(y[:, None], [-1, -2])
    model = dridge.Ridge().fit(X, ahead)
    expected = dridge.Ridge().fit(X[:-2], matrix[:-2])
    assert_close(model.coef_, expected.coef_)
    assert model.score(X, ahead) == pytest.approx(expected.score(X[:-2], matrix[:-2]))
    assert np.isnan(model.loo_residuals(X, ahead)[-2:]).all()


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_many_targets_written_to_a_file(solver, tmp_path):
    Y = np.tile(np.c_[y, y[::-1], y**2], 171)  # enough to be taken in tiles
    model = dridge.RidgeCV(GRID, cv="loo", alpha_per_target=True, solver=solver)
    expected = clone(model).fit(MATRIX[KEPT], Y[KEPT]).predict(at_means(MATRIX))
    assert_close(model.fit(VIEW, Y, out=tmp_path / "model").predict(VIEW), expected, 1e-8)
    assert "follow in tiles" in repr(model.plan_)


@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
def test_a_nan_in_a_row_that_is_left_out_is_refused_where_it_is_a_lag(solver):
    gaps = X.copy()
    gaps[0, 1] = np.nan
    view, model = dridge.lagged(gaps, [0, 2]), dridge.Ridge(solver=solver)
    with pytest.raises(ValueError, match=r"NaN at row 2, column 4 \(lag=2"):
        model.fit(view, y)
    model.fit(dridge.lagged(X, [0, 2]), y)
    with pytest.raises(ValueError, match=r"NaN at row 2, column 4 \(lag=2"):
        model.score(view, y)
    with pytest.raises(ValueError, match=r"NaN at row 0, column 1 \(lag=0"):
        model.predict(view)


@pytest.mark.parametrize("solver", ["gram", "dual"])
@pytest.mark.parametrize("missing", ["drop", "per_target", "mean"])
def test_real_gaps_are_dealt_with_as_in_the_matrix(missing, solver):
    gaps, Y = X.copy(), np.c_[y, y**2]
    gaps[[0, 30], 1] = Y[[5, 6], 1] = np.nan
    view, matrix = dridge.lagged(gaps, LAGS, groups=RUNS), with_gaps(gaps, LAGS, RUNS)
    model = dridge.Ridge(solver=solver, missing=missing).fit(view, Y)
    expected = clone(model).fit(matrix[KEPT], Y[KEPT])
    assert_close(model.coef_, expected.coef_, 1e-8)
    assert model.n_dropped_ == expected.n_dropped_
    assert model.score(view, Y) == pytest.approx(expected.score(matrix[KEPT], Y[KEPT]))
    fitted = matrix[KEPT & (missing == "mean" or complete(matrix))]
    if missing == "drop":
        fitted = matrix[complete(matrix) & complete(Y)]
    rows = np.where(np.isnan(MATRIX), np.nanmean(fitted, axis=0), matrix)
    np.testing.assert_allclose(model.predict(view), expected.predict(rows), rtol=1e-8)


def test_a_bad_weight_is_refused_in_a_row_that_is_left_out():
    with pytest.raises(ValueError, match="negative at row 0"):
        dridge.Ridge().fit(VIEW, y, np.r_[-1, np.ones(N - 1)])


@pytest.mark.parametrize("hold", [np.asarray, lambda a: da.from_array(a, 7)])
@pytest.mark.parametrize("name", ["gram", "bands", "kernel", "nystrom"])
def test_a_row_predicted_at_the_means_has_no_std(name, hold):
    view, Y = dridge.lagged(hold(X), LAGS, groups=RUNS), np.c_[y, y**2]
    model = clone(MODELS[name]).fit(view, Y)
    mean, std = map(np.asarray, model.predict(view, return_std=True))
    assert_close(mean, model.predict(view))
    assert np.isnan(std[~KEPT]).all()
    assert_close(std[KEPT], model.predict(MATRIX[KEPT], return_std=True)[1], 1e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_leverage_and_loo_residuals_are_those_of_the_fitted_rows(weights):
    model, own = dridge.Ridge().fit(VIEW, y, weights), None if weights is None else weights[KEPT]
    hat = truth.hat_matrix(MATRIX[KEPT], 1.0, own)
    leverage, residuals = model.leverage(VIEW, weights), model.loo_residuals(VIEW, y, weights)
    assert_close(leverage[KEPT], np.diag(hat))
    assert_close(residuals[KEPT], (y[KEPT] - hat @ y[KEPT]) / (1 - np.diag(hat)))
    assert (leverage[~KEPT] == 0).all()
    assert np.isnan(residuals[~KEPT]).all()


def test_the_bands_shares_are_at_the_means_too():
    model = clone(MODELS["bands"]).fit(VIEW, y)
    for band, share in model.predict_bands(VIEW).items():
        own = slice(3 * band, 3 * band + 3)
        np.testing.assert_allclose(share, at_means(MATRIX)[:, own] @ model.coef_[own], atol=1e-10)


def test_summaries_batches_and_another_alpha():
    coef, intercept = truth.ridge(MATRIX[KEPT], y[KEPT], 1.0)
    streamed = dridge.Ridge()
    for run in range(3):
        streamed.partial_fit(dridge.lagged(X[run == RUNS], LAGS), y[run == RUNS])
    summarised = dridge.Ridge().fit_summary(dridge.summarize(VIEW, y))
    moved = dridge.RidgeCV(GRID).fit(VIEW, y).with_alpha(1.0)
    for model in (streamed, summarised, moved):
        assert model.n_samples_ == KEPT.sum()
        assert_close(model.predict(VIEW), at_means(MATRIX) @ coef + intercept)


@pytest.mark.parametrize("solver", ["gram", "dual", "cg"])
def test_no_rows_left_says_why(solver):
    model, short = dridge.Ridge(solver=solver), dridge.lagged(X, [2], groups=np.arange(N) // 2)
    for call in (model.fit, model.partial_fit, dridge.summarize):
        with pytest.raises(ValueError, match=r"left no rows: each of the 60 lacks a lag.*fill=0"):
            call(short, y)
    with pytest.raises(ValueError, match="unknown lag or a weight of zero"):
        model.fit(VIEW, y, ~KEPT * 1.0)
    model.fit(dridge.lagged(X, [2]), y)
    with pytest.raises(ValueError, match="left no rows"):
        model.score(short, y)
    assert_close(model.predict(short), np.full(N, y[2:].mean()), 1e-8)


def test_few_rows_left_is_a_warning():
    with pytest.warns(UserWarning, match="left only 4 of the 60 rows"):
        dridge.Ridge().fit(dridge.lagged(X, [1], groups=np.arange(N).clip(4)), y)


@pytest.mark.parametrize(
    "store",
    [
        np.tile(np.arange(5), 12),
        np.tile([*"abcde"], 12).astype(object),
        np.delete(np.tile([0, 1], 33), [4, 9, 20, 31, 40, 51]),  # gaps put some rows side by side
        np.r_[np.zeros(40), np.tile([1, 0], 10)],  # the second series starts late
        np.tile([0, 0, 1, 1], 15),
    ],
)
def test_a_panel_sorted_by_date_is_refused_and_sorting_it_works(store):
    with pytest.raises(ValueError, match=r"interleave.*comes back at row.*argsort"):
        dridge.Ridge().fit(dridge.lagged(X, [1], groups=store), y)
    order = np.argsort(store, kind="stable")
    matrix = pd.DataFrame(X).groupby(store).shift(1).to_numpy()[order]
    model = check_ridge(dridge.lagged(X[order], [1], groups=store[order]), matrix, y[order])
    with pytest.raises(ValueError, match="interleave"):
        model.predict(dridge.lagged(X, [1], groups=store))
    with pytest.warns(UserWarning, match="interleave"):
        model.fit(dridge.lagged(X, [1], groups=store, fill=0), y)


def test_a_label_may_come_back_for_a_long_run():
    check_ridge(dridge.lagged(X, LAGS, groups=RUNS % 2), MATRIX)


@pytest.mark.parametrize("name", ["gram", "dual", "kernel", "nystrom"])
def test_x_is_read_no_more_than_with_padding(name, tmp_path):
    passes = []
    for fill in (None, 0):
        store = counted(tmp_path / str(fill), X, (N, 3))
        view = dridge.lagged(store, LAGS, groups=RUNS, fill=fill)
        np.asarray(clone(MODELS[name]).fit(view, y).predict(view))
        passes.append(store.passes)
    assert passes[0] == passes[1]


@pytest.mark.parametrize("version", [1, 2])
def test_models_from_files_of_earlier_formats(version, tmp_path):
    samples.unpack(version, tmp_path, ["ridge", "ridgecv-dual", "kernel-exact", "ridge-cg"])
    for name, rows in [("ridge", samples.X), ("ridgecv-dual", samples.WIDE[0])]:
        model = dridge.load(tmp_path / f"{name}.zarr")
        expected = model.predict(np.vstack([rows.mean(axis=0), rows[:-1]]))
        assert_close(model.predict(dridge.lagged(rows, [1])), expected)
    view, kernel = dridge.lagged(samples.X, [1]), dridge.load(tmp_path / "kernel-exact.zarr")
    assert_close(kernel.predict(view)[:1], kernel.predict(samples.X.mean(axis=0)[None]))

    iterated = dridge.load(tmp_path / "ridge-cg.zarr")
    with pytest.raises(ValueError, match=r"without the training means.*fill=0"):
        iterated.predict(view)
    padded = dridge.lagged(samples.X, [1], fill=0)
    assert_close(iterated.predict(padded), iterated.predict(by_hand(samples.X, [1])))
