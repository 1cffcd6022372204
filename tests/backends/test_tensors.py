"""CUDA tensors of torch and JAX. Without a GPU, stand-ins that export a CuPy array play them."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.model_selection import KFold

import dridge
from tests import devices, truth
from tests.truth import assert_close

pytestmark = pytest.mark.cuda

X, y = (each.astype(np.float32) for each in truth.regression(200, 6))


class Exporter:
    """What the two libraries have in common. It never gives its values to the host."""

    def __init__(self, array, gpu=0):
        self.array, self.gpu, self.shape, self.ndim = array, gpu, array.shape, array.ndim
        self.dtype, self.itemsize = array.dtype, array.itemsize

    def __getitem__(self, index):
        return type(self)(self.array[index])

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Tensor(Exporter):
    is_cuda = True
    device = property(lambda self: SimpleNamespace(index=self.gpu))

    def detach(self):
        return self

    def is_floating_point(self):
        return self.dtype.kind == "f"

    def float(self):
        return Tensor(self.array.astype(np.float32))


class Array(Exporter):
    def devices(self):
        return [SimpleNamespace(platform="gpu", local_hardware_id=self.gpu)]


@pytest.fixture(params=[Tensor, Array], ids=["torch", "jax"])
def kind(request, cupy, monkeypatch):
    def from_dlpack(array):
        assert array.flags.c_contiguous
        return request.param(cupy.from_dlpack(array))

    library = SimpleNamespace(Tensor=Tensor, Array=Array, from_dlpack=from_dlpack)
    for name in ("torch",) if request.param is Tensor else ("jax", "jax.numpy"):
        monkeypatch.setitem(sys.modules, name, library)
    return request.param


@pytest.mark.parametrize(
    "model",
    [
        dridge.Ridge(),
        dridge.RidgeCV(cv="loo"),
        dridge.RidgeCV([1.0, 9.0], cv=KFold(3, shuffle=True, random_state=0)),
        dridge.KernelRidge(kernel="rbf"),
        dridge.RidgeClassifier(),
    ],
    ids=["one alpha", "loo", "folds", "kernel", "classes"],
)
@pytest.mark.parametrize("rows", [200, 5], ids=["tall", "wide"])
def test_tensors_are_fitted_and_predicted_in_kind(cupy, kind, model, rows):
    target = np.arange(rows) % 3 if hasattr(model, "decision_function") else y[:rows]
    inputs = X[:rows], target, np.linspace(1, 2, rows)
    expected = model.fit(*inputs).predict(X)
    found = model.fit(*(kind(cupy.asarray(each)) for each in inputs)).predict(kind(cupy.asarray(X)))
    assert "cuda" in repr(model.plan_)
    assert type(found) is kind
    assert_close(found.array.get(), expected, 1e-7)


@pytest.mark.parametrize(
    "view",
    [
        lambda X: dridge.select(X, columns=[0, 3]),
        lambda X: dridge.lagged(X, [0, 1]),
        lambda X: {"host": np.arange(200.0)[:, None], "device": X},
    ],
    ids=["select", "lagged", "blocks"],
)
def test_views_of_tensors_predict_in_kind(cupy, kind, view):
    given = view(kind(cupy.asarray(X)))
    mean, std = dridge.Ridge().fit(given, y).predict(given, return_std=True)
    assert (type(mean), type(std)) == (kind, kind)
    assert_close(mean.array.get(), dridge.Ridge().fit(view(X), y).predict(view(X)))


def test_nothing_is_copied(double, cupy, kind):
    rows = np.random.default_rng(0).normal(size=(40_000, 40))
    inputs = [kind(cupy.asarray(each)) for each in (rows, rows[:, 0] + 1)]
    model = dridge.Ridge().fit(*inputs)
    double.reset()
    model.predict(inputs[0])
    assert double.uploaded + double.downloaded < 1000
    assert double.peak - double.used < rows.nbytes / 10


@pytest.mark.parametrize("kind", [Tensor], indirect=True)
def test_narrow_floats_are_widened(cupy, kind):
    half = [each.astype(np.float16) for each in (X, y)]
    model = dridge.Ridge().fit(*(kind(cupy.asarray(each)) for each in half))
    assert_close(model.coef_, truth.ridge(*(each.astype(float) for each in half), 1.0)[0])


def test_a_tensor_on_another_gpu_is_refused(cupy, kind):
    with pytest.raises(ValueError, match=r"X is on GPU 1.*cupy.cuda.Device\(1\)"):
        dridge.Ridge().fit(kind(cupy.asarray(X), gpu=1), y)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_itself(cupy, dtype):
    torch = pytest.importorskip("torch") if devices.REAL else pytest.skip("it needs a GPU")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    tensor = torch.tensor(X, dtype=getattr(torch, dtype), device="cuda", requires_grad=True)
    held = tensor.detach().float().cpu().numpy()
    found = dridge.Ridge().fit(tensor, y).predict(tensor)
    assert found.is_cuda
    assert_close(found.cpu().numpy(), dridge.Ridge().fit(held, y).predict(held))
