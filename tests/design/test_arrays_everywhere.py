"""Each view stands for its matrix under every solver and criterion, when saved, and anywhere."""

from importlib.util import find_spec

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import dridge
from tests import genetics, internals
from tests.design.test_lags import by_hand
from tests.design.test_means import filled
from tests.internals import cut_tiles
from tests.stores import write
from tests.truth import assert_close

N = 24
rng = np.random.default_rng(0)
A, COUNTS = rng.normal(size=(N + 6, 5)), genetics.calls(N + 6, 30)
y, w = rng.normal(size=N), rng.uniform(0.5, 2, N)
ROWS, RUNS = rng.permutation(N + 6)[:N], np.arange(N) // 9
GRID = [0.3, 3, 30]
#: A GPU machine need not have them.
HAS_GENETICS = all(map(find_spec, ("bed_reader", "bio2zarr")))


def genotypes(path):
    bed = genetics.write_bed(path / "cohort.bed", COUNTS)
    vcz = genetics.write_vcz(bed, variants_chunk_size=7, samples_chunk_size=11)
    blocks = {"a": A[:, :2], "bed": dridge.genotypes(bed), "vcz": dridge.genotypes(vcz)}
    dense = filled(np.hstack([A[:, :2], COUNTS, COUNTS])[ROWS], w)
    return dridge.select(blocks, rows=ROWS), dense, "mean"


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """By name: the view, the matrix that it stands for, and what NaN means."""
    path = tmp_path_factory.mktemp("views")
    for i, part in enumerate(np.split(A[:N], [2, 11])):
        np.save(path / f"part-{9 + i}.npy", part)
    turned = dridge.select(write(path / "T", A.T, (2, 7)), sample_dim=1, rows=slice(N))
    chosen = dridge.select(da.from_array(A, (7, 2)), rows=ROWS, columns=[4, 0, 1])
    return {
        "genotypes": genotypes(path) if HAS_GENETICS else None,
        "lags": (
            dridge.lagged(turned, [0, 2, -1], groups=RUNS, fill=0),
            by_hand(A[:N], [0, 2, -1], RUNS),
            "raise",
        ),
        "files": (
            {"files": str(path / "part-*.npy"), "chosen": chosen},
            np.hstack([A[:N], A[ROWS][:, [4, 0, 1]]]),
            "mean",
        ),
    }


needs_genetics = pytest.mark.skipif(not HAS_GENETICS, reason="needs bed-reader and bio2zarr")
VIEWS = [pytest.param("genotypes", marks=needs_genetics), "lags", "files"]
MODELS = {
    "gram": dridge.Ridge(solver="gram"),
    "tsqr": dridge.Ridge(solver="tsqr", standardize=True),
    "dual": dridge.Ridge(solver="dual"),
    "cg": dridge.Ridge(solver="cg"),
    "gcv": dridge.RidgeCV(GRID),
    "reml": dridge.RidgeCV(GRID, cv="reml", solver="dual"),
    "loo": dridge.RidgeCV(GRID, cv="loo"),
    "folds": dridge.RidgeCV(GRID, cv=3, standardize=True),
    "classifier": dridge.RidgeClassifierCV(GRID),
    "pcr": dridge.PCR(3),
    "kernel": dridge.KernelRidgeCV(GRID, kernel="rbf"),
    "nystrom": dridge.KernelRidge(kernel="rbf", solver="nystrom", n_components=9, random_state=0),
}


def check(name, view, dense, missing):
    target = y > 0 if name == "classifier" else y
    model = clone(MODELS[name]).set_params(missing=missing).fit(view, target, w)
    expected = clone(MODELS[name]).fit(dense, target, w)
    for result in ("coef_", "dual_coef_", "cv_errors_"):
        if hasattr(expected, result):
            assert_close(getattr(model, result), getattr(expected, result), 1e-7)
    assert_close(np.asarray(model.predict(view), float), expected.predict(dense) * 1.0, 1e-7)
    assert model.score(view, target) == pytest.approx(expected.score(dense, target), abs=1e-7)
    return model, expected


@pytest.mark.each_once
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("view", VIEWS)
def test_every_model(views, view, name):
    check(name, *views[view])


@pytest.mark.parametrize("view", VIEWS)
def test_a_saved_model_predicts_the_same(views, view, tmp_path):
    model, expected = check("gcv", *views[view])
    dridge.save(model.set_params(store_basis=True), tmp_path / "model.zarr")
    loaded, (X, dense, _) = dridge.load(tmp_path / "model.zarr"), views[view]
    std = np.asarray(loaded.predict(X, return_std=True)[1])
    is_whole = ~np.isnan(COUNTS[ROWS]).any(axis=1) if view == "genotypes" else np.ones(N, bool)
    assert np.isnan(std[~is_whole]).all()
    assert_close(std[is_whole], expected.predict(dense[is_whole], return_std=True)[1])
    assert_close(loaded.with_alpha(2.0).predict(X), expected.with_alpha(2.0).predict(dense))
    assert loaded.to_xarray().identical(model.to_xarray())


@pytest.mark.each_once
@pytest.mark.parametrize("name", ["gram", "dual"])
@pytest.mark.parametrize("view", VIEWS)
def test_on_workers(client, views, view, name):
    check(name, *views[view])


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("name", ["gram", "dual"])
@pytest.mark.parametrize("view", VIEWS)
def test_in_small_tiles_on_either_device(views, view, name, monkeypatch):
    cut_tiles(monkeypatch, 5)
    check(name, *views[view])


@pytest.mark.cuda
@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_views_of_arrays_on_the_gpu(cupy, solver):
    chosen = dridge.select(cupy.asarray(COUNTS), rows=ROWS, columns=[3, 1, 8])
    lags = dridge.lagged(cupy.asarray(A[:N]), [1, 2], fill=0)
    X = {"host": A[:N], "chosen": chosen, "lags": lags}
    dense = np.hstack([A[:N], filled(COUNTS[ROWS][:, [3, 1, 8]]), by_hand(A[:N], [1, 2])])
    model = dridge.Ridge(solver=solver, missing="mean").fit(X, y)
    assert_close(model.predict(X).get(), dridge.Ridge().fit(dense, y).predict(dense), 1e-8)


@needs_genetics
@pytest.mark.parametrize("name", ["gram", "dual"])
def test_a_checkpoint_resumes(views, name, tmp_path, monkeypatch):
    internals.aim_for_tasks(monkeypatch, 4)
    cut_tiles(monkeypatch, 5)
    X, dense, missing = views["genotypes"]
    model = clone(MODELS[name]).set_params(missing=missing)
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        with monkeypatch.context() as patch:
            internals.replace(patch, "remove a checkpoint", lambda *_: None)  # as after a crash
            model.fit(X, y, w)
        with pytest.raises(ValueError, match="other inputs"):
            model.fit(dridge.select(X, rows=slice(None, None, -1)), y, w)
        model.fit(X, y, w)
    assert_close(model.coef_, clone(MODELS[name]).fit(dense, y, w).coef_, 1e-8)
