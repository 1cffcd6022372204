"""Targets in tiles give what all at once give, in any family, and in memory that does not grow."""

import pickle
from functools import partial
from itertools import cycle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import RidgeCV as SklearnRidgeCV
from sklearn.model_selection import KFold, ShuffleSplit

import dridge
from dridge.cli import main
from dridge.core.errors import BudgetError
from tests import internals
from tests.memory import peak_of

ALPHAS = np.logspace(-1, 4, 12)
TALL, WIDE = 8, 70


def problem(p, n=40, t=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 2, p) + 3
    Y = X @ rng.standard_normal((p, t)) / np.sqrt(p)
    Y += 50 + rng.standard_normal((n, t)) * rng.uniform(0.3, 3, t)
    weights = rng.uniform(0.5, 2, n)
    weights[3] = 0
    return X, Y.astype(np.float32), weights


def assert_same(model, whole, X):
    assert_allclose(model.predict(X), whole.predict(X), rtol=1e-8)
    for name in ("coef_", "dual_coef_"):
        if getattr(whole, name, None) is not None:
            assert_allclose(getattr(model, name), getattr(whole, name), rtol=1e-6, atol=1e-8)
    names = ("alpha_", "cv_errors_", "fold_errors_", "best_score_", "df_", "noise_variance_")
    for name in (*names, "intercept_", "n_samples_", "gamma_", "log_marginal_likelihood_"):
        if getattr(whole, name, None) is not None:
            assert_allclose(getattr(model, name), getattr(whole, name), rtol=1e-7, err_msg=name)


OPTIONS = {
    "each its own": {"alphas": ALPHAS, "alpha_per_target": True},
    "automatic grid": {"standardize": True},
    "no intercept": {"alpha_per_target": True, "fit_intercept": False},
}
CRITERIA = {"gcv": "gcv", "reml": "reml", "loo": "loo", "folds": 3}
CRITERIA["random splits"] = ShuffleSplit(3, test_size=0.3, random_state=0)


@pytest.mark.each_once
@pytest.mark.parametrize(
    ("cv", "options"), [*zip(CRITERIA, cycle(OPTIONS)), ("folds", "automatic grid")]
)
@pytest.mark.parametrize(("solver", "p"), [("gram", TALL), ("tsqr", TALL), ("dual", WIDE)])
def test_tiles_equal_all_at_once(solver, p, cv, options, tiled, tmp_path):
    X, Y, weights = problem(p)
    factors = np.r_[0, np.ones(p - 1)]
    model = dridge.RidgeCV(cv=CRITERIA[cv], solver=solver, penalty_factor=factors)
    model.set_params(**OPTIONS[options])
    assert_same(tiled(model, X, Y, weights, out=tmp_path / "m"), model.fit(X, Y, weights), X)


@pytest.mark.each_once
@pytest.mark.cuda
@pytest.mark.parametrize(
    "model",
    [
        dridge.RidgeCV(ALPHAS, cv=3, alpha_per_target=True),
        dridge.RidgeCV([1.0], cv=3, fit_intercept=False),
        dridge.RidgeCV(cv=CRITERIA["random splits"], standardize=True),
        dridge.RidgeCV(ALPHAS, cv=3, scoring="r2"),
        dridge.RidgeCV(ALPHAS, cv=3, scoring="correlation"),
        dridge.RidgeCV(ALPHAS, cv="loo"),
        dridge.RidgeCV(cv="reml"),
        dridge.KernelRidgeCV(ALPHAS / 100, kernel="rbf", cv=3, fit_intercept=True),
    ],
    ids=["folds", "one alpha", "random", "r2", "correlation", "loo", "reml", "kernel"],
)
@pytest.mark.parametrize(("p", "n", "free"), [(TALL, 40, 1), (WIDE, 40, 1), (130, 400, 0)])
def test_tiles_on_a_gpu(cupy, model, p, n, free, tiled, tmp_path):
    X, Y, weights = problem(p, n, t=max(90, n // 2))
    model, options = clone(model), {}
    if isinstance(model, dridge.RidgeCV):
        model.set_params(penalty_factor=np.r_[np.zeros(free), np.ones(p - free)])
        options["out"] = tmp_path / "m"
    with dridge.set_options(device="cuda"):
        fitted = tiled(model, X, cupy.asarray(Y) if free else Y, weights, **options)
    assert_same(fitted, model.fit(X, Y, weights), X)


@pytest.mark.cuda
@pytest.mark.parametrize("p", [TALL, 500])
def test_a_gpu_is_sent_y_once_as_it_is_stored(double, cupy, p, tiled):
    X, Y, _ = problem(p, n=400, t=640)
    with dridge.set_options(device="cuda"):
        tiled(dridge.RidgeCV(ALPHAS, cv=4), X, Y)
    # Beside y there travel the factors, and each fold's projections of it.
    projections = 8 * min(X.shape) * Y.shape[1] * 5
    assert Y.nbytes < double.uploaded < 1.6 * Y.nbytes + projections + 15 * X.nbytes
    assert double.downloaded < 0.6 * Y.nbytes + projections + 15 * X.nbytes


@pytest.mark.each_once
@pytest.mark.parametrize("scoring", ["r2", "correlation"])
@pytest.mark.parametrize("cv", ["loo", 3])
@pytest.mark.parametrize("p", [TALL, WIDE])
def test_scoring(p, cv, scoring, tiled, tmp_path):
    X, Y, weights = problem(p)
    model = dridge.RidgeCV(ALPHAS, cv=cv, scoring=scoring)
    assert_same(tiled(model, X, Y, weights, out=tmp_path / "m"), model.fit(X, Y, weights), X)


@pytest.mark.parametrize("p", [TALL, WIDE])
def test_tiles_equal_scikit_learn(p, tiled, tmp_path):
    X, Y, _ = problem(p)
    own = dridge.RidgeCV(ALPHAS, cv="loo", alpha_per_target=True)
    model, truth = (
        tiled(own, X, Y, out=tmp_path / "m"),
        SklearnRidgeCV(ALPHAS, alpha_per_target=True),
    )
    assert_array_equal(model.alpha_, truth.fit(X, Y.astype(float)).alpha_)
    assert_allclose(model.coef_, truth.coef_, atol=1e-9)
    given_alphas = tiled(dridge.Ridge(truth.alpha_), X, Y, out=tmp_path / "m")
    assert_allclose(given_alphas.intercept_, truth.intercept_)


@pytest.mark.parametrize(
    "model",
    [
        dridge.KernelRidge(0.5, kernel="rbf"),
        dridge.KernelRidgeCV(ALPHAS / 100, kernel="rbf", gammas=[0.01, 0.1], cv=3),
        dridge.KernelRidgeCV(kernel="rbf", cv="loo", alpha_per_target=True, fit_intercept=True),
        dridge.KernelRidgeCV(kernel="linear", cv="reml", fit_intercept=True),
    ],
)
def test_kernels(model, tiled):
    X, Y, weights = problem(TALL)
    assert_same(fitted := tiled(model, X, Y, weights), whole := clone(model).fit(X, Y, weights), X)
    assert_allclose(*(each.predict(X, return_std=True)[1] for each in (fitted, whole)), rtol=1e-6)


@settings(max_examples=8)
@given(height=st.integers(5, 40), width=st.integers(5, 90), p=st.sampled_from([TALL, WIDE]))
def test_any_chunking_of_y(height, width, p, tiled):
    X, Y, weights = problem(p)
    model, groups = dridge.RidgeCV(ALPHAS, cv=3), np.arange(40) % 5
    fitted = tiled(model, X, da.from_array(Y, (height, width)), weights, groups=groups)
    assert_same(fitted, model.fit(X, Y, weights, groups=groups), X)


@pytest.mark.parametrize("p", [TALL, WIDE])
def test_on_a_cluster(client, p, tiled, tmp_path):
    X, Y, weights = problem(p)
    model, stored = dridge.RidgeCV(cv=3), zarr.create_array(tmp_path / "Y", data=Y, chunks=(40, 16))
    fitted = tiled(model, X, stored, weights, out=tmp_path / "m")
    assert "2 workers" in next(each for each in fitted.plan_.passes if each.name == "targets").where
    assert_same(fitted, model.fit(X, Y, weights), da.from_array(X, 16))


@pytest.mark.each_once
@pytest.mark.parametrize("missing", ["drop", "per_target"])
@pytest.mark.parametrize("p", [TALL, WIDE])
def test_gaps_and_land_cells(p, missing, tiled, tmp_path):
    X, Y, weights = problem(p, t=120)
    Y[5, 100], X[9, 0] = np.nan, np.nan
    if missing == "per_target":
        Y[:, :20:3] = np.nan
    model = dridge.RidgeCV(ALPHAS, cv=3, missing=missing, store_basis=True)
    fitted = tiled(model, X, Y, weights, out=tmp_path / "m")
    assert "targets" in [each.name for each in fitted.plan_.passes] or p == TALL
    assert_same(fitted, model.fit(X, Y, weights), X)
    assert repr(dridge.report(fitted)) == repr(dridge.report(model))


@pytest.mark.parametrize("p", [TALL, WIDE])
def test_a_bad_value_is_named_and_rounding_is_mended(p, tiled, tmp_path):
    X, Y, _ = problem(p)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 2] ** 2 if p == TALL else 1e6 * X[:, 1]
    model = dridge.Ridge(1e-12 if p == TALL else 1.0)
    fitted = tiled(model, X, Y, out=tmp_path / "m")
    assert "again by QR" in repr(fitted.plan_)
    assert_allclose(fitted.predict(X), model.fit(X, Y).predict(X), rtol=1e-8)
    Y[7, 75] = np.nan
    with pytest.raises(ValueError, match="y has NaN at row 7, column 75"):
        tiled(model, X, Y, out=tmp_path / "m")


def test_a_wide_model_forms_its_coefficients_on_first_use(tiled, tmp_path):
    X, Y, _ = problem(WIDE)
    model, whole = tiled(dridge.RidgeCV(ALPHAS), X, Y), dridge.RidgeCV(ALPHAS).fit(X, Y)
    assert_allclose(model.score_targets(X, Y), whole.score_targets(X, Y))
    assert repr(dridge.report(model)) == repr(dridge.report(whole))
    dridge.save(model, tmp_path / "m")
    assert "coef_" not in vars(model)
    for each in (dridge.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)), model):
        assert_allclose(each.coef_, whole.coef_, atol=1e-10)
        assert type(each.coef_) is np.ndarray
    (edited := tiled(dridge.RidgeCV(ALPHAS), X, Y)).coef_ = np.zeros((90, WIDE))
    dridge.save(edited, tmp_path / "edited")
    assert not dridge.load(tmp_path / "edited", lazy=True).predict(X).std(axis=0).round(9).any()


@pytest.mark.each_once
@pytest.mark.parametrize("name", ["m", "m.zip"])
@pytest.mark.parametrize("p", [TALL, WIDE])
def test_a_lazy_model_gives_all_that_a_loaded_one_does(p, name, tiled, tmp_path):
    X, Y, _ = problem(p)
    unfitted = dridge.RidgeCV(ALPHAS, cv=3, alpha_per_target=True, store_basis=True)
    written = tiled(unfitted, X, Y, out=tmp_path / name)
    whole, lazy = dridge.load(tmp_path / name), dridge.load(tmp_path / name, lazy=True)
    assert [each.name for each in tmp_path.iterdir()] == [name]
    for model in (written, pickle.loads(pickle.dumps(lazy))):
        assert all(isinstance(each, da.Array) for each in (model.coef_, model.fold_errors_))
        assert_same(model, whole, X)
        assert_allclose(model.predict(da.from_array(X, 16)), whole.predict(X))
        assert repr(dridge.report(model)) == repr(dridge.report(whole))
        for ask in (
            lambda m: m.score_targets(X, Y, metric="correlation"),
            lambda m: m.predict(X, return_std=True),
            lambda m: m.loo_residuals(X, Y),
            lambda m: m.coef_std(),
            lambda m: m.path_.coef(2.0, targets=[80, 3]),
            lambda m: (m.path_.rss, m.path_.gcv, m.path_.intercept()),
            lambda m: m.with_alpha(2.0).predict(X),
            lambda m: m.with_alpha(2.0).partial_fit(X, Y).coef_,
            lambda m: m.to_frame()["coef"],
        ):
            assert_allclose(ask(model), ask(whole), rtol=1e-9, atol=1e-12)
    dridge.save(lazy, tmp_path / "copy")
    assert_array_equal(dridge.load(tmp_path / "copy").coef_, whole.coef_)


def test_a_lazy_model_never_reads_a_damaged_or_replaced_file(tiled, tmp_path):
    X, Y, _ = problem(TALL)
    model = tiled(dridge.Ridge(), X, Y, out=tmp_path / "m")
    next(tmp_path.glob("m/*/model.solution.coef/c/1/0")).unlink()
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        model.predict(X)
    tiled(dridge.Ridge(2.0), X, Y, out=tmp_path / "m")
    with pytest.raises(ValueError, match="removed or replaced"):
        model.coef_.compute()
    (tmp_path / "other").write_text("data")
    with pytest.raises(ValueError, match="never replaced"):
        dridge.Ridge().fit(X, Y, out=tmp_path / "other")


def test_a_killed_fit_leaves_the_earlier_file_and_resumes(tmp_path, monkeypatch):
    X, Y, _ = problem(WIDE, t=4000)
    earlier = dridge.Ridge().fit(X, Y[:, :2], out=tmp_path / "m").coef_.compute()
    stored, model = (
        zarr.create_array(tmp_path / "Y", data=Y, chunks=(40, 500)),
        dridge.RidgeCV(ALPHAS, cv=3),
    )
    internals.aim_for_tasks(monkeypatch, 8)
    with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
        with monkeypatch.context() as patch:
            internals.interrupt_after(patch, "collect a tile of results", 4)
            with pytest.raises(KeyboardInterrupt):
                model.fit(X, stored, out=tmp_path / "m")
        assert_array_equal(dridge.load(tmp_path / "m").coef_, earlier)
        with pytest.raises(ValueError, match="made for other splits"):
            clone(model).set_params(cv=KFold(3, shuffle=True)).fit(X, stored, out=tmp_path / "m")
        with monkeypatch.context() as patch:
            worked = internals.calls_of(patch, "sweep a tile of targets")
            model.fit(X, stored, out=tmp_path / "m")
    assert len(worked) < 4
    assert_same(model, clone(model).fit(X, Y), X)


def test_the_command_fits_into_its_output_and_shows_it(tmp_path, capsys):
    X, Y, _ = problem(WIDE, t=600)
    paths = [str(tmp_path / name) for name in ("X", "Y", "m", "out")]
    for path, values in zip(paths, (X, Y), strict=False):
        zarr.create_array(path, data=values)
    assert main(["fit", *paths[:2], "--cv", "3", "-o", paths[2]]) == 0
    assert "follow in tiles" in repr(dridge.load(paths[2]).plan_)
    capsys.readouterr()
    assert main(["show", paths[2]]) == 0
    assert "600 targets" in capsys.readouterr().out
    assert main(["predict", paths[2], paths[0], "-o", paths[3]]) == 0
    assert_allclose(zarr.open_array(paths[3])[:], dridge.RidgeCV(cv=3).fit(X, Y).predict(X))


@pytest.mark.parametrize(("p", "solver"), [(40, "auto"), (40, "tsqr"), (120, "auto")])
def test_memory_does_not_grow_with_the_targets(p, solver, tmp_path, monkeypatch):
    # So that the smaller model too fills a slab and a tile.
    internals.set_thresholds(monkeypatch, slab_bytes=2**20, tile_of_results_bytes=2**18)
    peaks = []
    for t in (1_500, 15_000):
        X, Y, _ = problem(p, n=100, t=t)
        stored = zarr.create_array(tmp_path / f"Y{t}", data=Y, chunks=(100, 500), compressors=None)
        model = dridge.RidgeCV(ALPHAS, cv=3, alpha_per_target=True, solver=solver)

        with dridge.set_options(memory_limit="40MB"):
            peaks.append(peak_of(partial(model.fit, X, stored, out=tmp_path / "m")))
    assert peaks[1] < min(peaks[0] + 200 * 13_500, 40e6)  # a few numbers for each target stay

    if solver == "tsqr":
        return

    def use():
        model.score_targets(X, stored)
        model.predict(da.from_array(X, 100)).sum().compute()
        dridge.report(model)

    with dridge.set_options(memory_limit="25MB"):
        assert peak_of(use) < 25e6


@pytest.mark.parametrize("p", [100, 600])
def test_the_limit_that_a_refusal_names_suffices(p):
    X, Y, _ = problem(p, n=300, t=2500)
    model = dridge.RidgeCV(ALPHAS, cv=3)
    with dridge.set_options(memory_limit="10MB"), pytest.raises(BudgetError, match="out=") as error:
        model.fit(X, Y)
    limit = str(error.value).split('memory_limit="')[-1].split('MB"')[0]
    with dridge.set_options(memory_limit=f"{limit}MB"):
        assert peak_of(lambda: model.fit(X, Y)) < int(limit) * 10**6
