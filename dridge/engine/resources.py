"""The threads and memory that a call may use, here or on the active cluster."""

from __future__ import annotations

import logging
import uuid
from dataclasses import dataclass
from typing import Any

import dask.base
import dask.config
import dask.local
import dask.system
from dask.task_spec import Task

from dridge.core.errors import counted
from dridge.core.options import Options
from dridge.engine.cluster import distributed, machine_memory, may_have_cluster

logger = logging.getLogger("dridge")

#: The budget for each worker of a cluster that has none to ask yet.
_UNKNOWN_WORKER_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Resources:
    threads: int  #: in each process that runs tasks
    budget: int  #: bytes for each process that runs tasks
    local_budget: int  #: bytes for the calling process, which solves
    client: distributed.Client | None = None
    workers: int = 1

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        if self.client is None:
            return threads
        if self.workers == 0:
            return "a cluster with no workers yet"
        return f"{counted(self.workers, 'worker')} of {threads}"


def find_resources(options: Options, *, here: bool = False, wait: bool = False) -> Resources:
    """What the active Dask scheduler offers. `here` asks for this process whatever is active.

    With `wait`, a cluster without workers is waited for, where otherwise they are guessed at.
    """
    budget = options.memory_limit or machine_memory() // 2
    worker = _this_worker()
    if worker is not None:
        # Called from a task, as under a parallel grid search: its neighbours need their threads.
        limit = worker.memory_manager.memory_limit or machine_memory()
        share = limit // (2 * worker.state.nthreads)
        return Resources(1, options.memory_limit or share, options.memory_limit or share)

    try:
        scheduler = _active_scheduler()
    except RuntimeError:  # in a worker's event loop, which pickles the results of its tasks
        if not here:
            raise
        scheduler = None
    client = getattr(scheduler, "__self__", None)
    if here or client is None or not isinstance(client, distributed.Client):
        threads = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
        return Resources(1 if scheduler is dask.local.get_sync else threads, budget, budget)

    workers = _workers(client)
    if wait and not workers:
        logger.warning("The Dask cluster has no workers yet; dridge is waiting for the first.")
        # An adaptive cluster starts no worker until it has a task.
        key = f"dridge-wait-{uuid.uuid4().hex}"
        client.get({key: Task(key, int)}, key)
        workers = _workers(client)
    # Half, because a worker starts to spill at 60% of its limit.
    limits = [(worker["memory_limit"] or machine_memory()) // 2 for worker in workers]
    each = options.memory_limit or min(limits, default=_UNKNOWN_WORKER_BYTES)
    threads = max((worker["nthreads"] for worker in workers), default=1)
    return Resources(threads, each, budget, client, len(workers))


def _this_worker() -> distributed.Worker | None:
    if not may_have_cluster():
        return None
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def _active_scheduler() -> object:
    """That of a client or of Dask's configuration, if any. To ask Dask imports `distributed`."""
    if may_have_cluster() or dask.config.get("scheduler", None):
        return dask.base.get_scheduler()
    return None


def _workers(client: distributed.Client) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def connect(scheduler: str | None = None, workers: int | None = None) -> distributed.Client:
    """A client of the scheduler at this address, or else of that many new local workers."""
    if scheduler is not None:
        return distributed.Client(scheduler)
    # Without an address, the scheduler's HTTP server would listen on every interface.
    return distributed.Client(
        n_workers=workers,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
