"""Finds the device that a call's tasks will run on, here or on the workers."""

import distributed
from distributed.protocol import dask_serialize

from dridge.backends import Backend, get_backend
from dridge.backends.cuda import WorkersCudaBackend


def _send_cupy_by_pickle() -> None:
    """Keep distributed from loading its serializer for CuPy, so that it falls back on pickle.

    That serializer needs RMM or numba.cuda, and without them a transfer is retried for ever. Both
    ways copy through the host, and a pickle needs nothing but CuPy of the process that gets it.
    """
    dask_serialize.register_lazy("cupy", lambda: None)


# On import, since a lazy result may be computed on a cluster that did not exist when it was made.
_send_cupy_by_pickle()


class _CupyByPickle(distributed.WorkerPlugin):
    """For workers that hold chunks but have run no task of ours, and those that join later."""

    name = "dridge-cupy-by-pickle"
    idempotent = True

    def setup(self, worker: distributed.Worker) -> None:
        _send_cupy_by_pickle()


def find_backend(device: str, precision: str, client: distributed.Client | None) -> Backend:
    """The backend for `device`. On a cluster every worker must have a GPU, if one is asked for."""
    if device == "cpu" or client is None:
        return get_backend(device, precision)
    client.register_plugin(_CupyByPickle())
    return WorkersCudaBackend(precision, min(client.run(_free_memory).values(), default=None))


def _free_memory(dask_worker: distributed.Worker) -> int | None:
    try:
        return get_backend("cuda").free_memory()
    except ValueError as error:
        raise ValueError(f"On the worker at {dask_worker.address}: {error}") from None
