"""The passes that bring whole inputs into this process."""

from dataclasses import dataclass

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Labels, Matrix, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.design.labels import storable
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Pass, Step, Task
from dridge.engine.executor import Work
from dridge.engine.layouts import tile_lines
from dridge.sources import Source
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range


def plan_gathering(executor: Executor, work: Work) -> Step[Work]:
    """What this process holds is copied here, which does not count as a pass."""
    is_held = not any(source.lazy for source in work.sources.values())
    return (executor.here("cpu") if is_held else executor).plan(work)


class Gather(Pass[tuple[Labels, ...], Labels]):
    """All of one source, as a matrix."""

    def __init__(self, source: Source) -> None:
        super().__init__({source.name: source})
        self.name = f"read {source.name}"

    def cost(self, backend: Backend) -> Cost:
        (source,) = self.sources.values()
        n, width = source.shape
        line = gathered_bytes(source) // max(n, 1)
        return Cost(0, tile_lines(backend, width), output=line, finish=2 * n * line)

    def start(self, task: Task) -> None:
        self.blocks: list[Labels] = []

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        (block,) = tile[1].values()
        self.blocks.append(storable(to_host(block)))

    def result(self) -> tuple[Labels, ...]:
        return tuple(self.blocks)

    def finish(
        self, total: tuple[Labels, ...], counts: dict[str, int], executor: Executor
    ) -> Labels:
        return np.concatenate(total)


def gathered_bytes(source: Source) -> int:
    """Text of unknown length is taken to have 16 characters."""
    return array_bytes("U16" if source.dtype.kind in "OT" else source.dtype, values=source.shape)


@dataclass(frozen=True)
class Rows:
    """The rows that count, in float64."""

    kept: Indices  #: their positions in the input
    X: Matrix
    targets: Matrix
    weights: Vector
    groups: Labels | None
    n_dropped: int


#: Of some rows: their positions, X, y, the weights, and any groups.
_Run = tuple[np.ndarray, ...]


class LoadRows(RowPass[tuple[_Run, ...], Rows]):
    """Gives `Rows`. Lengths must be known. Without an X, theirs has no columns."""

    name = "read rows"
    uploads = False
    total: tuple[_Run, ...] = ()

    def cost(self, backend: Backend) -> Cost:
        n = self.sources["y"].shape[0]
        width = 2 + sum(s.shape[1] for s in self.sources.values())
        row = array_bytes(values=width)
        line = row + array_bytes(bool, is_finite=width)
        return Cost(line, tile_lines(backend, width), output=row, finish=2 * n * row)

    def add(self, tile: Tile) -> None:
        X = np.zeros((len(tile), 0)) if tile.X is None else tile.X
        X, Y = (np.array(to_host(each), np.float64, order="C") for each in (X, tile.Y))
        groups = () if tile.groups is None else (storable(to_host(tile.groups)),)
        self.total += ((tile.rows, X, Y, tile.weights_or_ones, *groups),)

    def is_finite(self, result: tuple[_Run, ...]) -> bool:
        return all(np.isfinite(X).all() and np.isfinite(Y).all() for _, X, Y, *_ in result)

    def finish(self, total: tuple[_Run, ...], counts: dict[str, int], executor: Executor) -> Rows:
        n_dropped = self.count_dropped(counts, executor)
        if not total:
            nothing = np.zeros((0, 0))
            return Rows(np.arange(0), nothing, nothing, np.zeros(0), None, n_dropped)
        kept, X, Y, weights, *groups = map(np.concatenate, zip(*total, strict=True))
        with np.errstate(all="ignore"):
            mean = Mean.of_rows(Y, weights)
            centred = mean.centre(Y)
            squares = weights @ np.square(centred, out=centred)
        check_range("y", self.sources["y"].schema, squares, mean)
        return Rows(kept, X, Y, weights, groups[0] if groups else None, n_dropped)
