"""What one task does: walk its part of the inputs, a tile at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array
from dridge.core.redaction import redacting_errors
from dridge.engine.layouts import LONG_TILE
from dridge.engine.passes import Pass
from dridge.engine.plan import PassPlan
from dridge.engine.threads import Slots, blas_limit
from dridge.sources import Window
from dridge.sources.common.cursor import same_length

#: A result, and what its tasks counted on the way.
Counted = tuple[Any, dict[str, int]]
#: The tasks from the first up to the second, whose results have been merged into one.
Span = tuple[int, int]


@dataclass(frozen=True)
class Job:
    """A pass as each process receives it, once."""

    work: Pass
    arguments: tuple[object, ...]
    names: tuple[str, ...]
    plan: PassPlan
    backend: Backend
    blas_threads: int
    slots: Slots
    #: None gives each task its own, for graphs that outlive the call and may be run again.
    workspace: Workspace | None
    #: Told of each tile, in planned lines. It stops the task by raising.
    advance: Callable[[float], None] | None = None

    @redacting_errors
    def run(self, planned_lines: int, *windows: Window) -> Counted:
        named = dict(zip(self.names, windows, strict=True))
        task = Task(named, self.backend, self.workspace or Workspace(), self, planned_lines)
        with self.slots, blas_limit(self.blas_threads), self.backend.running():
            work = self.work.started(task, *self.arguments)
            for tile in work.tiles(task):
                work.add(tile)
            result = work.result()
            work.check(task, result)
        return result, dict(task.counts)

    def merge(self, a: Counted, b: Counted) -> Counted:
        return merge_counted(self.work, a, b)

    def fold(self, *parts: Counted) -> Counted:
        """Merge where the tasks run. Their results may have been left on the GPU."""
        with blas_limit(self.blas_threads), self.backend.running():
            return reduce(self.merge, parts)


def merge_counted(work: Pass, a: Counted, b: Counted) -> Counted:
    return work.merge(a[0], b[0]), dict(Counter(a[1]) + Counter(b[1]))


@dataclass(frozen=True)
class Task:
    """The same run of lines of each input, and the means to work on it."""

    windows: dict[str, Window]
    backend: Backend
    workspace: Workspace
    _job: Job
    _planned_lines: int
    counts: Counter[str] = field(default_factory=Counter)  #: summed over the tasks

    @property
    def length(self) -> int:
        return same_length(self.windows, self._job.work.axis)

    def tiles(
        self, *, sparse: bool = False, long: bool = False
    ) -> Iterator[tuple[int, dict[str, Array]]]:
        """Each tile's offset in the task, and its lines of each input, as they are stored.

        The arrays are not to be written to, and are valid until the next tile is asked for.
        They are dense, except that with `sparse` a tile of the first input with few non-zeros
        comes as float64 CSR (CSC along columns) on the CPU. If it is `long` too, that tile may
        have up to `LONG_TILE` lines, however few the plan allows a dense one.
        """
        job = self._job
        plan = job.plan
        length = self.length
        lead = job.names[0]
        cursors = {
            name: self.windows[name].cursor(plan.axis, block, self.workspace)
            for name, block in zip(job.names, plan.blocks, strict=True)
        }
        offset = 0
        while offset < length:
            available = min(cursor.ready(offset) for cursor in cursors.values())
            n_tiles = math.ceil(available / plan.tile)
            count = math.ceil(available / n_tiles)  # equal tiles, no sliver at the end
            # A view works out its lines each time, so dense ones are asked for only once.
            first = cursors[lead].lines(offset, offset + count)
            kept = None
            if sparse and issparse(first) and self.backend.device == "cpu":
                lines = max(count, min(available, LONG_TILE)) if long else count
                longer = first if lines == count else cursors[lead].lines(offset, offset + lines)
                kept = _sparse_if_faster(longer, plan.axis)
                if kept is not None:
                    count = lines
            tile = {lead: _dense(first) if kept is None else kept}
            for name in job.names[1:]:
                tile[name] = _dense(cursors[name].lines(offset, offset + count))
            yield offset, tile
            offset += count
            if job.advance is not None:
                job.advance(self._planned_lines * count / length)


def _dense(block: Array) -> Array:
    return block.toarray() if issparse(block) else block


def _sparse_if_faster(tile: Array, axis: int) -> Array | None:
    """A sparse copy of a tile that has few enough non-zeros, and else None."""
    tile = (csr_array, csc_array)[axis](tile, copy=True)
    tile.sum_duplicates()
    # A sparse product takes some 400 times as long for each pair of values as a dense one.
    pairs = np.mean(np.diff(tile.indptr).astype(np.float64) ** 2)
    is_faster = 400 * pairs <= tile.shape[1 - axis] ** 2
    return tile.astype(np.float64, copy=False) if is_faster else None
