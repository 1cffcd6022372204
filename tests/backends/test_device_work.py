"""How much a GPU is asked to do: launches, copies and waits, and the bytes that they touch.

Rows and tiles are scaled down together, so the counts are those of the full size.
"""

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import KFold

import dridge
from dridge.backends import batched
from tests import internals, truth
from tests.truth import assert_close

pytestmark = pytest.mark.cuda


@pytest.fixture
def shrink(monkeypatch):
    def by(factor, name="gpu_tile_bytes"):
        internals.set_thresholds(monkeypatch, **{name: internals.threshold(name) // factor})

    return by


@pytest.mark.parametrize(("mean", "crossings"), [(0, 2), (100, 3)])
def test_ten_million_resident_rows_take_few_crossings(double, cupy, shrink, mean, crossings):
    shrink(100)
    rows = np.random.default_rng(0).normal(mean, size=(100_000, 65))
    X, y = cupy.asarray(rows[:, :64]), cupy.asarray(rows[:, 64])
    double.reset()
    summary = dridge.summarize(X, y)
    assert double.operations <= 150
    # The rest is y, the column of ones, and the runs' products, which do not shrink with the rows.
    assert double.crossed < (crossings + 0.4) * X.nbytes
    assert double.calls["batched gemm"] > 0
    model = dridge.Ridge().fit_summary(summary)
    assert_close(model.coef_, truth.ridge(rows[:, :64], rows[:, 64], 1.0)[0], 1e-9)


def test_float32_takes_no_more_operations_and_copies_no_operand(double, cupy, shrink, monkeypatch):
    shrink(1024)  # a million rows of 1,024 columns, in 32 times fewer of each
    for name in ("gpu_float32_terms", "gpu_block_side", "gpu_shortest_run"):
        shrink(32, name)
    internals.set_thresholds(monkeypatch, gpu_joint_width=8)
    X, y, operations = *truth.regression(31_250, 32), {}
    for precision in ("float64", "float32"):
        inputs = [cupy.asarray(each.astype(precision)) for each in (X, y)]
        double.reset()
        with dridge.set_options(precision=precision):
            dridge.summarize(*inputs)
        operations[precision] = double.operations
        assert not any(count for name, count in double.calls.items() if name.startswith("copy"))
    assert operations["float32"] <= operations["float64"] < 300
    assert double.longest_float32_sum <= 32


@pytest.mark.parametrize(
    ("cv", "bytes_per_row"),
    [("gcv", 0), ("loo", 0), (3, 0), ("groups", 0), (KFold(3, shuffle=True, random_state=0), 1)],
    ids=str,
)
def test_weights_labels_and_targets_stay_on_the_device(double, cupy, cv, bytes_per_row):
    n = 60_000
    (X, y), w, groups = truth.regression(n, 3), truth.weights(n), np.arange(n) % 7
    groups, cv = (groups, 3) if cv == "groups" else (None, cv)
    expected = dridge.RidgeCV([0.1, 5.0], cv=cv).fit(X, y, w, groups=groups)
    *inputs, groups = (each if each is None else cupy.asarray(each) for each in (X, y, w, groups))
    double.reset()
    model = dridge.RidgeCV([0.1, 5.0], cv=cv).fit(*inputs, groups=groups)
    assert double.downloaded < n / 4
    assert double.uploaded < n * (bytes_per_row + 1 / 4)
    assert_close(model.cv_errors_, expected.cv_errors_)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(("rows", "p", "t"), [(slice(0, 24), 5, 3), (slice(3, 20), 1, 4)])
def test_runs_are_multiplied_where_they_lie(cupy, dtype, orders, rows, p, t):
    rng = np.random.default_rng(0)
    both = [rng.integers(-9, 9, (24, width)).astype(dtype) for width in (p, t)]
    held = [cupy.asarray(a, order=order)[rows] for a, order in zip(both, orders, strict=True)]
    left, right = (each[rows] for each in both)
    expected = [left[i : i + 8].T @ right[i : i + 8] for i in range(0, len(left), 8)]
    np.testing.assert_array_equal(batched.products_of_runs(*held, 8).get(), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4"])
@pytest.mark.parametrize("shape", [(30_000, 20), (60, 10_000)], ids=["tall", "wide"])
def test_narrow_values_are_uploaded_as_stored(double, dtype, shape):
    X, y = np.random.default_rng(0).integers(0, 2, shape).astype(dtype), np.arange(shape[0]) % 5.0
    with dridge.set_options(device="cuda"):
        model = dridge.Ridge(store_basis=False).fit(X, y)
        passes = sum(each.shape == shape for each in model.plan_.passes)
        assert double.streamed <= passes * X.nbytes + y.nbytes
        double.reset()
        model.predict(X)
    assert double.streamed == X.nbytes


@pytest.mark.parametrize(
    "model",
    [dridge.Ridge(solver="cg"), dridge.KernelRidge(kernel="rbf", solver="cg")],
    ids=["linear", "kernel"],
)
def test_an_iteration_makes_no_new_threads_or_handles(double, model):
    X, y = truth.regression(1200, 90)
    X = da.from_array(X * np.geomspace(0.01, 1, 90), (300, 90))  # which is never read in place
    with dridge.set_options(device="cuda"), dask.config.set(num_workers=2):
        model.fit(X, y)
    assert model.n_iter_ > 4
    assert len(double.handles) <= 4  # the caller's, and pools of one and of two


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("limit", [7, 12, 40])
def test_pinned_memory_is_part_of_the_plan(double, monkeypatch, order, limit):
    internals.set_thresholds(monkeypatch, gpu_piece_bytes=2**20)
    X = np.asarray(np.random.default_rng(0).normal(size=(300_000, 3)), order=order)
    with dridge.set_options(device="cuda", memory_limit=f"{limit}MB"):
        (plan,) = dridge.Ridge().fit(X, X[:, 0] ** 2).plan_.passes
    assert 0 < double.pinned <= plan.concurrency * 4 * 2**20
    # What a task costs whatever its data is not available for pinning.
    assert double.pinned + plan.concurrency * 4 * 2**20 <= plan.memory <= limit * 10**6
