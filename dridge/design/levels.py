"""The pass that finds the levels of the categorical columns. It reads no other column.

It comes before the plan, since the levels decide how wide X is. Nobody knows beforehand how many
there are, so it has a capacity, and is made again with a larger one if they outgrow that.
Where the budget has no more, they are only counted, so that one refusal can give the whole need.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from hashlib import blake2b
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend
from dridge.columns.fields import (
    NO_LEVELS,
    LevelIndex,
    Levels,
    LevelsMet,
    check_alike,
    check_spelling,
    gathered,
    kind_of,
    spelled,
    union,
    warn_of_lookalikes,
)
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Mask
from dridge.core.errors import BudgetError, about, quoted
from dridge.core.hashing import SKETCH_LENGTH, distinct_count, sketch_of
from dridge.core.memory import array_bytes
from dridge.design.before_planning import executor_before_planning
from dridge.engine import Cost, MemoryEstimate, Pass, Task, first_that_fits
from dridge.engine.plan import PassPlan
from dridge.sources.common.tabular import Coding, Tabular

#: What a level takes as a Python string, with its share of the arrays that sort it.
_LEVEL_BYTES = 128
_NUMBER_BYTES = 24
_FIRST_CAPACITY = 2**13
#: By so much a capacity grows that was too small: by the first of these that fits.
_GROWTHS = 16, 4
#: The capacity is this many times the levels that a sketch gives: five of its standard errors.
_MARGIN = 1.16
#: Fewer than this are never why a fit is refused.
_MANY_LEVELS = 200

#: For each column, its new levels and which of the known ones occur; and what was measured.
_NewLevels = tuple[tuple[Levels, ...], tuple[Mask, ...], tuple[Any, ...]]
_Sketches = tuple[NDArray[np.uint64], ...]


class FindLevels(Pass[_NewLevels, _NewLevels]):
    """Gives the levels of each column that are not `known`, and which of the known ones occur.

    It stops once the new levels are more than its `capacity` in all.
    """

    name = "find levels"

    def __init__(
        self, X: Tabular, known: Coding, capacity: int, level_bytes: int = _LEVEL_BYTES
    ) -> None:
        super().__init__({"X": X.categories()})
        self.distinct = X.distinct
        self.measure = X.measure
        self.measure_bytes = X.measure_bytes
        self.capacity = capacity
        self.level_bytes = level_bytes
        self.columns = [f"{X.name}, {X.schema.field(j)}," for j in X.schema.categorical]
        self.known = [known.get(j, NO_LEVELS) for j in X.schema.categorical]
        self.indexes = list(map(LevelIndex, self.known))

    def cost(self, backend: Backend) -> Cost:
        n_bytes = self.level_bytes * self.capacity + sum(map(len, self.known)) + self.measure_bytes
        line = array_bytes(copies_of_row=(4, max(len(self.columns), 1)))
        return Cost(line, 2**16, result=n_bytes, task=2 * n_bytes, finish=3 * n_bytes, work=line)

    def start(self, task: Task) -> None:
        #: Those of successive tiles. Each is joined to the one before once it is half as long.
        self.runs = [(NO_LEVELS,) * len(self.columns)]
        self.occurs = tuple(np.zeros(len(known), bool) for known in self.known)
        self.measured: tuple[Any, ...] = ()

    def tiles(self, task: Task) -> Iterator[tuple[int, dict[str, Array]]]:
        for tile in super().tiles(task):
            yield tile
            if self.is_full(self.runs[0]):
                return

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        new = []
        for column, index, occurs, values in zip(
            self.columns, self.indexes, self.occurs, self.distinct(tile[1]["X"]), strict=True
        ):
            check_alike(column, index.levels, values)
            at = index.places(values)
            occurs[at[at >= 0]] = True
            new.append(values if self._respells(index.levels, values) else values[at < 0])
        self.measured = _summed(self.measured, self.measure(tile[1]["X"]))
        self.runs.append(tuple(new))
        while len(self.runs) > 1 and 2 * _count(self.runs[-1]) >= _count(self.runs[-2]):
            self.runs[-2:] = [self._joined(*self.runs[-2:])]

    def result(self) -> _NewLevels:
        return reduce(self._joined, self.runs), self.occurs, self.measured

    def merge(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        return self._joined(a[0], b[0]), tuple(map(np.logical_or, a[1], b[1])), _summed(a[2], b[2])

    def _joined(self, a: tuple[Levels, ...], b: tuple[Levels, ...]) -> tuple[Levels, ...]:
        return a if self.is_full(a) else tuple(map(gathered, self.columns, a, b))

    def _respells(self, known: Levels, values: Levels) -> bool:
        """Numbers that are joined by text become text, in the spelling that these rows have."""
        return kind_of(values) == "text" and kind_of(known) != "text"

    def is_full(self, found: tuple[Levels, ...]) -> bool:
        return _count(found) > self.capacity

    def met(self, result: _NewLevels) -> Iterator[LevelsMet]:
        """It refuses a column whose levels all differ from the known ones by their spelling."""
        values, occurs, _ = result
        for column, known, occur, new in zip(self.columns, self.known, occurs, values, strict=True):
            unseen = union(column, NO_LEVELS, new)
            if not occur.any():
                check_spelling(column, known, unseen)
            yield LevelsMet(column, known, occur, unseen)


class MatchLevels(FindLevels):
    """For new rows. It reads them all, and of very many unseen levels keeps only some."""

    def _joined(self, a: tuple[Levels, ...], b: tuple[Levels, ...]) -> tuple[Levels, ...]:
        share = max(self.capacity // len(self.columns), 1)
        return tuple(levels[:share] for levels in super()._joined(a, b))

    def _respells(self, known: Levels, values: Levels) -> bool:
        return False

    def is_full(self, found: tuple[Levels, ...]) -> bool:
        return False


def _count(found: Iterable[Levels]) -> int:
    return sum(map(len, found))


def _summed(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(add, a, b)) if a and b else a or b


class CountLevels(Pass[_Sketches, _Sketches]):
    """Gives a sketch of each column's levels, however many they are."""

    name = "count levels"

    def __init__(self, X: Tabular) -> None:
        super().__init__({"X": X.categories()})
        self.distinct = X.distinct
        self.width = len(X.schema.categorical)
        self.total = (np.zeros(0, np.uint64),) * self.width

    def cost(self, backend: Backend) -> Cost:
        line = array_bytes(copies_of_row=(4, self.width)) + _LEVEL_BYTES
        sketches = array_bytes(np.uint64, sketches=(2, self.width, SKETCH_LENGTH))
        return Cost(line, 2**16, result=sketches)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        self.total = self.merge(self.total, tuple(map(_hashes, self.distinct(tile[1]["X"]))))

    @staticmethod
    def merge(a: _Sketches, b: _Sketches) -> _Sketches:
        return tuple(map(sketch_of, a, b))


def _hashes(levels: Levels) -> NDArray[np.uint64]:
    """Python's own would differ from worker to worker."""
    encoded = (text.encode(errors="replace") for text in spelled(levels))
    return np.frombuffer(b"".join(blake2b(e, digest_size=8).digest() for e in encoded), np.uint64)


class TableLevels(NamedTuple):
    """Unless the `memory` to find them fits, a few too many NaNs stand in for each column's."""

    levels: dict[int, Levels]
    passes: tuple[PassPlan, ...]
    memory: MemoryEstimate
    measured: tuple[Any, ...] = ()  #: as `Tabular.measure` gives it


def find_levels(X: Tabular, earlier: Schema | None) -> TableLevels:
    """Those of X together with those of the `earlier` rows."""
    whole = X.whole_levels
    if whole is not None and not whole.memory.fits:
        fewer = {j: stand_ins[: X.shape[0]] for j, stand_ins in whole.levels.items()}
        return TableLevels(fewer, (), whole.memory)
    executor = executor_before_planning(X)
    known = {} if earlier is None else earlier.categorical
    step = executor.plan(FindLevels(X, known, _FIRST_CAPACITY))
    result = step.run()
    while step.work.is_full(result[0]):
        count = _count(result[0])
        has_text = any(kind_of(levels) == "text" and len(levels) for levels in result[0])
        del result
        finder = partial(
            FindLevels, X, known, level_bytes=_LEVEL_BYTES if has_text else _NUMBER_BYTES
        )
        step = first_that_fits(executor.plan(finder(growth * count)) for growth in _GROWTHS)
        if not step.memory.fits:  # a smaller capacity may do, which only counting can tell
            sketches = executor.plan(CountLevels(X)).run()
            counts = [math.ceil(_MARGIN * distinct_count(sketch)) for sketch in sketches]
            step = executor.plan(finder(max(sum(counts), count)))
            if not step.memory.fits:
                return _stand_ins(X.schema, step.work.known, counts, step.memory)
        result = step.run()
    levels = {}
    for j, met in zip(X.schema.categorical, step.work.met(result), strict=True):
        levels[j] = union(met.column, met.known, met.unseen) if len(met.known) else met.unseen
        warn_of_lookalikes(met.column, levels[j], met.known)
    return TableLevels(levels, tuple(executor.run_log.passes), step.memory, result[2])


def _stand_ins(
    schema: Schema, known: list[Levels], counts: list[int], memory: MemoryEstimate
) -> TableLevels:
    levels = {
        j: np.broadcast_to(np.nan, len(earlier) + count)
        for j, earlier, count in zip(schema.categorical, known, counts, strict=True)
    }
    most = max(levels, key=lambda j: len(levels[j]))
    cause = f"the levels of {schema.field(most)}, which has {_count_as_text(levels[most])}"
    return TableLevels(levels, (), dataclasses.replace(memory, cause=cause))


def _count_as_text(levels: Levels) -> str:
    is_stand_in = levels.dtype.kind == "f" and np.isnan(levels[0])  # no real level is NaN
    return about(len(levels) / _MARGIN) if is_stand_in else f"{len(levels):,}"


def match_levels(X: Tabular, fitted: Schema) -> tuple[LevelsMet, ...]:
    """How the levels of each categorical column of X compare with the `fitted` ones."""
    work = MatchLevels(X, fitted.categorical, _FIRST_CAPACITY)
    return tuple(work.met(executor_before_planning(X).plan(work).run()))


@contextmanager
def blaming_levels(features: Schema) -> Iterator[None]:
    """Make a refusal name the column whose levels make X so wide, if levels do."""
    try:
        yield
    except BudgetError as error:
        columns = dict(zip(features.level_spans, features.categorical.values(), strict=True))
        if _count(columns.values()) < max(features.width / 2, _MANY_LEVELS):
            raise
        (name, _, _), levels = max(columns.items(), key=lambda column: len(column[1]))
        raise BudgetError(
            f"The column {quoted([name])} of X has {_count_as_text(levels)} levels: leaving it "
            "out, or joining its rare levels, would take less. " + error.args[0]
        ) from None
