"""The double refuses what a GPU would refuse or get wrong. Otherwise the GPU tests mean little."""

import numpy as np
import pytest

from tests import cupy_double
from tests.cupy_double.gpu import RaceError

pytestmark = pytest.mark.cuda

REFUSED = {
    "conversion": lambda cupy, device, host: np.asarray(device),
    "assignment to the host": lambda cupy, device, host: host.__setitem__(..., device),
    "assignment from the host": lambda cupy, device, host: device.__setitem__(..., host),
    "device + host": lambda cupy, device, host: device + host,
    "host * device": lambda cupy, device, host: host * device,
    "host += device": lambda cupy, device, host: host.__iadd__(device),
    "matrix product": lambda cupy, device, host: device @ host,
    "dot": lambda cupy, device, host: cupy.dot(host, device),
    "a ufunc of host data": lambda cupy, device, host: cupy.sqrt(host),
    "a ufunc's where": lambda cupy, device, host: cupy.divide(1, device, where=device > 0),
    "a reduction's initial": lambda cupy, device, host: device.max(initial=0),
    "einsum's out": lambda cupy, device, host: cupy.einsum("ij->ji", device, out=device.copy()),
    "dot into a transpose": lambda cupy, device, host: cupy.dot(device, device, device.copy().T),
    "concatenation": lambda cupy, device, host: np.concatenate([device, host]),
    "set of another dtype": lambda cupy, device, host: device.set(host.astype("f4")),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses_what_cupy_refuses(cupy, name):
    """On a real GPU this checks the list itself."""
    with pytest.raises((TypeError, ValueError)):
        REFUSED[name](cupy, cupy.ones((3, 3)), np.ones((3, 3)))


def test_it_has_nothing_that_cupy_lacks():
    real = pytest.importorskip("cupy")
    imitation = cupy_double.modules()["cupy"]
    for ours, theirs in [
        (imitation, real),
        (imitation.ndarray, real.ndarray),
        (imitation.linalg, real.linalg),
        (imitation.cuda, real.cuda),
        (imitation.cuda.runtime, real.cuda.runtime),
        (imitation.cuda.Stream, real.cuda.Stream),
        (imitation.cuda.Event, real.cuda.Event),
    ]:
        names = {name for name in dir(ours) if name[0] != "_"} - {"cublas"}
        assert not {name for name in names if not hasattr(theirs, name)}


@pytest.fixture
def copy(double, cupy):
    """A copy from pinned memory that is on its way."""
    import cupyx

    pinned, target, stream = cupyx.empty_pinned(4), cupy.empty(4), cupy.cuda.Stream()
    pinned[...] = 1
    stream.wait_event(cupy.cuda.get_current_stream().record())
    target.set(pinned, stream=stream)
    return [pinned, target, stream]


def test_a_pinned_buffer_must_not_be_written_before_its_event(copy):
    pinned, _, stream = copy
    pinned[0] = 2
    with pytest.raises(RaceError, match="overwritten"):
        stream.synchronize()


def test_a_pinned_buffer_must_not_be_freed_before_its_event(copy):
    del copy[0]
    with pytest.raises(RaceError, match="freed"):
        copy[-1].synchronize()


def test_streams_must_wait_for_each_other(copy, cupy):
    pinned, target, stream = copy
    with pytest.raises(RaceError, match="another stream"):
        target.sum()
    cupy.cuda.get_current_stream().wait_event(stream.record())
    total = target.sum()
    with pytest.raises(RaceError, match="another stream"):
        target.set(pinned, stream=stream)
    assert float(total) == 4


def test_fresh_memory_may_still_be_in_use(double, cupy):
    cupy.ones(4)
    with pytest.raises(RaceError, match="another stream"):
        cupy.empty(4).set(np.ones(4), stream=cupy.cuda.Stream())


def test_a_kernel_infers_no_type_from_a_scalar(cupy):
    kernel = cupy.ElementwiseKernel("T x, S s", "T z", "z = x * s", "scaled")
    with pytest.raises(KeyError, match="S"):
        kernel(cupy.ones(2), 2.0, cupy.empty(2))
