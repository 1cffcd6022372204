"""Wide data on disk, and what a dual fit keeps."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

import dridge
from tests import internals, stores, truth
from tests.truth import assert_close

ALPHAS = [0.5, 40.0]


def dense_dual(X, y, alpha):
    centred = X - X.mean(axis=0, dtype=float)
    return centred.T @ np.linalg.solve(centred @ centred.T + alpha * np.eye(len(X)), y - y.mean())


def test_a_store_chunked_by_whole_rows_is_never_held_whole(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (200, 30_000)).astype(float), rng.normal(size=200)
    store = stores.write(tmp_path / "X", X, (10, 30_000))
    dridge.Ridge().fit(X[:3, :9], y[:3])  # so that no import is measured
    with dridge.set_options(memory_limit="40MB"):
        tracemalloc.start()
        model = dridge.Ridge(store_basis=False).fit(store, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 40e6 < X.nbytes
    decodes = [each.decodes for each in model.plan_.passes if each.name.startswith("dual")]
    assert min(decodes) > 1
    assert f"decoded {decodes[0]} times" in str(model.plan_)
    assert_close(model.coef_, dense_dual(X, y, 1.0))


@pytest.mark.parametrize("standardize", [False, True])
def test_a_transposed_dask_view_fits_and_predicts_lazily(tmp_path, standardize):
    (X, y), w = truth.regression(24, 300, 2), truth.weights(24)
    store = stores.counted(tmp_path / "features", X.T.copy(), (70, 24))
    view = da.from_zarr(store).T
    model = dridge.RidgeCV(ALPHAS, standardize=standardize).fit(view, y, w)
    assert (model.solver_, store.passes) == ("dual", 1)
    coef, intercept = truth.ridge(X, y, model.alpha_, w, standardize=standardize)
    assert_close(model.coef_, coef)
    predictions = model.predict(view)
    assert isinstance(predictions, da.Array)
    assert store.passes == 1
    assert_close(predictions.compute(), X @ coef.T + intercept)


@pytest.mark.parametrize(
    ("shape", "store_basis", "largest", "kept"),
    [
        ((14, 40), "auto", 10**6, True),
        ((14, 40), "auto", 100, False),
        ((14, 40), True, 100, True),
        ((14, 40), False, 10**6, False),
        ((40, 6), "auto", 100, True),
        ((40, 6), False, 10**6, False),
    ],
)
def test_store_basis(monkeypatch, shape, store_basis, largest, kept):
    internals.set_thresholds(monkeypatch, basis_bytes=largest)
    X, y = truth.regression(*shape, 2)
    chosen = dridge.RidgeCV(ALPHAS, alpha_per_target=True, store_basis=store_basis).fit(X, y)
    given = dridge.Ridge(ALPHAS, store_basis=store_basis).fit(X, y)
    assert_close(chosen.path_.coef(), [truth.ridge(X, y, alpha)[0] for alpha in ALPHAS])
    for j in range(2):
        assert_close(chosen.coef_[j], truth.ridge(X, y[:, j], chosen.alpha_[j])[0])
        assert_close(given.coef_[j], truth.ridge(X, y[:, j], ALPHAS[j])[0])
    if kept:
        assert_close(chosen.path_.coef(3.0), truth.ridge(X, y, 3.0)[0])
        assert_close(given.leverage(X)[:, 0], np.diagonal(truth.hat_matrix(X, ALPHAS[0])))
        return
    with pytest.raises(ValueError, match="store_basis=True"):
        chosen.path_.coef(3.0)
    with pytest.raises(ValueError, match="store_basis=True"):
        given.predict(X, return_std=True)


def test_what_is_kept_gives_way_to_the_budget_unless_it_was_asked_for(tmp_path):
    X, y = truth.regression(60, 20_000)
    store = stores.counted(tmp_path / "X", X, (60, 2000))
    with dridge.set_options(memory_limit="24MB"):
        with pytest.raises(ValueError, match=r"needs .* of memory"):
            dridge.RidgeCV(store_basis=True).fit(store, y)
        assert store.passes == 0
        model = dridge.RidgeCV().fit(store, y)
    assert "only the chosen ones are kept" in str(model.plan_)
    assert_close(model.coef_, dense_dual(X, y, model.alpha_))


@pytest.mark.parametrize(
    "settings",
    [{}, {"standardize": True, "penalty_factor": [0, 3, 0] + [1] * 27}],
    ids=["plain", "factors"],
)
def test_partial_fit_continues_from_a_dual_fit(settings):
    (X, y), w = truth.regression(50, 30, 2), truth.weights(50)
    X[:12, 5] = 0.1
    model = dridge.RidgeCV(ALPHAS, cv="gcv", **settings).fit(X[:12], y[:12], w[:12])
    assert model.solver_ == "dual"
    model.partial_fit(X[12:], y[12:], w[12:])
    coef, intercept = truth.ridge(X, y, model.alpha_, w, **settings)
    assert_close(model.coef_, coef)
    assert_close(model.predict(X), X @ coef.T + intercept)
    assert_close(model.cv_errors_[0], truth.gcv(X, y, ALPHAS[0], w, **settings), 1e-9)


@pytest.mark.parametrize("setting", ["store_basis", "fit_intercept"])
def test_partial_fit_refuses_a_dual_fit_that_kept_too_little(setting):
    X, y = truth.regression(12, 30)
    with pytest.raises(ValueError, match="cannot continue"):
        dridge.Ridge(**{setting: False}).fit(X, y).partial_fit(X, y)
