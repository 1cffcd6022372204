"""Gaps, candidates, splits and tiles of targets combine, for every kind of model."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge as SklearnKernelRidge
from sklearn.linear_model import Ridge as SklearnRidge
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold

import dridge
from dridge import plots
from tests.memory import peak_of
from tests.solvers.test_gaps import EMPTY, alone, gappy
from tests.solvers.test_many_targets import TALL, WIDE, assert_same, problem

ALPHAS = np.logspace(-1, 3, 5)
CANDIDATES = [[1, 1], [1, 30], [30, 1]]
FITTED = [0, 1, 3, 4, 5]


def bands(p, **options):
    return dridge.BandedRidgeCV(np.arange(p) % 2, **options)


def searched(p, **options):
    return bands(p, alphas=ALPHAS, candidates=CANDIDATES, **options)


EACH_ITS_OWN = {
    "bands, optimised": lambda p: bands(p, alpha_per_target=True),
    "bands, gcv": lambda p: searched(p, cv="gcv", alpha_per_target=True),
    "bands, loo": lambda p: searched(p, cv="loo", alpha_per_target=True),
    "bands, folds": lambda p: searched(p, cv=3, alpha_per_target=True, standardize=True),
    "pcr": lambda p: dridge.PCR(3),
    "kernel": lambda p: dridge.KernelRidge(np.arange(1.0, 7), kernel="rbf", gamma=1 / p),
    "linear kernel": lambda p: dridge.KernelRidge(fit_intercept=True),
    "kernel by cg": lambda p: dridge.KernelRidge(kernel="rbf", solver="cg", tol=1e-12),
    "kernel, folds": lambda p: dridge.KernelRidgeCV(
        ALPHAS, kernel="rbf", cv=3, fit_intercept=True, alpha_per_target=True
    ),
    "all landmarks": lambda p: dridge.KernelRidge(kernel="laplacian", solver="nystrom"),
}


@pytest.mark.in_turn
@pytest.mark.parametrize("name", EACH_ITS_OWN)
@pytest.mark.parametrize("p", [6, 90])
def test_each_target_with_gaps_is_its_own_fit(p, name, tmp_path):
    X, Y, weights = gappy(p=p)
    new = gappy(9, p, seed=1)[0][:5]
    model = EACH_ITS_OWN[name](p).set_params(missing="per_target")
    if "store_basis" in model.get_params():
        model.set_params(store_basis=True)
    dridge.save(model.fit(X, Y, weights), tmp_path / "model")
    loaded = dridge.load(tmp_path / "model")
    for j in FITTED:
        own = alone(model, X, Y, weights, j, **({"alpha": j + 1.0} if name == "kernel" else {}))
        assert loaded.n_samples_[j] == own.n_samples_
        assert_allclose(loaded.predict(new)[:, j], own.predict(new), rtol=1e-6)
        if name != "kernel by cg":
            assert_allclose(loaded.noise_variance_[j], own.noise_variance_, rtol=1e-5)
        if name not in ("pcr", "kernel by cg"):
            std = (model if name == "all landmarks" else loaded).predict(new, return_std=True)[1]
            assert_allclose(std[:, j], own.predict(new, return_std=True)[1], rtol=1e-5)
    assert np.isnan(pickle.loads(pickle.dumps(model)).predict(new)[:, EMPTY]).all()
    assert "1 of the targets have no rows" in repr(dridge.report(model))


def test_a_kernel_has_no_weight_on_the_rows_that_a_target_lacks():
    X, Y, _ = gappy()
    model = dridge.KernelRidge(0.5, kernel="rbf", missing="per_target").fit(X, Y)
    has_x = ~np.isnan(X).any(axis=1)
    assert_allclose(model.X_fit_, X[has_x])
    rows = ~np.isnan(Y[has_x, 1])
    truth = SklearnKernelRidge(0.5, kernel="rbf").fit(X[has_x][rows], Y[has_x, 1][rows])
    assert_allclose(model.dual_coef_[rows, 1], truth.dual_coef_)
    assert not model.dual_coef_[~rows, 1].any()
    each = [alone(model, X, Y, None, j).log_marginal_likelihood_ for j in FITTED]
    assert model.log_marginal_likelihood_ == pytest.approx(sum(each))


def test_targets_with_gaps_share_the_gamma_and_alpha_that_are_best_on_average():
    X, Y, weights = gappy()
    gammas = [0.003, 0.03, 0.3]
    model = dridge.KernelRidgeCV(ALPHAS, kernel="rbf", cv="loo", fit_intercept=True)
    curves = [
        np.mean([alone(model, X, Y, weights, j, gamma=gamma).cv_errors_ for j in FITTED], axis=0)
        for gamma in gammas
    ]
    model.set_params(gammas=gammas, missing="per_target").fit(X, Y, weights)
    assert_allclose(model.gamma_errors_, np.min(curves, axis=1))
    assert model.alpha_ == ALPHAS[np.argmin(curves) % len(ALPHAS)]


@pytest.mark.parametrize("cv", ["reml", "gcv"])
@pytest.mark.parametrize("p", [6, 90])
def test_targets_with_gaps_share_the_bands_alphas_that_are_best_on_average(p, cv):
    X, Y, weights = gappy(p=p)
    model = bands(p, cv=cv, missing="per_target").fit(X, Y, weights)

    def criterion(alphas):
        factors = np.minimum(alphas, 1e14)[np.arange(p) % 2]
        plain = dridge.RidgeCV([1.0], cv=cv, penalty_factor=factors)
        return -np.mean([alone(plain, X, Y, weights, j).best_score_ for j in FITTED])

    least = criterion(model.alpha_)
    assert -model.best_score_ == pytest.approx(least, rel=1e-7)
    for step in ([1.1, 1], [0.9, 1], [1, 1.1], [1, 0.9]):
        assert criterion(model.alpha_ * step) >= least * (1 - 1e-9)
    assert plots.bands(model).get_yticklabels()


def test_targets_with_gaps_share_the_number_of_components_that_is_best_on_average():
    X, Y, weights = gappy()
    model = dridge.PCR(missing="per_target").fit(X, Y, weights)
    curves = [alone(model, X, Y, weights, j).cv_errors_ for j in FITTED]
    assert_allclose(model.cv_errors_[:, FITTED].T, curves)
    assert model.n_components_ == np.mean(curves, axis=0).argmin()


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
@pytest.mark.parametrize("p", [TALL, WIDE])
def test_bands_take_the_candidate_with_the_best_score(p, scoring):
    X, Y, _ = problem(p, t=2)
    Y = Y.astype(float)

    def score(alphas):
        scaled = X / np.sqrt(alphas[np.arange(p) % 2])
        fits = ((SklearnRidge().fit(scaled[a], Y[a]), b) for a, b in KFold(3).split(X))
        return np.mean([get_scorer(scoring)(fit, scaled[b], Y[b]) for fit, b in fits])

    tried = [alpha * np.array(factors) for factors in CANDIDATES for alpha in ALPHAS]
    scores = list(map(score, tried))
    model = searched(p, cv=3, scoring=scoring).fit(X, Y)
    assert_allclose(model.alpha_, tried[np.argmax(scores)])
    assert model.best_score_ == pytest.approx(max(scores))


def test_a_score_of_bands_is_by_leave_one_out_unless_there_are_folds():
    X, Y, _ = problem(TALL, t=2)
    model = searched(TALL, scoring="correlation").fit(X, Y)
    each = [
        dridge.RidgeCV(ALPHAS, scoring="correlation", penalty_factor=np.resize(factors, TALL))
        for factors in CANDIDATES
    ]
    assert model.criterion_ == "loo"
    assert model.best_score_ == pytest.approx(max(own.fit(X, Y).best_score_ for own in each))


IN_TILES = {
    "bands, optimised": lambda p: bands(p, fit_intercept=False),
    "bands, reml": lambda p: bands(p, candidates=CANDIDATES, alpha_per_target=True),
    "bands, loo": lambda p: searched(p, cv="loo"),
    "bands, folds": lambda p: bands(p, candidates=10, cv=3, alpha_per_target=True),
    "pcr": lambda p: dridge.PCR(),
    "positive": lambda p: dridge.Ridge(positive=True),
    "kernel": lambda p: dridge.KernelRidgeCV(kernel="linear", cv=3, fit_intercept=True),
    "nystrom": lambda p: dridge.KernelRidgeCV(
        ALPHAS, kernel="rbf", solver="nystrom", n_components=9, random_state=0, cv=3
    ),
}


@pytest.mark.in_turn
@pytest.mark.parametrize("name", IN_TILES)
@pytest.mark.parametrize("p", [TALL, WIDE])
def test_tiles_into_a_file_equal_all_at_once(p, name, tiled, tmp_path):
    X, Y, weights = problem(p)
    model = IN_TILES[name](p)
    written = tiled(model, X, Y, weights, out=tmp_path / "m")
    assert isinstance(getattr(written, "coef_", None), da.Array) or isinstance(
        written.dual_coef_, da.Array
    )
    assert_same(written, model.fit(X, Y, weights), X)
    assert_allclose(written.predict(da.from_array(X, 16)), model.predict(X))
    assert_allclose(written.score_targets(X, Y), model.score_targets(X, Y), atol=1e-9)
    assert repr(dridge.report(written)) == repr(dridge.report(pickle.loads(pickle.dumps(model))))


@pytest.mark.parametrize("name", ["bands, folds", "pcr", "kernel", "nystrom"])
def test_tiles_of_targets_with_gaps(name, tiled, tmp_path):
    X, Y, weights = problem(TALL, t=150)
    Y[5, :70], Y[7, 70:72], Y[:, 72] = np.nan, np.nan, np.nan
    model = IN_TILES[name](TALL).set_params(missing="per_target")
    assert_same(tiled(model, X, Y, weights, out=tmp_path / "m"), model.fit(X, Y, weights), X)


@pytest.mark.parametrize("p", [TALL, 300])
def test_classes_in_tiles(p, tiled, tmp_path):
    X, _, weights = problem(p, n=280)
    labels = np.arange(280) % 70
    model = dridge.RidgeClassifierCV(ALPHAS, cv=3, class_weight="balanced")
    written = tiled(model, X, labels, weights, out=tmp_path / "m")
    model.fit(X, labels, weights)
    assert_allclose(written.decision_function(X), model.decision_function(X), atol=1e-9)
    assert (written.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    ("p", "model"),
    [
        (100, bands(100, tol=0.1)),
        (200, bands(200, alphas=ALPHAS, candidates=CANDIDATES[1:], cv=2, alpha_per_target=True)),
        (100, dridge.PCR()),
        (
            4,
            dridge.KernelRidge(
                kernel="rbf", solver="nystrom", n_components=100, fit_intercept=True
            ),
        ),
    ],
    ids=["optimised bands", "wide bands", "pcr", "nystrom"],
)
def test_targets_beyond_the_budget_go_to_a_file(p, model, tmp_path):
    X, Y, _ = problem(p, n=120, t=12_000)
    stored = zarr.create_array(tmp_path / "Y", data=Y, chunks=(120, 500), compressors=None)
    with dridge.set_options(memory_limit="40MB"):
        with pytest.raises(ValueError, match="out="):
            clone(model).fit(X, stored)
        assert peak_of(lambda: model.fit(X, stored, out=tmp_path / "m")) < 40e6
    assert model.score(X, stored) > 0


@pytest.mark.parametrize(
    "model",
    [
        bands(420, alphas=ALPHAS, candidates=CANDIDATES[1:], cv=2, alpha_per_target=True),
        dridge.PCR(3),
    ],
    ids=["bands", "pcr"],
)
def test_coefficients_far_longer_than_the_rows_go_to_a_file_in_short_tiles(model, tmp_path):
    X, Y, _ = problem(420, n=30, t=12_000)
    stored = zarr.create_array(tmp_path / "Y", data=Y, chunks=(30, 500), compressors=None)
    with dridge.set_options(memory_limit="40MB"):
        assert peak_of(lambda: model.fit(X, stored, out=tmp_path / "m")) < 40e6


def test_conjugate_gradients_take_targets_beyond_the_budget_in_batches(tmp_path):
    X, Y, weights = problem(300, n=20, t=2000)
    alpha = np.linspace(1, 9, 2000)
    with dridge.set_options(memory_limit="30MB"):
        model = dridge.Ridge(alpha, solver="cg").fit(X, Y, weights, out=tmp_path / "m")
    assert "follow in tiles" in repr(model.plan_)
    truth = SklearnRidge(alpha).fit(X, Y.astype(float), weights)
    assert_allclose(model.coef_, truth.coef_, atol=1e-7)
    assert_allclose(model.intercept_, truth.intercept_, atol=1e-6)


def test_parts_as_wide_as_each_other_may_differ_in_having_one_alpha():
    X, Y, _ = problem(WIDE, t=4)
    Y[0, :2] = Y[1, 2:] = np.nan
    model = dridge.Ridge([1, 2, 3, 3], missing="per_target").fit(X, Y)
    for j, alpha in enumerate(model.alpha):
        assert_allclose(model.coef_[j], alone(model, X, Y, None, j, alpha=alpha).coef_, atol=1e-10)


def test_landmarks_take_weights_beside_a_target_that_has_no_rows():
    X, Y, weights = problem(TALL, t=2)
    Y[0, 0] = Y[:, 1] = np.nan
    model = EACH_ITS_OWN["all landmarks"](TALL).set_params(missing="per_target")
    own = alone(model, X, Y, weights, 0).log_marginal_likelihood_
    assert model.fit(X, Y, weights).log_marginal_likelihood_ == pytest.approx(own)


def test_a_band_has_no_share_for_a_level_that_a_target_lacks():
    X, Y, _ = problem(2, t=2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "level": pd.Categorical(np.arange(40) % 4)})
    Y[3::4, 1] = np.nan
    model = dridge.BandedRidgeCV([0, 1, 2], penalty_factor=[1, 1, 0], missing="per_target")
    with pytest.warns(UserWarning, match="level"):
        shares = model.fit(frame, Y).predict_bands(frame[3:4])
    assert np.isnan(shares["unpenalised"]).tolist() == [[False, True]]


def test_no_two_parts_are_saved_with_sums_that_differ_by_one_row(tmp_path):
    X, Y, _ = problem(4, t=2)
    Y[7, 1] = np.nan
    without = np.delete(X, 7, axis=0)
    landmarks = dridge.KernelRidge(solver="nystrom", n_components=4, missing="per_target")
    for name, model in {"bands": bands(4, missing="per_target"), "nystrom": landmarks}.items():
        dridge.save(model.fit(X, Y), tmp_path / name)
        root = zarr.open_group(tmp_path / name, mode="r")
        arrays = dict(root[root.attrs["dridge"]["group"]].arrays())
        assert not [path for path in arrays if "posterior" in path]
        for array in [each[:] for each in arrays.values() if each.shape == (4,)]:
            assert not np.allclose(array, without.var(axis=0))
    with pytest.raises(ValueError, match="left out when this model was saved"):
        pickle.loads(pickle.dumps(landmarks)).predict(X, return_std=True)
