"""RidgeCV(solver="cg") gives the direct path where it converges, and says where it has not."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import dridge
from dridge import plots
from tests import internals, stores, truth
from tests.clusters import bytes_sent
from tests.engine.test_checkpoint import interrupted
from tests.kinds import KINDS
from tests.solvers.test_solvers import SETTINGS, settings_for
from tests.sources.test_input_contract import problem
from tests.truth import assert_close

ALPHAS = [30.0, 0.1, 2.0, 1e3]
X, Y = truth.regression(60, 12, 2, noise=3)
W = truth.weights(60)


def cg(*arguments, **settings):
    return dridge.RidgeCV(*arguments, solver="cg", **settings)


def zipf(n, p, rng):
    columns = (p ** rng.random(10 * n)).astype(int) - 1
    return scipy.sparse.csr_array((np.ones(10 * n), (np.arange(10 * n) // 10, columns)), (n, p))


def example(kind):
    rng = np.random.default_rng(1)
    n, p = (70, 200) if "wide" in kind else (300, 60)
    X = zipf(900, 300, rng) if kind == "sparse" else rng.normal(size=(n, p))
    y = X @ rng.normal(size=X.shape[1]) + 3 * rng.normal(size=X.shape[0])
    if kind == "two large columns":
        X = X * np.where(np.arange(p) < 2, 1e4, 1e-2)
    return (X * np.logspace(-2, 2, p) if "mixed" in kind else X), y


def assert_like_direct(model, X, y, *others, **keywords):
    """Returns the direct fit at the same alphas."""
    settings = {**model.get_params(), "solver": "auto", "alphas": model.path_.alphas}
    direct = type(model)(**settings).fit(X, y, *others, **keywords)
    known = ~np.isnan(model.cv_errors_)
    assert model.solver_ == "cg"
    assert known.any()
    tolerance = 1e-2 if model.cv in ("auto", "gcv", "reml") else 1e-6
    np.testing.assert_allclose(model.cv_errors_[known], direct.cv_errors_[known], tolerance)
    assert_close(model.coef_, direct.with_alpha(model.alpha_).coef_, 1e-6)
    return direct


@pytest.mark.each_once
@pytest.mark.parametrize("cv", ["gcv", "reml", 3])
@pytest.mark.parametrize(
    "kind", ["tall", "wide", "sparse", "mixed", "wide mixed", "two large columns"]
)
def test_the_automatic_grid_finds_the_true_minimum(kind, cv):
    X, y = example(kind)
    model = cg(cv=cv).fit(X, y)
    direct, best = assert_like_direct(model, X, y), model.path_.alphas == model.alpha_
    least = -dridge.RidgeCV(cv=cv).fit(X, y).best_score_
    assert direct.cv_errors_[best] <= least + 1e-3 * abs(least)
    assert model.best_score_ == -model.cv_errors_[best] == -np.nanmin(model.cv_errors_)
    assert model.path_.rss[best] == pytest.approx(direct.path_.rss[best], rel=1e-3)
    assert model.df_ == pytest.approx(direct.path_.df[best][0], abs=0.03 * len(y))
    known = ~np.isnan(model.cv_errors_)
    assert_close(model.path_.coef()[known], direct.path_.coef()[known], 1e-6)


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", [(40, 8), (14, 30)])
def test_every_setting_equals_refits(shape, setting):
    (X, y), w = truth.regression(*shape, 2), truth.weights(shape[0])
    settings, splits = settings_for(setting, shape[1]), list(KFold(3).split(X))
    folds, gcv = (cg(ALPHAS, cv=cv, **settings).fit(X, y, w) for cv in (3, "gcv"))
    for i in np.flatnonzero(~np.isnan(folds.cv_errors_[:, 0])):
        sums, counts = truth.held_out_errors(X, y, ALPHAS[i], splits, w, **settings)
        assert_close(folds.fold_errors_[:, i], sums / counts[:, None], 1e-6)
        coef, intercept = truth.ridge(X, y, ALPHAS[i], w, **settings)
        assert_close(folds.path_.coef(ALPHAS[i]), coef, 1e-6)
        np.testing.assert_allclose(folds.path_.intercept(ALPHAS[i]), intercept, atol=1e-4)
    for i in np.flatnonzero(~np.isnan(gcv.cv_errors_[:, 0])):
        assert_close(gcv.cv_errors_[i], truth.gcv(X, y, ALPHAS[i], w, **settings), 1e-2)
    assert_like_direct(folds, X, y, w)
    assert_like_direct(cg(ALPHAS, cv="reml", **settings).fit(X, y, w), X, y, w)


@given(st.integers(4, 12), st.integers(1, 12), st.sampled_from(["gcv", "reml", 2]), st.booleans())
def test_any_small_shape(n, p, cv, standardize):
    X, y = truth.regression(n, p, seed=n * p)
    assert_like_direct(cg(ALPHAS, cv=cv, standardize=standardize).fit(X, y), X, y)


@pytest.mark.parametrize(
    "cv",
    [
        KFold(4, shuffle=True, random_state=0),
        ShuffleSplit(3, random_state=0),
        TimeSeriesSplit(3),
        [([*range(30), 3, 3], [40, 40, 41, 50]), (range(20, 60), [])],
    ],
    ids=["shuffled", "random", "in time", "repeats"],
)
@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
def test_any_splits(cv, held):
    wide = np.hstack([X, np.zeros((60, 400))])  # few enough values to stay sparse
    wide[:, 20], wide[50:, 21] = 1e6, 1  # constant in all the rows, and in some training sets
    model = cg(ALPHAS, cv=cv, standardize=True).fit(held(wide), Y, W)
    direct, known = assert_like_direct(model, wide, Y, W), ~np.isnan(model.cv_errors_[:, 0])
    assert_close(model.fold_errors_[:, known], direct.fold_errors_[:, known], 1e-6)


@pytest.mark.both_devices
def test_groups_and_classes():
    groups, labels = np.arange(60) % 7, np.array(["a", "b", "c"])[Y[:, 0].argsort().argsort() // 20]
    for cv in (3, GroupKFold(3)):
        assert_like_direct(cg(ALPHAS, cv=cv).fit(X, Y, groups=groups), X, Y, groups=groups)
    model = dridge.RidgeClassifierCV(class_weight={"a": 3}, solver="cg").fit(X, labels)
    direct = assert_like_direct(model, X, labels)
    assert (model.predict(X) == direct.predict(X)).all()


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", "r2", "correlation", "accuracy"])
def test_folds_are_scored(scoring):
    cls, y = dridge.RidgeCV, Y
    if scoring == "accuracy":
        cls, y = dridge.RidgeClassifierCV, Y[:, 0].argsort().argsort() // 20
    model = cls(cv=3, scoring=scoring, solver="cg").fit(X, y, W)
    direct, known = assert_like_direct(model, X, y, W), ~np.isnan(model.cv_errors_[:, 0])
    assert_close(model.fold_errors_[:, known], direct.fold_errors_[:, known], 1e-6)
    assert model.best_score_ == pytest.approx(direct.best_score_, rel=1e-3)


@pytest.mark.parametrize("cv", ["gcv", "reml", 3])
def test_an_alpha_for_each_target_and_a_constant_one(cv):
    y = np.column_stack([Y[:, 0], np.full(60, 2.5), Y[:, 1] + 20 * np.sin(np.arange(60))])
    model = cg(np.logspace(-2, 4, 7), cv=cv, alpha_per_target=True).fit(X, y)
    direct = assert_like_direct(model, X, y)
    assert_close(model.alpha_[::2], direct.alpha_[::2])
    assert_close(model.noise_variance_, direct.noise_variance_, 1e-2)
    assert cg(cv=cv).fit(X, y).alpha_ == pytest.approx(cg(cv=cv).fit(X, y[:, ::2]).alpha_)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input(kind, tmp_path):
    X, y, w = problem(40, 4, 2, with_missing=True)
    given = KINDS[kind][0](tmp_path, X.copy(), y.copy(), w.copy())
    model = cg([3.0, 30.0], cv=2, missing="drop").fit(*given)
    assert_like_direct(model, X, y, w)
    assert model.n_dropped_ == 3


def test_gaps_in_x_are_filled_and_other_gaps_in_each_target_are_refused():
    gappy, y = X.copy(), Y.copy()
    gappy[::7, 2] = y[3] = np.nan
    assert_like_direct(cg(ALPHAS, cv=3, missing="mean").fit(gappy, y), gappy, y)
    y[5, 0] = np.nan
    with pytest.raises(ValueError, match="missing in different rows"):
        cg(missing="per_target").fit(X, y)


def test_it_stops_short_of_the_smallest_alpha_and_says_what_it_estimated():
    (X, y), alphas = example("sparse"), np.logspace(-6, 4, 21)
    model = cg(alphas).fit(X, y)
    unconverged = np.isnan(model.cv_errors_)
    assert unconverged[0]
    assert alphas[unconverged].max() < model.alpha_ / 1.5
    assert np.isnan(model.path_.coef()[0]).all()
    assert f"{unconverged.sum()} of the 21 alphas had not converged" in str(model.plan_)
    for text in (str(model.plan_), " ".join(str(dridge.report(model)).split())):
        assert "GCV and df are estimated from" in text
        assert "standard errors are" in text
    assert np.array_equal(cg(alphas).fit(X, y).cv_errors_, model.cv_errors_, equal_nan=True)


def test_a_minimum_beside_unconverged_alphas_warns():
    X, y = example("sparse")
    with pytest.warns(dridge.AccuracyWarning) as caught:
        model = cg(max_iter=6).fit(X, y)
    assert "beside alphas that did not converge" in str(caught[0].message)
    assert model.alpha_ == model.path_.alphas[~np.isnan(model.cv_errors_)].min()
    with pytest.warns(dridge.AccuracyWarning) as caught:
        assert cg([0.1, 1.0], max_iter=2).fit(X, y).alpha_ == 1
    assert "No alpha converged" in str(caught[0].message)
    with pytest.warns(dridge.AccuracyWarning, match="RSS is lost in rounding"):
        cg().fit(*truth.regression(50, 5, noise=0))


def test_a_lower_minimum_among_small_columns_is_not_missed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 50)) * np.where(np.arange(50) < 3, 1e-3, 10)
    y = 1e3 * X[:, 0] + rng.normal(size=200)
    assert cg().fit(X, y).alpha_ == pytest.approx(dridge.RidgeCV().fit(X, y).alpha_, rel=0.1)


@pytest.mark.parametrize("shape", [(40, 8), (14, 30)])
def test_folds_reach_alpha_zero(shape):
    X, y = truth.regression(*shape, noise=0.01)
    model = cg([0, 1e3], cv=3).fit(X, y)
    assert not np.isnan(model.cv_errors_).any()
    assert_like_direct(model, X, y)


def test_coefficients_that_were_not_waited_for_warn(monkeypatch):
    internals.set_thresholds(monkeypatch, krylov_little_data=0, krylov_few_steps=0)
    X, y = example("sparse")
    model = cg(ALPHAS).fit(X, y)
    assert_close(model.path_.coef(model.alpha_), model.coef_, 0)
    with pytest.warns(dridge.AccuracyWarning, match="store_basis=True"):
        model.path_.coef()
    assert_close(
        model.set_params(store_basis=True).fit(X, y).path_.coef(30.0), direct_at(X, y), 1e-6
    )
    with pytest.raises(ValueError, match="Fit Ridge at that alpha"):
        model.path_.coef(5.0)


def direct_at(X, y):
    return truth.ridge(X.toarray(), y, 30.0)[0]


def test_what_cannot_work_is_refused():
    for cv in ("loo", None):
        with pytest.raises(ValueError, match=r'cv="auto".*or with folds'):
            cg(cv=cv).fit(X, Y)
    with pytest.raises(ValueError, match="Split 0 of cv has no training row"):
        cg(cv=[([], [1])]).fit(X, Y)
    with pytest.raises(ValueError, match="No split of cv has a test row"):
        cg(cv=[([1, 2], [])]).fit(X, Y)
    with pytest.raises(ValueError, match="more rows than unpenalised"):
        cg().fit(X[:1], Y[:1])
    model = cg().fit(X, Y)
    for ask in (model.coef_std, model.path_.hkb_alpha, lambda: model.with_alpha(1.0)):
        with pytest.raises(ValueError, match="needs a decomposition"):
            ask()


@pytest.mark.parametrize("cv", ["reml", 3])
def test_auto_iterates_within_a_budget_that_holds_neither_matrix(cv):
    rng = np.random.default_rng(3)
    X = zipf(4000, 3000, rng)
    y, alphas = X @ rng.normal(size=3000) + 3 * rng.normal(size=4000), np.logspace(0, 4, 9)
    cg().fit(X[:9, :3], y[:9])  # so that no import is measured
    with dridge.set_options(memory_limit="24MB"):
        tracemalloc.start()
        model = dridge.RidgeCV(alphas, cv=cv).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= model.plan_.memory <= 24e6
    assert "no direct solver fits" in str(model.plan_)
    assert model.alpha_ == 10  # the ratio of the variances is 9
    assert_close(X.T @ (y - X @ model.coef_ - model.intercept_), 10 * model.coef_, 1e-6)


def test_the_least_plan_gives_the_same_curve_and_keeps_no_coefficients(monkeypatch):
    internals.wrap(monkeypatch, "list krylov plans", lambda plans, *given: [*plans(*given)][-1:])
    for cv in (3, "gcv"):
        model = cg(ALPHAS, cv=cv).fit(X, Y)
        assert_like_direct(model, X, Y)
        with pytest.raises(ValueError, match="budget had no room"):
            model.path_.coef()


@pytest.mark.both_devices
def test_a_store_is_kept_in_its_own_dtype(tmp_path):
    counts = np.random.default_rng(0).integers(3, size=(600, 200), dtype=np.int8)
    store, y = stores.counted(tmp_path, counts, (100, 200)), np.sin(np.arange(600))
    model = cg(ALPHAS, cv="reml").fit(store, y)
    assert store.passes == 2
    assert "The decoded data (129.6 kB) is kept" in str(model.plan_)
    assert_like_direct(model, counts, y)


def test_on_a_cluster_the_data_stays_on_its_workers(client, tmp_path):
    X, y = truth.regression(56_000, 40, noise=30)
    stored = stores.write(tmp_path, X, (5000, 40))
    before = bytes_sent(client)
    model = cg([1e3, 1e5], cv=2, tol=1e-8).fit(da.from_zarr(stored), y)
    assert bytes_sent(client) - before < 2 * X.nbytes
    assert "kept on the workers" in str(model.plan_)
    assert_like_direct(model, X, y)


def test_a_checkpoint_resumes_the_iteration(tmp_path, monkeypatch):
    runs = internals.calls_of(monkeypatch, "run a task")
    expected, total = cg(ALPHAS, cv=3).fit(X, Y), len(runs)
    interrupted(monkeypatch, 12, tmp_path / "saved", X, Y, model=cg(ALPHAS, cv=3))
    runs.clear()
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        model = cg(ALPHAS, cv=3).fit(X, Y)
    assert len(runs) == total - 12
    assert np.array_equal(model.cv_errors_, expected.cv_errors_, equal_nan=True)
    assert not (tmp_path / "saved").exists()


def test_one_bar_counts_the_passes(monkeypatch, capsys):
    internals.set_thresholds(monkeypatch, progress_delay=0)
    with dridge.set_options(progress=True):
        model = cg(ALPHAS).fit(da.from_array(X, (30, 12)), Y)
    shown = capsys.readouterr().err
    assert f"dridge cg: {model.n_iter_} passes" in shown
    assert "cg path" not in shown


def test_the_trace_and_the_curve_are_drawn_where_it_converged():
    model = cg(cv=3).fit(X, Y)
    known = ~np.isnan(model.cv_errors_[:, 0])
    line = plots.trace(model, target=1, ax=Figure().subplots()).lines[1]
    effects = model.path_.coef(targets=1)[known] * X.std(axis=0)
    assert_close(line.get_xdata(), model.path_.alphas[known])
    assert_close(line.get_ydata(), effects[:, abs(model.coef_[1] * X.std(axis=0)).argmax()])
    assert len(plots.cv_curve(model, ax=Figure().subplots()).collections) == 1


def test_it_is_saved_whole(tmp_path):
    model = cg(cv=3).fit(X, Y)
    dridge.save(model, tmp_path / "model")
    loaded = dridge.load(tmp_path / "model")
    assert_close(loaded.path_.coef(), model.path_.coef(), 0)
    assert_close(loaded.fold_errors_, model.fold_errors_, 0)
    assert str(dridge.report(loaded)) == str(dridge.report(model))
