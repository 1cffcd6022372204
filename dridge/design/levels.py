"""The pass that finds the levels of the categorical columns. It reads no other column.

It comes before the plan, since the levels decide how wide X is. Nobody knows beforehand how many
there are, so it is given room for them, and is made again with more if they outgrow that.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np

from dridge.backends import Backend
from dridge.engine import Cost, Pass, Runner, Task
from dridge.engine.plan import PassPlan
from dridge.errors import BudgetError, quoted
from dridge.fields import (
    NO_LEVELS,
    Levels,
    LevelsMet,
    check_alike,
    check_spelling,
    gathered,
    kind_of,
    places,
    union,
    warn_of_lookalikes,
)
from dridge.schema import Schema
from dridge.sources import Source
from dridge.sources.tabular import Coding, Tabular

#: What a level takes as a Python string, with its share of the arrays that sort it.
_LEVEL_BYTES = 128
_FIRST_ROOM = 2**13
#: Fewer than this are never why a fit is refused.
_MANY_LEVELS = 200
#: Levels are looked for even under a smaller limit, so that its refusal knows the whole need.
_LEAST_BUDGET = 32 * 10**6


class FindLevels(Pass):
    """Gives the levels of each column that are not `known`, and which of those that are occur.

    Once the first are more than `room` in all, it stops. With `reads_all` it goes on instead, and
    keeps each column's share of the room.
    """

    name = "find levels"

    def __init__(self, X: Tabular, known: Coding, room: int, *, reads_all: bool = False) -> None:
        super().__init__({"X": X.categories()})
        self.distinct, self.room = X.distinct, room
        self.reads_all = reads_all
        self.columns = [f"{X.name}, {X.schema.field(j)}," for j in X.schema.categorical]
        self.known = [known.get(j, NO_LEVELS) for j in X.schema.categorical]

    def cost(self, backend: Backend) -> Cost:
        room = _LEVEL_BYTES * self.room + sum(map(len, self.known))
        line = 32 * len(self.columns)
        return Cost(line, 2**16, result=room, task=2 * room, finish=3 * room, work=line)

    def start(self, task: Task) -> None:
        self.found = (NO_LEVELS,) * len(self.columns)
        self.occurs = tuple(np.zeros(len(known), bool) for known in self.known)

    def tiles(self, task: Task) -> Iterator[Any]:
        for tile in super().tiles(task):
            yield tile
            if self.is_full(self.found):
                return

    def add(self, tile: tuple[int, dict[str, Any]]) -> None:
        new = []
        for column, known, occurs, values in zip(
            self.columns, self.known, self.occurs, self.distinct(tile[1]["X"]), strict=True
        ):
            check_alike(column, known, values)
            at = places(known, values)
            occurs[at[at >= 0]] = True
            # Numbers that are joined by text become text, in the spelling that these rows have.
            becomes_text = kind_of(values) == "text" and kind_of(known) != "text"
            new.append(values if becomes_text and not self.reads_all else values[at < 0])
        self.found = self._joined(self.found, tuple(new))

    def result(self) -> Any:
        return self.found, self.occurs

    def merge(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        return self._joined(a[0], b[0]), tuple(map(np.logical_or, a[1], b[1]))

    def _joined(self, a: tuple[Levels, ...], b: tuple[Levels, ...]) -> tuple[Levels, ...]:
        if self.is_full(a):
            return a
        share = max(self.room // len(self.columns), 1) if self.reads_all else None
        return tuple(levels[:share] for levels in map(gathered, self.columns, a, b))

    def is_full(self, found: tuple[Levels, ...]) -> bool:
        return not self.reads_all and sum(map(len, found)) > self.room

    def met(self, result: Any) -> list[LevelsMet]:
        """It refuses a column whose levels all differ from the known ones by their spelling."""
        values, occurs = result
        unseen = map(union, self.columns, repeat(NO_LEVELS), values)
        found = list(map(LevelsMet, self.columns, self.known, occurs, unseen))
        for each in found:
            if not each.occurs.any():
                check_spelling(each.column, each.known, each.unseen)
        return found


def _runner(X: Source) -> Runner:
    return Runner.start([X], here=not X.lazy).with_at_least(_LEAST_BUDGET)


def find_levels(X: Source, earlier: Schema | None) -> tuple[Coding, tuple[PassPlan, ...]]:
    """Those of X together with those of the `earlier` rows, and the passes that it took."""
    assert isinstance(X, Tabular)
    runner, known = _runner(X), {} if earlier is None else earlier.categorical
    room, cause = _FIRST_ROOM, ""
    while True:
        step = runner.plan(work := FindLevels(X, known, room))
        need = dataclasses.replace(step.need, cause=cause or step.need.cause)
        need.require("Or leave that column out." * bool(cause))
        result = step.run()
        found = dict(zip(X.schema.categorical, result[0], strict=True))
        if not work.is_full(result[0]):
            break
        most = max(found, key=lambda j: len(found[j]))
        cause = f"the levels of {X.schema.field(most)}, which has {len(found[most]):,} or more"
        room = 4 * sum(map(len, found.values()))
    levels = {}
    for j, met in zip(X.schema.categorical, work.met(result), strict=True):
        levels[j] = union(met.column, met.known, met.unseen) if len(met.known) else met.unseen
        warn_of_lookalikes(met.column, levels[j], met.known)
    return levels, tuple(runner.journal.passes)


def match_levels(X: Source, fitted: Schema) -> list[LevelsMet]:
    """How the levels of each categorical column of X compare with the `fitted` ones."""
    assert isinstance(X, Tabular)
    work = FindLevels(X, fitted.categorical, _FIRST_ROOM, reads_all=True)
    return work.met(_runner(X).plan(work).run())


@contextmanager
def blaming_levels(features: Schema) -> Iterator[None]:
    """Make a refusal name the column whose levels make X so wide, if levels do."""
    try:
        yield
    except BudgetError as error:
        counts = [(stop - start, name) for name, start, stop in features.level_spans]
        if sum(count for count, _ in counts) < max(features.width / 2, _MANY_LEVELS):
            raise
        count, name = max(counts)
        raise BudgetError(
            f"The column {quoted([name])} of X has {count:,} levels, of {features.width:,} "
            "coefficients in all: leaving it out, or joining its rare levels, would take less. "
            + error.args[0]
        ) from None
