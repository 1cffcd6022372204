"""How CuPy arrays travel between the processes of a cluster."""

import distributed
from distributed.protocol import dask_serialize


def send_cupy_by_pickle() -> None:
    """Keep distributed from loading its serializer for CuPy, so that it falls back on pickle.

    That serializer needs RMM or numba.cuda, and without them a transfer is retried for ever. Both
    ways copy through the host, and a pickle needs nothing but CuPy of the process that gets it.
    """
    dask_serialize.register_lazy("cupy", lambda: None)


class CupyByPickle(distributed.WorkerPlugin):
    """For workers that hold chunks but have run no task of ours, and those that join later."""

    name = "dridge-cupy-by-pickle"
    idempotent = True

    def setup(self, worker: distributed.Worker) -> None:
        send_cupy_by_pickle()
