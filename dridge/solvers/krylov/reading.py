"""Runs the passes of an iteration: under one progress bar, and on tiles that are decoded once."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from dridge.arrays import Array, Vector
from dridge.backends import Backend
from dridge.design.data import Data
from dridge.engine import Cost, Runner, Step, Task
from dridge.engine.kept import Kept, Piece
from dridge.engine.layouts import LONG_TILE
from dridge.engine.placement import find_holders
from dridge.engine.progress import pass_counter
from dridge.errors import size
from dridge.selection.folds import Folds
from dridge.solvers.krylov.census import Census
from dridge.solvers.krylov.passes import Rows, VectorPass
from dridge.sources.memory import ArraySource
from dridge.summaries.sparse import less_row


class _KeepTiles(VectorPass):
    """Copies the tiles, in their stored dtypes. They go to the GPU only if they can stay there.

    A sparse one has its origin taken out here, since that takes longer than its products.
    """

    joined = 32

    def __init__(self, data: Data, folds: Folds | None, steps: list[Step], *, on_gpu: bool) -> None:
        super().__init__(data, "cg keep", 0, folds)
        self.uploads = on_gpu
        self.usual_bytes = 8 * self.p * width_of(steps[0])
        self.tile = min(step.plan.tile for step in steps)
        self.tile = min(self.tile, LONG_TILE) if self.is_sparse else self.tile

    def cost(self, backend: Backend) -> Cost:
        # Later passes get its tiles, which must fit, and its tasks, which must be worth a result.
        return dataclasses.replace(super().cost(backend), tile=self.tile, result=self.usual_bytes)

    def start(self, task: Task, origin: Vector) -> None:
        self.origin = origin
        self.kept = list[Rows]()

    def add(self, tile: Rows) -> None:
        X = less_row(tile.X, self.origin) if scipy.sparse.issparse(tile.X) else tile.X
        self.kept.append(Rows(*map(_copied, (X, *tile[1:]))))

    def result(self) -> Piece:
        return Piece(self.kept, sum(tile.nbytes for tile in self.kept))


def width_of(step: Step) -> int:
    assert isinstance(step.work, VectorPass)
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

    def __init__(self, runner: Runner, bar: Any) -> None:
        self._runner = runner
        self._bar = bar
        self._steps = dict[int, Step]()
        self.count = 0  #: of the passes so far

    def keep(
        self, data: Data, folds: Folds | None, census: Census, origin: Vector, steps: list[Step]
    ) -> bool:
        """Read `data` for all the `steps`, the usual one first. False if there is no room."""
        runner = self._runner
        n_bytes = census.sparse_bytes + census.dense_bytes
        if _is_at_hand(runner, data):
            return True
        is_local = runner.resources.client is None
        on_gpu = is_local and n_bytes < (runner.backend.free_memory() or 0) / 2
        held = n_bytes if is_local and not on_gpu else 0
        work = _KeepTiles(data, folds, steps, on_gpu=on_gpu)
        keeping = runner.holding(held).plan(work)
        if not keeping.need.is_met:
            return False
        kept = Kept(keeping, n_bytes)
        tile = keeping.plan.tile
        joined = min(work.most_joined + LONG_TILE, kept.chunk_shape[0])
        lines = (
            tile if census.dense_bytes else 0,
            max(tile, joined) if census.sparse_bytes else tile,
        )
        replanned = {}
        for step in steps:
            assert isinstance(step.work, VectorPass)
            new = step.runner.holding(held).plan(step.work.on(kept, *lines))
            if not new.need.is_met:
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
        runner.journal.explain(
            f"The decoded data ({size(n_bytes)}) is kept{where} from pass to pass."
        )
        return True

    def run(self, step: Step, *arguments: Any) -> Any:
        if id(step) not in self._steps:
            self._steps[id(step)] = _quiet(step)
        result, _ = self._steps[id(step)].run(*arguments)
        self.count += 1
        self._bar.update()
        return result

    def announce(self, stage: str) -> None:
        self._bar.set_postfix_str(stage, refresh=False)


@contextmanager
def reader(runner: Runner) -> Iterator[Reader]:
    with pass_counter("cg", runner.options.progress) as bar:
        yield Reader(runner, bar)


def _is_at_hand(runner: Runner, data: Data) -> bool:
    """Whether X is in the memory of whatever multiplies it, and needs no decoding."""
    X = data.X
    client = runner.resources.client
    if X.on_gpu:
        return True
    if X.sparse or runner.backend.device != "cpu":
        return False
    return isinstance(X, ArraySource) or (client is not None and bool(find_holders(X, client)))


def _quiet(step: Step) -> Step:
    options = dataclasses.replace(step.runner.options, progress=False)
    return dataclasses.replace(step, runner=dataclasses.replace(step.runner, options=options))
