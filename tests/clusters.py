"""Real worker processes for the tests, listening on loopback only.

A test asks for the fixture `client`. The workers start once, and all tests share them.
"""

import os
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import dask
import distributed
import pytest

from tests import processes

#: Seconds to wait for anything that is sure to happen, however busy the machine is.
PATIENCE = 90

#: By default an idle cluster wakes hundreds of times a second, and takes a tenth of a core.
SELDOM_AWAKE = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "2s",
}


@contextmanager
def local_cluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options):
    # A nanny leaves its workers' thread settings in this process's environment.
    with (
        mock.patch.dict(os.environ),
        # The profiler can deadlock a worker before Python 3.11.8 (CPython issue 106883).
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker,
            memory_limit=memory_limit,
            host="127.0.0.1",
            # With None, the scheduler's HTTP server would listen on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as started,
    ):
        yield started


@contextmanager
def forked_cluster(n_workers=2, **options):
    """A cluster that starts quickly, since its workers have made the slow imports already."""
    processes.forking()  # before Dask starts a server with its own imports
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        dask.config.set(SELDOM_AWAKE),
        local_cluster(n_workers, env=dict(os.environ), **options) as started,
    ):
        yield started


@pytest.fixture(scope="session")
def cluster():
    """Two workers of one thread each."""
    with ExitStack() as stack:
        with mock.patch.dict(os.environ):  # the other tests' processes get none of its settings
            started = stack.enter_context(forked_cluster())
        yield started


@pytest.fixture
def client(cluster):
    """The active client, for one test only."""
    with distributed.Client(cluster, timeout=PATIENCE) as connected:
        connected.wait_for_workers(2, timeout=PATIENCE)
        yield connected


def wait_until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def bytes_sent(client):
    """What the workers have sent since they started, to each other and to clients."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
