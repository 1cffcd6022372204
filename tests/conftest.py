import gc
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.object_store import s3_server

pytest_plugins = ["tests.clusters", "tests.combinations", "tests.devices"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the millions of objects that the tests' imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(autouse=True)
def seeded():
    """`random_state=None` draws from NumPy's global generator, so every test starts it alike."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def reference():
    """Loads a file of outside results by name. They are kept beside the repository, not in it."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference results are not beside this checkout")

    def load(name):
        path = REFERENCE / name
        return json.loads(path.read_text()) if path.suffix == ".json" else path

    return load


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def ctrl_c():
    """SIGINT raises KeyboardInterrupt, as it does not in a shell's background job."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)
