"""Kernel fits from stores, on workers and within a budget."""

import tracemalloc

import dask.array as da
import dask.config
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from sklearn import kernel_ridge

import dridge
from dridge import KernelRidge, KernelRidgeCV
from tests import stores
from tests.kernel_truth import rbf, waves
from tests.truth import assert_close

SOLVERS = ["exact", "cg", "nystrom"]


def model_of(solver, **others):
    parameters = {"kernel": "rbf", "fit_intercept": True, "n_components": 150, "random_state": 0}
    return KernelRidge(0.1, solver=solver, **parameters | others)


@pytest.mark.parametrize("solver", SOLVERS)
def test_stores_and_sparse_input_give_the_same_model(tmp_path, solver):
    X, y, w, _ = waves(600)
    X, w[::7] = X.astype(np.float32), 0
    expected = model_of(solver).fit(X, y, w).predict(X)
    path = stores.write(tmp_path / "X", X, (70, 3))
    model = model_of(solver).fit(path, stores.write(tmp_path / "y", y, (99,)), da.from_array(w, 50))
    lazy = model.predict(path)
    assert isinstance(lazy, da.Array)
    assert_close(lazy.compute(), expected, 1e-8)
    if solver != "cg":
        std = model.predict(X, return_std=True)[1]
        assert_close(model.predict(path, return_std=True)[1].compute(), std)
    sparse = scipy.sparse.csr_array(X)
    assert_close(model_of(solver).fit(sparse, y, w).predict(sparse), expected, 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_on_workers(client, tmp_path, solver):
    X, y, w, _ = waves(2400 if solver == "cg" else 500, p=2)
    path = stores.write(tmp_path / "X", X, (200, 2))
    model = model_of(solver).fit(path, y, w)
    last = model.plan_.passes[-1]
    assert "2 workers" in last.where
    assert last.n_tasks > 1 or solver != "cg"
    found = model.predict(path).compute()
    with dask.config.set(scheduler="threads"):
        assert_close(found, model_of(solver).fit(X, y, w).predict(X), 1e-6)


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_auto_takes_cg_where_the_matrix_does_not_fit():
    X, y, _, new = waves(2500, p=6)
    model = KernelRidge(0.5, kernel="rbf")
    with dridge.set_options(memory_limit="20MB"):
        _, peak = peak_of(lambda: model.fit(X, y))
    assert model.solver_ == "cg"
    assert peak < model.plan_.memory <= 20e6
    assert 1 < model.n_iter_ < 60
    assert len(model.plan_.passes) == 2
    assert "preconditioner has rank" in repr(model.plan_)
    expected = kernel_ridge.KernelRidge(0.5, kernel="rbf").fit(X, y).predict(new)
    assert_close(model.predict(new), expected, 1e-6)

    few = model.n_iter_
    assert model.set_params(solver="cg").fit(X, y).n_iter_ < few  # a larger preconditioner
    with dridge.set_options(memory_limit="70MB"):
        _, peak = peak_of(lambda: model.set_params(solver="auto").fit(X, y))
    assert model.solver_ == "exact"
    assert peak < 1.15 * 8 * 2500**2  # factored in place


@pytest.mark.parametrize(
    ("model", "limit", "message"),
    [
        (KernelRidge(solver="exact"), "30MB", 'solver="cg"'),
        (KernelRidgeCV(), "200MB", 'solver="nystrom"'),
        (KernelRidge(solver="nystrom"), "100MB", "memory_limit"),
        (KernelRidge(), "2MB", 'solver="nystrom"'),
    ],
)
def test_what_does_not_fit_is_refused_unread(tmp_path, model, limit, message):
    X, y, _, _ = waves(3000)
    store = stores.counted(tmp_path / "X", X, (500, 4))
    with dridge.set_options(memory_limit=limit), pytest.raises(ValueError, match=message):
        model.fit(store, y)
    assert store.passes == 0


def test_cg_warns_when_it_stops_early():
    X, y, _, _ = waves(900, p=8)
    with pytest.warns(dridge.AccuracyWarning, match="did not converge"):
        model = KernelRidge(1e-3, kernel="rbf", solver="cg", max_iter=2).fit(X, y)
    assert model.n_iter_ == 2


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("gamma", [0.02, 0.6], ids=["overlapping", "apart"])
def test_rounding_does_not_decide_the_order_of_the_landmarks(gamma, intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 30)), rng.normal(size=40)
    settings = {"gamma": gamma, "fit_intercept": intercept, "n_components": 20}
    expected = model_of("nystrom", **settings).fit(X, y)
    for _ in range(5):
        model = model_of("nystrom", **settings).fit(X * (1 + 2e-16 * rng.normal(size=X.shape)), y)
        assert_close(model.X_fit_, expected.X_fit_)
        assert_close(model.dual_coef_, expected.dual_coef_)


def test_nystrom_is_ridge_on_the_landmarks_span():
    X, y, w, new = waves(700)
    model = model_of("nystrom", gamma=0.6, n_components=40, fit_intercept=False).fit(X, y, w)
    landmarks = model.X_fit_
    assert len(np.unique(landmarks, axis=0)) == 40
    assert np.isin(landmarks, X).all()
    own, across, at_new = (rbf(each, landmarks, 0.6) for each in (landmarks, X, new))
    system = across.T @ (w[:, None] * across) + 0.1 * own
    missed = 1 - np.einsum("ij,ji->i", at_new, np.linalg.solve(own, at_new.T))
    variance = missed + 0.1 * np.einsum("ij,ji->i", at_new, np.linalg.solve(system, at_new.T))
    mean, std = model.predict(new, return_std=True)
    assert_close(mean, at_new @ np.linalg.solve(system, across.T @ (w * y)), 1e-8)
    assert_close(std, np.sqrt(model.signal_variance_ * variance), 1e-8)

    covariance = across @ np.linalg.solve(own, across.T) + np.diag(0.1 / w)
    density = scipy.stats.multivariate_normal(cov=model.signal_variance_ * covariance)
    assert model.log_marginal_likelihood_ == pytest.approx(density.logpdf(y), rel=1e-9)


def test_landmarks_are_a_fair_sample_of_the_rows_that_count():
    X = np.arange(4000.0)[:, None]
    weights = (np.arange(4000) % 2).astype(float)
    drawn = [
        model_of("nystrom", random_state=seed).fit(X, X[:, 0], weights).X_fit_ for seed in range(3)
    ]
    assert all((rows % 2 == 1).all() for rows in drawn)
    assert len(np.unique(drawn)) > 350
    assert scipy.stats.kstest(np.ravel(drawn), "uniform", (0, 4000)).pvalue > 0.01


@pytest.mark.parametrize(
    "model",
    [
        *map(model_of, SOLVERS),
        KernelRidgeCV([0.1, 1], gammas=[0.1, 1], kernel="matern32", cv=3, alpha_per_target=True),
    ],
)
def test_save_and_load(tmp_path, model):
    X, y, w, new = waves(200, t=2)
    dridge.save(model.fit(X, y, w), tmp_path / "model.zarr")
    loaded, std = dridge.load(tmp_path / "model.zarr"), model.solver_ != "cg"
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(*(m.predict(new, return_std=std) for m in (loaded, model)))


def test_a_checkpoint_resumes_cg(tmp_path):
    X, y, _, new = waves(400, p=8)
    model = KernelRidge(0.01, kernel=Interrupted(), solver="cg")
    expected, calls = model.fit(X, y).predict(new), Interrupted.calls
    with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
        Interrupted.calls, Interrupted.most = 0, calls - 12
        with pytest.raises(InterruptedError):
            model.fit(X, y)
        Interrupted.calls = 0  # starting afresh would be interrupted again
        np.testing.assert_array_equal(model.fit(X, y).predict(new), expected)


class Interrupted:
    """An RBF kernel that fails after so many calls."""

    calls, most = 0, np.inf

    def __call__(self, A, B):
        Interrupted.calls += 1
        if Interrupted.calls > Interrupted.most:
            raise InterruptedError
        return rbf(A, B, 0.2)
