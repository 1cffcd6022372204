"""The CUDA backend's routines and transfers, and its errors."""

import logging
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dridge
from dridge.backends import Workspace, get_backend
from dridge.core.arrays import to_host
from tests import internals, truth
from tests.truth import assert_close

pytestmark = pytest.mark.cuda


@pytest.mark.both_devices
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-14), ("f4", 2e-6)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 1), (7, 0), (40, 3), (100, 9), (50, 20)])
def test_products_accumulate(device, shape, order, dtype, tolerance, monkeypatch):
    internals.set_thresholds(monkeypatch, gpu_float32_terms=16)
    backend, rng, p = get_backend(device), np.random.default_rng(0), shape[1]
    X, Y, xp = rng.normal(size=shape).astype(dtype), rng.normal(size=(shape[0], 2)), backend.xp
    gram, product = xp.ones((p, p)), xp.ones((p, 2))
    backend.add_gram(gram, xp.asarray(X, order=order))
    backend.add_product(product, xp.asarray(X), xp.asarray(Y.astype(dtype)))
    X = X.astype(float)
    assert_close(np.tril(to_host(gram)), np.tril(1 + X.T @ X), tolerance)
    assert_close(to_host(product), 1 + X.T @ Y, tolerance)


@pytest.mark.both_devices
@pytest.mark.parametrize("t", [0, 3])
@pytest.mark.parametrize("shape", [(1, 4), (4, 4), (9, 4), (90, 4), (5, 0)])
def test_triangles_keep_every_cross_product(device, shape, t, monkeypatch):
    internals.set_thresholds(monkeypatch, gpu_most_entries=100)
    backend, rng = get_backend(device), np.random.default_rng(0)
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], t))
    copies = (backend.xp.asarray(each.copy(order="F")) for each in (X, Y))
    r, top, rss = map(to_host, backend.triangularize(*copies))
    assert r.shape == (min(shape), shape[1])
    assert not np.tril(r, -1).any()
    assert_close(r.T @ r, X.T @ X, 1e-14)
    assert_close(r.T @ top, X.T @ Y, 1e-14)
    assert_close((top**2).sum(axis=0) + rss, (Y**2).sum(axis=0), 1e-14)


@pytest.mark.both_devices
def test_decompositions_come_back_to_the_host(device):
    backend, matrix = get_backend(device), np.random.default_rng(0).normal(size=(30, 20))
    left, d, right = backend.svd(matrix)
    assert_close(left * d @ right, matrix, 1e-13)
    values, vectors = backend.eigh(np.triu(matrix.T @ matrix))
    assert_close(values, d[::-1] ** 2, 1e-13)
    assert_close(vectors * values @ vectors.T, matrix.T @ matrix, 1e-13)


def test_a_triangle_beyond_32_bit_sizes_is_refused(cupy, monkeypatch):
    internals.set_thresholds(monkeypatch, gpu_most_entries=100)
    with pytest.raises(ValueError, match="10 columns is beyond cuSOLVER's 32-bit sizes"):
        dridge.Ridge(solver="tsqr").fit(*map(cupy.asarray, truth.regression(30, 10)))


LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[::-1, ::2],
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
}
TILES = st.tuples(
    st.integers(1, 40),
    st.integers(0, 9),
    st.sampled_from(["f8", "f4", "f2", ">f8", "g", "i8", "u1", "?"]),
    st.sampled_from(list(LAYOUTS)),
)


@given(tiles=st.lists(TILES, max_size=6))
def test_uploads_arrive_whatever_their_layout(cupy, monkeypatch, tiles):
    internals.set_thresholds(monkeypatch, gpu_piece_bytes=64)
    backend, rng, workspace = get_backend("cuda"), np.random.default_rng(0), Workspace()
    sent, kept = [], []
    with backend.running():
        upload = backend.uploader(workspace)
        for rows, width, dtype, layout in tiles:
            tile = LAYOUTS[layout](rng.integers(0, 99, (rows, width)).astype(dtype))
            first, nothing, second = upload(tile, None, tile[:, :1])
            assert nothing is None
            sent += [tile, tile[:, :1]]
            kept += [first.copy(), second.copy()]  # queued work, which the host does not wait for
    for host, device in zip(sent, kept, strict=True):
        np.testing.assert_array_equal(device.get(), host)


@pytest.mark.parametrize(("solver", "routine"), [("gram", "syrk"), ("tsqr", "qr")])
def test_host_data_is_streamed_once_and_only_summaries_return(double, monkeypatch, solver, routine):
    internals.set_thresholds(monkeypatch, gpu_tile_bytes=1)
    X, y = truth.regression(20_480, 8)
    with dridge.set_options(device="cuda"):
        model = dridge.Ridge(solver=solver).fit(X, y)
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])
    assert double.streamed == X.nbytes + y.nbytes
    assert double.uploaded - double.streamed < 2000
    assert double.downloaded < 2500  # one summary, and its sums each time that the rows double
    assert double.most_in_flight == 2
    assert double.calls[routine] == 20
    assert not double.calls["copy for syrk"]


def test_the_dual_hands_syrk_its_panels_as_they_lie(double):
    with dridge.set_options(device="cuda"):
        dridge.Ridge().fit(*truth.regression(20, 300))
    assert double.calls["syrk"] == 1
    assert not double.calls["copy for syrk"]


@pytest.mark.parametrize(("solver", "routine"), [("gram", "eigh"), ("tsqr", "svd")])
def test_only_large_decompositions_go_to_the_device(double, monkeypatch, solver, routine):
    internals.set_thresholds(monkeypatch, gpu_smallest_order=260)
    with dridge.set_options(device="cuda"):
        for p, calls in ((259, 0), (260, 1)):
            X, y = truth.regression(600, p)
            model = dridge.RidgeCV([1.0], solver=solver).fit(X, y)
            assert double.calls[routine] == calls
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize("routine", ["eigh", "svd"])
def test_a_decomposition_that_does_not_fit_is_left_to_the_cpu_aloud(double, cupy, caplog, routine):
    matrix, double.capacity = np.diag(np.arange(1.0, 31)), double.used + 20_000
    with caplog.at_level(logging.WARNING, "dridge"):
        result = getattr(get_backend("cuda"), routine)(matrix)
    assert_close(np.sort(result[routine == "svd"]), np.arange(1.0, 31))
    assert "30 × 30 matrix is too large to decompose on the GPU" in caplog.text


@pytest.mark.parametrize("routine", ["eigh", "svd", "triangularize"])
def test_a_failure_of_cusolver_is_raised(double, cupy, routine):
    double.solver_fails = True
    arguments = [cupy.ones((3, 3))] * 2 if routine == "triangularize" else [np.eye(3)]
    with pytest.raises(np.linalg.LinAlgError):
        getattr(get_backend("cuda"), routine)(*arguments)


def test_threads_use_the_callers_gpu_and_workers_their_own(double, cupy):
    double.count = 2
    with cupy.cuda.Device(1), dridge.set_options(device="cuda"):
        dridge.Ridge().fit(*truth.regression(30, 3))
        shipped = pickle.loads(pickle.dumps(get_backend("cuda", "float32")))
    assert double.devices == {1}
    with shipped.running():
        assert (cupy.cuda.Device().id, shipped.dtype) == (0, np.float32)


def test_inputs_made_on_the_callers_own_stream_are_waited_for(cupy):
    X, y = truth.regression(30, 3)
    with cupy.cuda.Stream(non_blocking=True):
        doubled = cupy.asarray(X) * 2
        model = dridge.Ridge().fit(doubled, y)
        predictions = (model.predict(doubled) + 1).get()
    coef, intercept = truth.ridge(2 * X, y, 1.0)
    assert_close(predictions, 2 * X @ coef + intercept + 1)


@pytest.mark.parametrize(
    ("missing", "message"),
    [("cupy", "cuda12 or cuda13 extra"), ("cupy.cublas", "CUDA Toolkit"), ("gpu", "NVIDIA driver")],
)
def test_what_is_missing_is_named(double, monkeypatch, missing, message):
    X, y = truth.regression(30, 3)
    model = dridge.Ridge().fit(X, y)
    if missing == "gpu":
        double.count = 0
    else:
        monkeypatch.setitem(sys.modules, missing, None)
    with dridge.set_options(device="cuda"):
        for call in (model.fit, model.score, dridge.summarize, lambda X, _: model.predict(X)):
            with pytest.raises(ValueError, match=message):
                call(X, y)
