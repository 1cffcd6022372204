"""Keeps a wide X for the dual's passes, if there is room and reading it again would repeat work."""

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array
from dridge.core.errors import size
from dridge.core.memory import array_bytes
from dridge.engine import Cost, Executor, Pass, Task
from dridge.engine.layouts import tile_lines
from dridge.sources import Source
from dridge.sources.arrays.memory import ArraySource
from dridge.sources.dask.array import DaskSource


class _Copy(Pass[int, int]):
    """Copies X into the caller's array. Its result counts the tiles that would not go in."""

    name = "read X"
    total = 0

    def __init__(self, X: Source) -> None:
        super().__init__({"X": X})
        n, p = X.shape
        height, width = X.chunk_shape
        self.axis = int(height * p > width * n)  # the way that takes fewer chunks at a time

    def cost(self, backend: Backend) -> Cost:
        return Cost(0, tile_lines(backend, self.sources["X"].shape[1 - self.axis]))

    def start(self, task: Task, whole: Array) -> None:
        lines = whole.T if self.axis else whole
        self.lines = lines[task.windows["X"].corner[self.axis] :]

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        start, blocks = tile
        block = blocks["X"].T if self.axis else blocks["X"]
        # Chunks need not be of the dtype that their array declares, as when they are masked.
        if np.can_cast(block.dtype, self.lines.dtype):
            self.lines[start : start + len(block)] = block
        else:
            self.total += 1


def held(executor: Executor, X: Source, spare: int) -> Source | None:
    """X where it stays at hand, if it takes no more than `spare` bytes of each process."""
    n_bytes = array_bytes(X.dtype, values=X.shape)  # more than is read, if a view widens them
    if X.sparse or X.on_gpu or n_bytes > spare * max(executor.resources.workers, 1):
        return None
    kept: Source
    if executor.resources.client is not None:
        if type(X) is not DaskSource:
            return None
        kept = DaskSource(X.array.persist(), X.name, X.schema)
    else:
        step = executor.here("cpu").holding(n_bytes).plan(_Copy(X))
        if not step.memory.fits:
            return None
        whole = np.empty(X.shape, X.dtype, "F" if step.work.axis else "C")
        if step.run(whole):
            return None
        kept = ArraySource(whole, X.name)
        kept.schema = X.schema
    executor.run_log.explain(f"X ({size(n_bytes)}) is read once, and held for all the passes.")
    return kept
