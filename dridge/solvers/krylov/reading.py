"""Runs the passes of an iteration: under one progress bar, and on tiles that are decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import scipy.sparse

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector
from dridge.core.errors import size
from dridge.engine import Cost, Executor, Step, Task
from dridge.engine.kept import Kept, KeptTiles
from dridge.engine.layouts import LONG_TILE
from dridge.engine.passes import Final, Partial
from dridge.engine.placement import find_holders
from dridge.solvers.krylov.passes import SplitTile, VectorPass
from dridge.solvers.problem import Problem
from dridge.sources import Source
from dridge.sources.arrays.memory import ArraySource
from dridge.summaries.sparse import Sparse


class _KeepTiles(VectorPass[KeptTiles, KeptTiles]):
    """Copies the tiles, in their stored dtypes. They go to the GPU only if they can stay there."""

    joined = 32

    def __init__(self, problem: Problem, steps: Sequence[Step], *, on_gpu: bool) -> None:
        super().__init__(problem.data, "cg keep", 0, problem.folds)
        self.uploads = on_gpu
        self.usual_bytes = steps[0].work.result_bytes
        self.tile = min(step.plan.tile for step in steps)
        if self.is_sparse:
            self.tile = min(self.tile, LONG_TILE)

    def cost(self, backend: Backend) -> Cost:
        # Later passes get its tiles, which must fit, and its tasks, which must be worth a result.
        return replace(super().cost(backend), tile=self.tile, result=self.usual_bytes)

    def start(self, task: Task, origin: Vector) -> None:
        self.origin = origin
        self.kept: list[SplitTile] = []

    def add(self, tile: SplitTile) -> None:
        self.kept.append(SplitTile(*map(_copied, tile)))

    def result(self) -> KeptTiles:
        return KeptTiles(self.kept, sum(tile.nbytes for tile in self.kept))


def _copied(part: Array | Sparse) -> Array | Sparse:
    """A sparse part is the pass's own already, and only gets the narrowest indices."""
    if not scipy.sparse.issparse(part):
        return None if part is None else part.copy(order="C")
    dtype = scipy.sparse.get_index_dtype(maxval=max(part.nnz, *part.shape))
    indices = (each.astype(dtype, copy=False) for each in (part.indices, part.indptr))
    return scipy.sparse.csr_array((part.data, *indices), part.shape)


@dataclass
class Reader:
    """Runs planned passes on X less its `origin`, from kept tiles if there was room for those."""

    executor: Executor
    problem: Problem
    origin: Vector
    tile_bytes: Vector  #: as in `ColumnMoments`
    bar: Any
    count: int = 0  #: of the passes so far
    _on_kept_tiles: dict[str, Step] = field(default_factory=dict)  #: by the name of the pass

    def keep(self, steps: Sequence[Step[VectorPass]]) -> bool:
        """Read the data for all the `steps`, the usual one first. False if there is no room."""
        executor = self.executor
        if _is_at_hand(executor, self.problem.data.X):
            return True
        n_bytes = int(self.tile_bytes.sum())
        is_local = executor.resources.client is None
        on_gpu = is_local and n_bytes < (executor.backend.free_memory() or 0) / 2
        held = n_bytes if is_local and not on_gpu else 0
        work = _KeepTiles(self.problem, steps, on_gpu=on_gpu)
        keeping = executor.holding(held).plan(work)
        if not keeping.memory.fits:
            return False
        kept = Kept(keeping, n_bytes)
        has_dense, has_sparse = self.tile_bytes > 0
        dense_height = keeping.plan.tile if has_dense else 0
        sparse_height = min(work.joined_height, kept.chunk_shape[0]) if has_sparse else 0
        heights = dense_height, max(dense_height, sparse_height, 1)
        steps = [step.executor.holding(held).plan(step.work.on(kept, heights)) for step in steps]
        if not all(step.memory.fits for step in steps):
            return False
        kept.fill(self.origin)
        for step in steps:
            layout = replace(step.plan, reasons=("it reads the tiles that were kept",))
            self._on_kept_tiles[step.work.name] = replace(step, layout=layout)
        where = " on the GPU" if on_gpu else ""
        if not is_local:
            where = " on the workers"
        executor.run_log.explain(
            f"The decoded data ({size(n_bytes)}) is kept{where} from pass to pass."
        )
        return True

    def run(self, step: Step[VectorPass[Partial, Final]], *arguments: object) -> Final:
        result = self._on_kept_tiles.get(step.work.name, step).run(self.origin, *arguments)
        self.count += 1
        self.bar.update()
        return result

    def announce(self, stage: str) -> None:
        self.bar.set_postfix_str(stage, refresh=False)


def _is_at_hand(executor: Executor, X: Source) -> bool:
    """Whether X is in the memory of whatever multiplies it, and needs no decoding."""
    client = executor.resources.client
    if X.on_gpu:
        return True
    if X.sparse or executor.backend.device != "cpu":
        return False
    return isinstance(X, ArraySource) or (client is not None and bool(find_holders(X, client)))
