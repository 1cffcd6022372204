"""Makes several passes in one reading of X, as far as the budget holds them together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, to_host
from dridge.core.errors import NoRowsError
from dridge.design.columns import PickedColumns
from dridge.design.data import Data
from dridge.design.reading import PanelPass, RowPass, Tile, rows_of
from dridge.design.selected import Selected, selected_columns
from dridge.design.transformed import Transformed
from dridge.engine import Cost, Executor, Pass, Step, Task
from dridge.engine.budget import shrinking
from dridge.engine.task import Counted, merge_counted
from dridge.sources import Source

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, eq=False)
class TargetSubset:
    """Some columns of y that are missing in the same rows."""

    columns: Indices
    y: Source  #: with all of its columns


@dataclass(frozen=True)
class Reading(Generic[T]):
    """A pass that is ready to run, and what is to be made of its result."""

    step: Step
    arguments: tuple[object, ...]
    finish: Callable[[Any], T]
    subset: TargetSubset | None = None  #: its y is the first of these targets, or all of them
    #: False if later passes must have this one's layout, as those of a QR must for the same Q.
    may_fuse: bool = True

    def then(self, function: Callable[[T], U]) -> "Reading[U]":
        """The reading that gives the `function` of what this one gives."""

        def finish(result: object) -> U:
            return function(self.finish(result))

        return Reading(self.step, self.arguments, finish, self.subset, self.may_fuse)

    def alone(self) -> T:
        return self.finish(self.step.run(*self.arguments))


def only_columns(y: Source, columns: Indices) -> Source:
    schema = selected_columns(y.schema, columns)
    # A selection reads by position, which neither of these can be read by.
    if isinstance(y, Transformed) or not y.counted:
        return Transformed(y.name, [y], PickedColumns(schema, columns, y.dtype))
    return Selected(y, range(y.shape[0]), columns, schema)


@contextmanager
def naming_targets(subset: TargetSubset | None) -> Iterator[None]:
    """Add to a refusal which targets' rows it is about."""
    try:
        yield
    except ValueError as error:
        if subset is not None and isinstance(error.args[0], str):
            where = subset.y.schema.column(int(subset.columns[0]))
            error.args = (error.args[0] + f" This concerns the rows that have y {where}.",)
        raise


def read_fused(readings: Sequence[Reading[T]], held: int) -> list[T]:
    """What each reading gives, while the caller keeps `held` bytes.

    A subset of the targets that turns out to have no rows is left out, unless all are.
    """
    by_kind: dict[object, list[int]] = defaultdict(list)
    for place, reading in enumerate(readings):
        by_kind[type(reading.step.work) if reading.may_fuse else place].append(place)

    results: dict[int, T] = {}
    n_left = len(readings)
    for places in by_kind.values():
        alike = [readings[place] for place in places]
        for place, reading, result in zip(places, alike, _results(alike, held), strict=True):
            n_left -= 1
            with naming_targets(reading.subset):
                try:
                    results[place] = reading.finish(result())
                except NoRowsError:
                    if not (results or n_left):
                        raise
    return [results[place] for place in sorted(results)]


def _results(readings: list[Reading[T]], held: int) -> Iterator[Callable[[], object]]:
    """For each reading in turn, a function that gives the result of its pass."""
    while readings:
        count, fused = fuse(readings, held)
        if fused is None:
            yield partial(readings[0].step.run, *readings[0].arguments)
        else:
            totals = fused.run(*(each.arguments for each in readings[:count]))
            for each in readings[:count]:  # each total is dropped as soon as it has been used
                yield partial(each.step.work.finish, *totals.pop(0), each.step.executor)
        readings = readings[count:]


def fuse(readings: list[Reading[T]], held: int) -> tuple[int, Step | None]:
    """How many of the first readings one pass can make, and that pass unless it is just one."""
    first = readings[0]
    kind: Callable[[list[Reading[T]]], Pass] = _OnOwnRows if first.subset else _OnSameRows
    if isinstance(first.step.work, PanelPass):
        kind = _OnOwnPanels
    for count in shrinking(len(readings)):
        if count > 1:
            step = replace(first.step.executor, held=held).plan(kind(readings[:count]))
            if step.memory.fits:
                return count, step
    return 1, None


_Results = tuple[Counted, ...]


class _Fused(Pass[_Results, list[Counted]]):
    """Running it gives each pass's merged result and counts, which that pass has yet to finish."""

    def _fuse(self, readings: list[Reading]) -> None:
        self.passes: list[Any] = [each.step.work for each in readings]
        first = self.passes[0]
        self.name = first.name
        self.takes_sparse = first.takes_sparse
        self.uploads = first.uploads
        self.reading_bytes *= 2  # a pass's own rows are copied out of the tile

    def cost(self, backend: Backend) -> Cost:
        costs = [each.cost(backend) for each in self.passes]
        added = ("result", "task", "shared", "finish", "output", "work")
        sums = {name: sum(getattr(cost, name) for cost in costs) for name in added}
        return replace(costs[0], line=max(cost.line for cost in costs), **sums)

    def start(self, task: Task, *arguments: tuple[object, ...]) -> None:
        given = zip(self.passes, arguments, strict=True)
        self.passes = [each.started(task, *own) for each, own in given]
        #: By how much each pass's counts differ from the task's.
        self.counts: list[Counter[str]] = [Counter() for _ in self.passes]

    def result(self) -> _Results:
        given = zip(self.passes, self.counts, strict=True)
        return tuple((each.result(), dict(self.task.counts + own)) for each, own in given)

    def is_finite(self, result: _Results) -> bool:
        return all(each.is_finite(own) for each, (own, _) in zip(self.passes, result, strict=True))

    def merge(self, a: _Results, b: _Results) -> _Results:  # type: ignore[override]
        return tuple(map(merge_counted, self.passes, a, b))

    def finish(self, total: _Results, counts: dict[str, int], executor: Executor) -> list[Counted]:
        return list(total)

    def identity(self, *arguments: tuple[object, ...]) -> object:
        return [each.identity(*own) for each, own in zip(self.passes, arguments, strict=True)]


class _OnSameRows(_Fused, RowPass):
    """Every pass is given every tile."""

    def __init__(self, readings: list[Reading]) -> None:
        first = readings[0].step.work
        RowPass.__init__(self, Data(first.sources, first.rule.drop_missing), groups=True)
        self._fuse(readings)

    def add(self, tile: Tile) -> None:
        for each in self.passes:
            each.add(tile)


class _OnOwnRows(_Fused, RowPass):
    """Each pass is given its own targets, in the rows that have them."""

    def __init__(self, readings: list[Any]) -> None:
        first = readings[0].step.work
        y = readings[0].subset.y
        self.columns = [
            each.subset.columns[: each.step.work.sources["y"].shape[1]] for each in readings
        ]
        wanted = np.unique(np.concatenate(self.columns))
        if 2 * len(wanted) < y.shape[1]:
            y = only_columns(y, wanted)
            self.columns = [np.searchsorted(wanted, own) for own in self.columns]
        data = Data({**first.sources, "y": y}, first.rule.drop_missing)
        RowPass.__init__(self, data, groups=True)
        self.rule.keeps_gaps = True
        self._fuse(readings)
        self.reading_bytes = max(self.reading_bytes, 2 * first.reading_bytes)

    def start(self, task: Task, *arguments: tuple[object, ...]) -> None:
        super().start(task, *arguments)
        self.reweighters = [each.reweighter(task) for each in self.passes]

    def add(self, tile: Tile) -> None:
        first_of_each = np.array([own[0] for own in self.columns])
        is_absent = to_host(np.isnan(rows_of(tile.Y.T, first_of_each)))
        for place, each in enumerate(self.passes):
            rows = np.flatnonzero(~is_absent[place])
            counts = self.counts[place]
            counts.update(dropped=len(tile) - len(rows), kept=-len(tile))
            if len(rows):
                own = self.reweighters[place](tile.narrowed(rows, self.columns[place]))
                counts.update(kept=len(own))
                if len(own):
                    each.add(own)


class _OnOwnPanels(_Fused, PanelPass):
    """Each pass is given the rows that it keeps of every panel."""

    def __init__(self, readings: list[Reading]) -> None:
        PanelPass.__init__(self, Data(readings[0].step.work.sources, True))
        self._fuse(readings)

    def start(self, task: Task, *arguments: tuple[object, ...]) -> None:
        super().start(task, *arguments)
        self.kept = np.unique(np.concatenate([each.kept for each in self.passes]))

    def add(self, tile: tuple[slice, Array]) -> None:
        columns, panel = tile
        for each in self.passes:
            keeps_all = len(each.kept) == len(self.kept)
            each.add(tile if keeps_all else (columns, panel[np.searchsorted(self.kept, each.kept)]))
