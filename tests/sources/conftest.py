import os

import pytest

from tests.object_store import s3_server

# The library sparse would take seconds to compile what it needs for a few small arrays.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")


@pytest.fixture(scope="package")
def s3():
    """One server for all these tests, since it takes seconds to start."""
    with s3_server() as server:
        yield server


@pytest.fixture
def client_with_s3(client, s3):
    """The active client, while `s3://` means that server to its workers too."""

    def set_environment(variables):
        import s3fs

        earlier = dict(os.environ)
        os.environ.clear()
        os.environ.update(variables)
        s3fs.S3FileSystem.clear_instance_cache()
        return earlier

    earlier = client.run(set_environment, dict(os.environ))
    yield client
    for worker, variables in earlier.items():
        client.run(set_environment, variables, workers=[worker])
