"""A pytest plugin that runs tests on a GPU as well as on the CPU.

The GPU is the double in `cupy_double`, or the real one if DRIDGE_TEST_GPU=1, as ci/gpu sets it.
`-m cuda` selects the tests that use it.
"""

import os
import re
import sys
from pathlib import Path

import pytest

import dridge
from dridge.backends import cuda
from tests import cupy_double, internals

REAL = os.environ.get("DRIDGE_TEST_GPU") == "1"

#: Every test of these modules runs on both devices. Elsewhere a test asks for that by its mark.
ON_BOTH = {"test_criteria", "test_solvers"}


def files():
    """The test files that use a GPU."""
    return [
        path
        for path in sorted(Path(__file__).parent.rglob("test_*.py"))
        if path.stem in ON_BOTH or re.search(r"mark\.(cuda|both_devices)", path.read_text())
    ]


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: uses a GPU, or the double that stands in for it")
    config.addinivalue_line("markers", "both_devices: runs once on the CPU and once on a GPU")
    if REAL:
        cuda.require_gpu()


def pytest_report_header():
    return f"GPU: {'real' if REAL else 'the CuPy double'}"


def pytest_generate_tests(metafunc):
    listed = metafunc.module.__name__.rpartition(".")[2] in ON_BOTH
    if listed or metafunc.definition.get_closest_marker("both_devices"):
        devices = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
        metafunc.parametrize("device", devices, indirect=True)


@pytest.fixture(autouse=True)
def device(request):
    """The device that dridge is set to use."""
    if getattr(request, "param", "cpu") == "cpu":
        yield "cpu"
        return
    request.getfixturevalue("cupy")
    with dridge.set_options(device="cuda"):
        yield "cuda"


@pytest.fixture
def cupy(request, monkeypatch):
    """CuPy or its double. Even the tests' small matrices are decomposed on it."""
    internals.set_thresholds(monkeypatch, gpu_smallest_order=1)
    if not REAL:
        request.getfixturevalue("double")
    return cuda.require_gpu()


@pytest.fixture
def double(monkeypatch):
    """Puts the double in CuPy's place, and gives its settings and counters."""
    if REAL:
        pytest.skip("it needs the double's instruments")
    for name, module in cupy_double.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    state = cupy_double.gpu.state
    state.reset()
    yield state
    assert not state.in_flight, "a copy from pinned memory was never waited for"
