"""Fits on a GPU, of data that is on it already or is streamed to it."""

import importlib
import sys

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import scipy.sparse
from sklearn.model_selection import GroupKFold, KFold

import dridge
from tests import cupy_double, devices, internals, stores, truth
from tests.clusters import PATIENCE, forked_cluster, local_cluster
from tests.truth import assert_close

pytestmark = pytest.mark.cuda

SOLVERS = ["gram", "tsqr", "dual"]
ALPHAS = [0.1, 5.0]
KINDS = ["cupy", "cupy by columns", "dask of cupy", "only X", "only y", "numpy", "zarr"]


@pytest.fixture
def held(request, cupy, tmp_path):
    """Puts arrays, of which X is the first, where `request.param` says."""
    kind = request.param

    def one(i, array):
        if kind == "zarr":
            return stores.write(tmp_path / str(i), array, (16, 4)[: array.ndim])
        if kind == "numpy" or kind == ("only X" if i else "only y"):
            return array
        array = cupy.asarray(array, order="F" if kind == "cupy by columns" else "C")
        return da.from_array(array, (16, 4)[: array.ndim]) if kind == "dask of cupy" else array

    with dridge.set_options(device="cuda" if kind in ("numpy", "zarr") else "cpu"):
        yield lambda *arrays: [one(i, array) for i, array in enumerate(arrays)]


def like(values, X, cupy):
    """`values` on the host, after a check that they are held as X is."""
    assert isinstance(values, da.Array) == isinstance(X, da.Array | str)
    if isinstance(values, da.Array):
        assert type(values._meta) is type(getattr(X, "_meta", np.empty(0)))
        X, values = values._meta, values.compute()
    assert type(values) is type(X)
    return cupy.asnumpy(values)


@pytest.mark.each_once
@pytest.mark.parametrize("held", KINDS, indirect=True)
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_criterion_equals_refits(held, solver):
    X, y = truth.regression(40, 6, 2)
    w, groups = truth.weights(40), np.arange(40) % 7
    *inputs, given_groups = held(X, y, w, groups)
    by_group = list(GroupKFold(3).split(X, y, groups))
    for cv, labels, error in [
        ("gcv", None, lambda a: truth.gcv(X, y, a, w)),
        ("loo", None, lambda a: truth.loo_error(X, y, a, w)),
        (3, None, lambda a: truth.cv_error(X, y, a, KFold(3).split(X), w)),
        (3, given_groups, lambda a: truth.cv_error(X, y, a, by_group, w)),
        (GroupKFold(3), given_groups, lambda a: truth.cv_error(X, y, a, by_group, w)),
    ]:
        model = dridge.RidgeCV(ALPHAS, cv=cv, solver=solver).fit(*inputs, groups=labels)
        assert "cuda" in repr(model.plan_)
        assert type(model.coef_) is np.ndarray
        assert_close(model.cv_errors_, [error(alpha) for alpha in ALPHAS], 1e-9)
        assert_close(model.coef_, truth.ridge(X, y, model.alpha_, w)[0])


@pytest.mark.each_once
@pytest.mark.parametrize("held", KINDS, indirect=True)
@pytest.mark.parametrize(("n", "p"), [(40, 6), (18, 25)])
def test_values_for_each_row_come_back_as_x_is_held(held, cupy, n, p):
    X, y = truth.regression(n, p)
    w = truth.weights(n, zeros=0)
    gX, gy, gw = held(X, y, w)
    model = dridge.Ridge(0.5).fit(gX, gy, gw)
    H = truth.hat_matrix(X, 0.5, w)
    residuals, leverage = y - H @ y, np.diag(H)
    assert_close(like(model.predict(gX), gX, cupy), H @ y)
    assert_close(like(model.leverage(gX, gw), gX, cupy), leverage)
    assert_close(like(model.loo_residuals(gX, gy, gw), gX, cupy), residuals / (1 - leverage), 1e-9)
    std = like(model.predict(gX, return_std=True)[1], gX, cupy)
    assert_close(std**2, w @ residuals**2 / (n - leverage.sum()) * leverage / w, 1e-9)
    r2 = 1 - w @ residuals**2 / (w @ (y - np.average(y, weights=w)) ** 2)
    assert_close(model.score(gX, gy, gw), r2)


@pytest.mark.parametrize("held", ["cupy", "dask of cupy", "numpy"], indirect=True)
@pytest.mark.parametrize("solver", SOLVERS)
def test_nan_is_located_or_dropped(held, cupy, solver):
    X, y = truth.regression(40, 6)
    X[33, 5], y[7] = np.nan, np.nan
    with pytest.raises(ValueError, match="X has NaN at row 33, column 5"):
        dridge.Ridge(solver=solver).fit(*held(X, np.nan_to_num(y)))
    gX, gy = held(X, y)
    model = dridge.Ridge(solver=solver, missing="drop").fit(gX, gy)
    assert_close(model.coef_, truth.ridge(X, y, 1.0, ~np.isin(np.arange(40), [7, 33]))[0])
    assert list(np.flatnonzero(np.isnan(like(model.predict(gX), gX, cupy)))) == [33]
    with pytest.raises(ValueError, match="Always missing: y"):
        model.fit(*held(np.ones((40, 6)), y * np.nan))


@pytest.mark.parametrize("dtype", ["f4", "f2", "i2", "u1", "?"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_any_stored_dtype_is_summed_in_float64_and_left_unchanged(cupy, solver, dtype):
    X, y = truth.regression(40, 6)
    X = (np.abs(X * 9) // 1 % 4).astype(dtype)
    gX, gy = cupy.asarray(X), cupy.asarray(y)
    model = dridge.RidgeCV([1.0], cv="loo", solver=solver).fit(gX, gy)
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])
    assert_close(model.predict(gX).get(), X @ model.coef_ + model.intercept_)
    np.testing.assert_array_equal(gX.get(), X)
    np.testing.assert_array_equal(gy.get(), y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_input_is_made_dense_a_tile_at_a_time(cupy, solver):
    X, y = truth.regression(40, 6, offset=0)
    X[X < 1] = 0
    with dridge.set_options(device="cuda"):
        model = dridge.RidgeCV([1.0], cv="loo", solver=solver).fit(scipy.sparse.csr_array(X), y)
        assert_close(model.predict(scipy.sparse.csr_array(X)), truth.hat_matrix(X, 1.0) @ y)
    assert_close(model.cv_errors_, [truth.loo_error(X, y, 1.0)], 1e-9)


def test_summaries_of_both_devices_merge_and_the_model_needs_no_gpu(cupy, tmp_path):
    X, y = truth.regression(40, 6)
    first = dridge.summarize(cupy.asarray(X[:25]), cupy.asarray(y[:25]))
    merged = dridge.Ridge().fit_summary(first + dridge.summarize(X[25:], y[25:]))
    stepwise = dridge.Ridge().partial_fit(X[:9], y[:9]).partial_fit(cupy.asarray(X[9:]), y[9:])
    dridge.save(dridge.Ridge().fit(cupy.asarray(X), y), tmp_path / "model.zarr")
    for model in (merged, stepwise, dridge.load(tmp_path / "model.zarr")):
        assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])


def test_resident_data_never_leaves_the_device(double, cupy):
    X, y = map(cupy.asarray, truth.regression(20_000, 8))
    double.reset()
    model = dridge.RidgeCV(cv=5).fit(X, y)
    model.score(X, model.predict(X))
    assert double.uploaded + double.downloaded < y.nbytes / 4


@pytest.mark.each_once
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((30_000, 40), {"solver": "gram"}),
        ((30_000, 40), {"solver": "tsqr"}),
        ((30_000, 40), {"cv": "loo"}),
        ((30_000, 40), {"cv": KFold(3, shuffle=True, random_state=0)}),
        ((40, 30_000), {"standardize": True}),
    ],
    ids=["gram", "tsqr", "loo", "folds", "dual"],
)
@pytest.mark.parametrize("resident", [False, True])
def test_a_fit_stays_within_the_devices_free_memory(double, cupy, shape, settings, resident):
    X, y = truth.regression(*shape)
    expected = dridge.RidgeCV(ALPHAS, **settings).fit(X, y)
    X = cupy.asarray(X) if resident else X
    double.capacity = double.used + X.nbytes // 3  # beyond which the double raises
    with dridge.set_options(device="cuda"), dask.config.set(num_workers=2):
        model = dridge.RidgeCV(ALPHAS, **settings).fit(X, y)
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert_close(model.coef_, expected.coef_)


def test_a_factor_that_the_device_cannot_hold_is_refused_unread_or_iterated(cupy, tmp_path):
    X, y = truth.regression(400, 360)
    store, pool = stores.counted(tmp_path, X, (100, 360)), cupy.get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + 10**6)
    try:
        refusal = pytest.raises(ValueError, match=r'on the GPU.*or use device="cpu"')
        with dridge.set_options(device="cuda"), refusal:
            dridge.RidgeCV(solver="gram").fit(store, y)
        assert store.passes == 0
        with dridge.set_options(device="cuda"):
            iterated = dridge.Ridge(100.0).fit(store, y)
    finally:
        pool.set_limit(size=0)
    assert iterated.solver_ == "cg"
    assert iterated.coef_ == pytest.approx(dridge.Ridge(100.0).fit(X, y).coef_, abs=1e-6)


#: What distributed's own serializer for CuPy needs, made impossible to import.
NO_HELP = dict.fromkeys(["distributed.protocol.rmm", "distributed.protocol.numba"])


def set_up_worker(**settings):
    sys.modules.update(NO_HELP)
    if not devices.REAL:
        cupy_double.install()
        cupy_double.gpu.state.reset()
        vars(cupy_double.gpu.state).update(settings)


@pytest.fixture(scope="module")
def workers():
    """Workers in other processes, of one thread each, as dask-cuda starts them."""
    with forked_cluster(memory_limit=None) as cluster:
        yield cluster


@pytest.fixture
def client(workers, monkeypatch):
    for name in NO_HELP:
        monkeypatch.setitem(sys.modules, name, None)
    with distributed.Client(workers) as client:
        client.run(set_up_worker)
        yield client


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_client_without_cupy_drives_workers_with_gpus(client, monkeypatch, tmp_path, solver):
    monkeypatch.setitem(sys.modules, "cupy", None)
    internals.set_thresholds(monkeypatch, gpu_smallest_order=1)
    X, y = truth.regression(40, 6)
    path = stores.write(tmp_path, X, (16, 4))
    with dridge.set_options(device="cuda"):
        model = dridge.RidgeCV([2.0], cv="loo", solver=solver).fit(path, y)
        predictions = model.predict(path).compute()
    assert "2 workers of 1 thread (cuda" in repr(model.plan_)
    assert_close(model.cv_errors_, [truth.loo_error(X, y, 2.0)], 1e-9)
    assert_close(predictions, truth.hat_matrix(X, 2.0) @ y)


@pytest.mark.parametrize("persisted", [False, True])
def test_cupy_chunks_on_a_cluster(client, cupy, persisted):
    X, y = truth.regression(40, 6)
    gX = cupy.asarray(X)
    gX = da.from_array(gX, (16, 6)).persist() if persisted else gX
    model = dridge.Ridge().fit(gX, y)
    assert_close(like(model.predict(gX), gX, cupy), truth.hat_matrix(X, 1.0) @ y)


def test_a_lazy_cupy_result_is_computed_on_a_cluster_that_came_later(cupy, request):
    X, y = truth.regression(40, 6)
    with dask.config.set(scheduler="threads"):
        lazy = dridge.Ridge().fit(X, y).predict(da.from_array(cupy.asarray(X), (16, 6)))
    result = request.getfixturevalue("client").compute(lazy).result(PATIENCE)
    assert_close(result.get(), truth.hat_matrix(X, 1.0) @ y)


def test_a_worker_that_joins_later_sends_cupy_arrays_before_it_has_run_a_task_of_ours(cupy):
    def install():
        # Defined here to be sent by value: importing this module would import the engine.
        sys.modules.update(no_help)
        if not real:
            importlib.import_module("tests.cupy_double").install()

    no_help, real = NO_HELP, devices.REAL
    X, y = truth.regression(40, 6)
    with local_cluster(1, memory_limit=None) as cluster, distributed.Client(cluster) as client:
        client.run(install)
        dridge.Ridge().fit(cupy.asarray(X), y)
        client.restart()
        client.run(install)
        chunk = client.submit(lambda: importlib.import_module("cupy").asarray(X))
        np.testing.assert_array_equal(chunk.result(PATIENCE).get(), X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 0}, r"On the worker at tcp://127.0.0.1:\d+: .* needs an NVIDIA GPU"),
        ({"capacity": 1000}, "needs .* on the GPU"),
    ],
)
def test_the_worst_workers_gpu_decides(client, double, settings, message):
    client.run(set_up_worker, workers=list(client.nthreads())[:1], **settings)
    with dridge.set_options(device="cuda"), pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(*truth.regression(400, 60))
