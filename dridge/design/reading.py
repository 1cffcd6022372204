"""The two ways that a pass reads the design: in tiles of rows, and in panels of columns.

Bad values are not looked for. A pass whose result is not finite has its task's data read again
to name the place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import (
    Array,
    Indices,
    Mask,
    Vector,
    is_on_gpu,
    module_of,
    to_device,
    to_host,
)
from dridge.core.errors import NoRowsError, advice
from dridge.core.memory import array_bytes
from dridge.design.data import NO_ROWS, Data
from dridge.design.rows import RowRule
from dridge.design.unknown import leaves_out_lags
from dridge.engine import Cost, Executor, Pass, Task
from dridge.engine.layouts import tile_lines
from dridge.engine.passes import Final, Partial
from dridge.summaries.counted import CodedColumns


@dataclass(frozen=True)
class Tile:
    """Rows that count. X and Y are on the device, as they are stored.

    The weights and the groups are on the device if they were there, and else on the host.
    """

    X: Array
    Y: Array
    weights: Array | None
    groups: Array | None
    others: dict[str, Array]  #: any further inputs by role, where they were
    _corner: int  #: the number of the task's first row
    _first: int  #: the number of the first row that was read for it
    #: Which of the rows that were read it has, if not all. They stay on the side that found them.
    _kept: Array | None
    _count: int

    def __len__(self) -> int:
        return self._count

    @property
    def rows(self) -> Indices:
        """A number for each row: its position in the input, where lengths are known."""
        return self._first + (np.arange(self._count) if self._kept is None else to_host(self._kept))

    @property
    def span(self) -> slice:
        """From the number of the first row to that of the last, with any left out between them."""
        ends = (0, self._count - 1) if self._kept is None else (self._kept[0], self._kept[-1])
        return slice(self._first + int(ends[0]), self._first + int(ends[1]) + 1)

    def within_span(self, values: Array) -> Array:
        """Those for the tile's rows, of `values` on the device for each row of its `span`."""
        return values if self._kept is None else values[self._kept - self._kept[0]]

    def narrowed(self, rows: Indices, targets: Indices | None = None) -> "Tile":
        """Some of its rows, with some columns of Y or with all."""
        Y = self.Y if targets is None else rows_of(self.Y.T, targets).T
        if len(rows) == self._count:
            return replace(self, Y=Y)
        X, Y, weights, groups = (
            rows_of(each, rows) for each in (self.X, Y, self.weights, self.groups)
        )
        kept = rows if self._kept is None else rows_of(self._kept, rows)
        others = {role: rows_of(each, rows) for role, each in self.others.items()}
        return Tile(X, Y, weights, groups, others, self._corner, self._first, kept, len(rows))

    def place_in_task(self, row: int) -> int:
        return int(self.rows[row]) - self._corner

    def offset_beside(self, other: Array) -> Array:
        """Each row's offset, or else 0, on the side where `other` is."""
        if "offset" not in self.others:
            return module_of(other).zeros(len(self))
        return to_device(self.others["offset"][:, 0], other).astype(np.float64)

    @property
    def weights_or_ones(self) -> Vector:
        return np.ones(len(self)) if self.weights is None else to_host(self.weights)


def rows_of(array: Array | None, rows: Array | slice) -> Array:
    """Some rows of an array on either side, by positions on either side. None stays None."""
    if array is None:
        return None
    return array[to_host(rows) if is_on_gpu(rows) and not is_on_gpu(array) else rows]


class RowPass(Pass[Partial, Final]):
    """A pass over the rows that count. It is refused if there are none, unless it may be empty."""

    uploads = True  #: whether X and Y go to the device
    skip: Indices | None = None  #: the numbers of rows to pass over
    coded: CodedColumns | None = None  #: if its X has codes in place of indicators

    def __init__(self, data: Data, *, groups: bool = False, allow_empty: bool = False) -> None:
        data = data if groups else data.only("X", "y", "sample_weight", "offset")
        super().__init__(data.sources)
        self.rule = RowRule(data)
        self.reweighting = data.reweighting
        self.reading_bytes = 64 + (data.reweighting.line_bytes if data.reweighting else 0)
        self.allow_empty = allow_empty
        if data.may_leave_out_rows:  # a copy of the rows that are kept
            for source in data.sources.values():
                self.reading_bytes += array_bytes(source.dtype, row=source.shape[1])
                self.reading_bytes += array_bytes(bool, is_missing=source.shape[1])

    def is_finite(self, result: Partial) -> bool:
        return True

    def reweighter(self, task: Task) -> Callable[[Tile], Tile]:
        """What each tile goes through on its way to `add`. It may be left with no rows."""
        if self.reweighting is None:
            return lambda tile: tile
        return self.reweighting.start(task, self.coded)

    def tiles(self, task: Task) -> Iterator[Tile]:
        for tile in map(self.reweighter(task), self._stored_tiles(task)):
            task.counts["kept"] += len(tile)
            if len(tile):
                yield tile

    def _stored_tiles(self, task: Task) -> Iterator[Tile]:
        upload = task.backend.uploader(task.workspace) if self.uploads else lambda *both: both
        window = next(iter(task.windows.values()))
        corner = window.corner[0] if window.partition is None else window.partition << 40
        for offset, blocks in super().tiles(task):
            count = next(iter(blocks.values())).shape[0]
            weights, counted, n_dropped = self.rule.judge(task.windows, offset, blocks)
            task.counts["dropped"] += n_dropped
            X = blocks.get("X")
            Y = blocks.get("y")
            groups = blocks["groups"][:, 0] if "groups" in blocks else None
            others = {role: blocks[role] for role in blocks.keys() & {"offset", "linear"}}
            tile = Tile(X, Y, weights, groups, others, corner, corner + offset, None, count)
            if self.skip is not None:
                wanted = ~np.isin(tile.rows, self.skip)
                counted = wanted if counted is None else to_host(counted) & wanted
            if counted is not None:
                tile = tile.narrowed(np.flatnonzero(counted))
            if len(tile):
                X, Y = upload(tile.X, tile.Y)
                yield replace(tile, X=X, Y=Y)

    def check(self, task: Task, result: Partial) -> None:
        if not self.is_finite(result):
            for offset, blocks in task.tiles():
                self.rule.refuse_bad_value(task.windows, offset, blocks)

    def finish(self, total: Partial, counts: dict[str, int], executor: Executor) -> Final:
        self.count_dropped(counts, executor)
        return super().finish(total, counts, executor)

    def count_dropped(self, counts: dict[str, int], executor: Executor) -> int:
        """The rows that had a missing value. It refuses the pass if no row was kept."""
        n_dropped = counts.get("dropped", 0)
        if not (counts.get("kept") or self.allow_empty):
            refuse_no_rows(executor, Data(self.sources, self.rule.drop_missing), n_dropped)
        return n_dropped


class PanelPass(Pass[Partial, Final]):
    """A pass over the columns of X. `start` must set `kept`, the rows that count."""

    axis = 1
    uploads = True
    kept: Indices

    def __init__(self, data: Data) -> None:
        super().__init__({"X": data.X})
        self.rule = RowRule(data.only("X"))
        self.n, self.p = data.X.shape
        self.reading_bytes = array_bytes(data.X.dtype, kept_rows=self.n)

    def is_finite(self, result: Partial) -> bool:
        return True

    def tiles(self, task: Task) -> Iterator[tuple[slice, Array]]:
        """Which columns each panel is, and its stored values on the device."""
        upload = task.backend.uploader(task.workspace)
        first = task.windows["X"].corner[1]
        for offset, blocks in super().tiles(task):
            block = blocks["X"] if len(self.kept) == self.n else blocks["X"][self.kept]
            columns = slice(first + offset, first + offset + block.shape[1])
            yield columns, upload(block)[0] if self.uploads else block

    def check(self, task: Task, result: Partial) -> None:
        if not self.is_finite(result):
            counted = np.isin(np.arange(self.n), self.kept)
            for offset, blocks in task.tiles():
                self.rule.check("X", task.windows["X"], blocks["X"], (0, offset), counted)


def refuse_no_rows(executor: Executor, data: Data, n_dropped: int) -> NoReturn:
    """Say why no row is left to use."""
    if n_dropped == 0:
        if "sample_weight" not in data.sources:
            raise NoRowsError(NO_ROWS)
        if leaves_out_lags(data.sources["sample_weight"]):
            raise NoRowsError(
                "lagged left no rows: each has an unknown lag or a weight of zero. Give a positive "
                "weight to a row that has all of its lags."
            )
        raise NoRowsError("Every sample weight is zero. At least one must be positive.")
    sources = {role: each for role, each in data.sources.items() if each.may_hold_nan}
    places = []
    found = executor.plan(_AlwaysMissing(sources)).run() if sources else ()
    for source, always in zip(sources.values(), found, strict=True):
        schema = source.schema
        places += [
            source.name if schema.ndim == 1 else f"{source.name} {schema.column(int(j))}"
            for j in np.flatnonzero(always)
        ]
    more = f" and {len(places) - 10:,} more" if len(places) > 10 else ""
    cause = f"Always missing: {', '.join(places[:10])}{more}. Leave out those columns."
    none = "No column is always missing, so fill in or leave out the emptiest."
    raise NoRowsError(
        advice("{missing} left no rows: ", missing="drop")
        + f"each of the {n_dropped:,} has a missing value. {cause if places else none} "
        + advice(
            "Or pass {missing}, which fills in X and keeps each target's rows.", missing="mean"
        )
    )


_Masks = tuple[Mask, ...]


class _AlwaysMissing(Pass[_Masks, _Masks]):
    name = "missing columns"
    total: _Masks = ()

    def cost(self, backend: Backend) -> Cost:
        width = sum(source.shape[1] for source in self.sources.values())
        return Cost(width, tile_lines(backend, width), result=width)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        always = tuple(to_host(np.isnan(block).all(axis=0)) for block in tile[1].values())
        self.total = self.merge(self.total, always)

    @staticmethod
    def merge(a: _Masks, b: _Masks) -> _Masks:
        return tuple(map(np.logical_and, a, b)) if a and b else a or b
