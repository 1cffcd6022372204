"""Runs the passes of an iteration: under one progress bar, and on tiles that are decoded once."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector
from dridge.core.errors import size
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Cost, Executor, Step, Task
from dridge.engine.kept import Kept, KeptTiles
from dridge.engine.layouts import LONG_TILE
from dridge.engine.passes import Final, Partial
from dridge.engine.placement import find_holders
from dridge.engine.progress import pass_counter
from dridge.selection.folds import Folds
from dridge.solvers.krylov.moments import ColumnMoments
from dridge.solvers.krylov.passes import ShiftedTile, VectorPass
from dridge.sources.arrays.memory import ArraySource
from dridge.summaries.sparse import less_row


class _KeepTiles(VectorPass[KeptTiles, KeptTiles]):
    """Copies the tiles, in their stored dtypes. They go to the GPU only if they can stay there.

    A sparse one has its origin taken out here, since that takes longer than its products.
    """

    joined = 32

    def __init__(self, data: Data, folds: Folds | None, steps: list[Step], *, on_gpu: bool) -> None:
        super().__init__(data, "cg keep", 0, folds)
        self.uploads = on_gpu
        self.usual_bytes = array_bytes(vectors=(self.p, width_of(steps[0])))
        self.tile = min(step.plan.tile for step in steps)
        self.tile = min(self.tile, LONG_TILE) if self.is_sparse else self.tile

    def cost(self, backend: Backend) -> Cost:
        # Later passes get its tiles, which must fit, and its tasks, which must be worth a result.
        return dataclasses.replace(super().cost(backend), tile=self.tile, result=self.usual_bytes)

    def start(self, task: Task, origin: Vector) -> None:
        self.origin = origin
        self.kept = list[ShiftedTile]()

    def add(self, tile: ShiftedTile) -> None:
        X = less_row(tile.X, self.origin) if scipy.sparse.issparse(tile.X) else tile.X
        self.kept.append(ShiftedTile(*map(_copied, (X, *tile[1:]))))

    def result(self) -> KeptTiles:
        return KeptTiles(self.kept, sum(tile.nbytes for tile in self.kept))


def width_of(step: Step[VectorPass]) -> int:
    return step.work.count


def _copied(part: Array) -> Array:
    if not scipy.sparse.issparse(part):
        return None if part is None else part.copy(order="C")
    if max(part.nnz, *part.shape) >= 2**31:
        return part
    narrow = (each.astype(np.int32, copy=False) for each in (part.indices, part.indptr))
    return scipy.sparse.csr_array((part.data, *narrow), part.shape)


class Reader:
    """Runs planned passes, on kept tiles if there was room for those."""

    def __init__(self, executor: Executor, bar: Any) -> None:
        self._runner = executor
        self._bar = bar
        self._steps = dict[int, Step]()
        self.count = 0  #: of the passes so far

    def keep(
        self,
        data: Data,
        folds: Folds | None,
        column_moments: ColumnMoments,
        origin: Vector,
        steps: list[Step[VectorPass]],
    ) -> bool:
        """Read `data` for all the `steps`, the usual one first. False if there is no room."""
        executor = self._runner
        n_bytes = column_moments.sparse_bytes + column_moments.dense_bytes
        if _is_at_hand(executor, data):
            return True
        is_local = executor.resources.client is None
        on_gpu = is_local and n_bytes < (executor.backend.free_memory() or 0) / 2
        held = n_bytes if is_local and not on_gpu else 0
        work = _KeepTiles(data, folds, steps, on_gpu=on_gpu)
        keeping = executor.holding(held).plan(work)
        if not keeping.memory.fits:
            return False
        kept = Kept(keeping, n_bytes)
        tile = keeping.plan.tile
        joined = min(work.most_joined + LONG_TILE, kept.chunk_shape[0])
        lines = (
            tile if column_moments.dense_bytes else 0,
            max(tile, joined) if column_moments.sparse_bytes else tile,
        )
        replanned = {}
        for step in steps:
            new = step.executor.holding(held).plan(step.work.on(kept, *lines))
            if not new.memory.fits:
                return False
            layout = dataclasses.replace(
                new.plan,
                blocks=lines[1:],
                tile=lines[1],
                reasons=("it reads the tiles that were kept",),
            )
            replanned[id(step)] = _quiet(dataclasses.replace(new, layout=layout))
        kept.fill(origin)
        self._steps = replanned
        where = " on the GPU" if on_gpu else "" if is_local else " on the workers"
        executor.run_log.explain(
            f"The decoded data ({size(n_bytes)}) is kept{where} from pass to pass."
        )
        return True

    def run(self, step: Step[VectorPass[Partial, Final]], *arguments: object) -> Final:
        if id(step) not in self._steps:
            self._steps[id(step)] = _quiet(step)
        result = self._steps[id(step)].run(*arguments)
        self.count += 1
        self._bar.update()
        return result

    def announce(self, stage: str) -> None:
        self._bar.set_postfix_str(stage, refresh=False)


@contextmanager
def reader(executor: Executor) -> Iterator[Reader]:
    with pass_counter("cg", executor.options.progress) as bar:
        yield Reader(executor, bar)


def _is_at_hand(executor: Executor, data: Data) -> bool:
    """Whether X is in the memory of whatever multiplies it, and needs no decoding."""
    X = data.X
    client = executor.resources.client
    if X.on_gpu:
        return True
    if X.sparse or executor.backend.device != "cpu":
        return False
    return isinstance(X, ArraySource) or (client is not None and bool(find_holders(X, client)))


def _quiet(step: Step) -> Step:
    options = dataclasses.replace(step.executor.options, progress=False)
    return dataclasses.replace(step, executor=dataclasses.replace(step.executor, options=options))
