"""Finds the device that a call's tasks will run on, here or on the workers."""

from __future__ import annotations

from dridge.backends import Backend, get_backend
from dridge.backends.cuda import WorkersCudaBackend
from dridge.engine.cluster import distributed, may_have_cluster


def _use_pickle_for_cupy(client: distributed.Client | None) -> None:
    """In this process, and on the client's workers."""
    from dridge.engine.cupy_transfer import CupyByPickle, send_cupy_by_pickle

    send_cupy_by_pickle()
    if client is not None:
        client.register_plugin(CupyByPickle())


# A lazy result may be computed on a cluster that did not exist when it was made. The workers of
# that cluster import this file with their first task.
if may_have_cluster():
    _use_pickle_for_cupy(None)


def find_backend(device: str, precision: str, client: distributed.Client | None) -> Backend:
    """The backend for `device`. On a cluster every worker must have a GPU, if one is asked for."""
    if device == "cuda":
        _use_pickle_for_cupy(client)
    if device == "cpu" or client is None:
        return get_backend(device, precision)
    return WorkersCudaBackend(precision, min(client.run(_free_memory).values(), default=None))


def _free_memory(dask_worker: distributed.Worker) -> int | None:
    try:
        return get_backend("cuda").free_memory()
    except ValueError as error:
        raise ValueError(f"On the worker at {dask_worker.address}: {error}") from None
