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

    def __init__(self, X: Source) -> None:
        super().__init__({"X": X})
        n, p = X.shape
        height, width = X.chunk_shape
        self.axis = int(height * p > width * n)  # the way that takes fewer chunks at a time

    def cost(self, backend: Backend) -> Cost:
        return Cost(0, tile_lines(backend, self.sources["X"].shape[1 - self.axis]))

    def start(self, task: Task, whole: Array) -> None:
        self.first = task.windows["X"].corner[self.axis]
        self.misfits = 0
        self.lines = whole.T if self.axis else whole

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        start = self.first + tile[0]
        block = tile[1]["X"].T if self.axis else tile[1]["X"]
        # Chunks need not be of the dtype that their array declares, as when they are masked.
        if np.can_cast(block.dtype, self.lines.dtype):
            self.lines[start : start + len(block)] = block
        else:
            self.misfits += 1

    def result(self) -> int:
        return self.misfits


def held_bytes(X: Source) -> int:
    """More than is read for a view that widens its values."""
    return array_bytes(X.dtype, values=X.shape)


def held(executor: Executor, X: Source, spare: int) -> Source | None:
    """X where it stays at hand, if it takes no more than `spare` bytes of each process."""
    on_cluster = executor.resources.client is not None
    if X.sparse or X.on_gpu or held_bytes(X) > spare * max(executor.resources.workers, 1):
        return None
    kept: Source
    if on_cluster:
        if type(X) is not DaskSource:
            return None
        kept = DaskSource(X.array.persist(), X.name, X.schema)
    else:
        step = executor.here("cpu").holding(held_bytes(X)).plan(copy := _Copy(X))
        if not step.memory.fits:
            return None
        whole = np.empty(X.shape, X.dtype, "CF"[copy.axis])  # type: ignore[call-overload]
        if step.run(whole):
            return None
        kept = ArraySource(whole, X.name)
        kept.schema = X.schema
    executor.run_log.explain(
        f"X ({size(held_bytes(X))}) is read once, and held for all the passes."
    )
    return kept
