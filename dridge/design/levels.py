"""The pass that finds the levels of the categorical columns. It reads no other column.

It comes before the plan, since the levels decide how wide X is. Nobody knows beforehand how many
there are, so it is given room for them, and is made again with more if they outgrow that.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dridge.backends import Backend
from dridge.engine import Cost, Pass, Runner, Task
from dridge.engine.plan import PassPlan
from dridge.errors import BudgetError, quoted, warn
from dridge.fields import NO_LEVELS, Levels, check_alike, places, spelled, union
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
    """Gives the levels of each column that are not `known`, or some more than `room` in all."""

    name = "find levels"

    def __init__(self, X: Tabular, known: Coding, room: int) -> None:
        super().__init__({"X": X.categories()})
        self.distinct, self.room = X.distinct, room
        self.columns = [f"{X.name}, {X.schema.field(j)}," for j in X.schema.categorical]
        self.known = [known.get(j, NO_LEVELS) for j in X.schema.categorical]

    def cost(self, backend: Backend) -> Cost:
        room = _LEVEL_BYTES * self.room
        line = 32 * len(self.columns)
        return Cost(line, 2**16, result=room, task=2 * room, finish=3 * room, work=line)

    def start(self, task: Task) -> None:
        self.found = (NO_LEVELS,) * len(self.columns)

    def tiles(self, task: Task) -> Iterator[Any]:
        for tile in super().tiles(task):
            yield tile
            if self.is_full(self.found):
                return

    def add(self, tile: tuple[int, dict[str, Any]]) -> None:
        new = []
        for column, known, values in zip(
            self.columns, self.known, self.distinct(tile[1]["X"]), strict=True
        ):
            check_alike(column, known, values)
            new.append(values[places(known, values) < 0])
        self.found = self.merge(self.found, tuple(new))

    def result(self) -> tuple[Levels, ...]:
        return self.found

    def merge(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        return a if self.is_full(a) else tuple(map(union, self.columns, a, b))

    def is_full(self, found: tuple[Levels, ...]) -> bool:
        return sum(map(len, found)) > self.room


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
        found = dict(zip(X.schema.categorical, step.run(), strict=True))
        if not work.is_full(tuple(found.values())):
            break
        most = max(found, key=lambda j: len(found[j]))
        cause = f"the levels of {X.schema.field(most)}, which has {len(found[most]):,} or more"
        room = 4 * sum(map(len, found.values()))
    levels = {j: union(X.schema.field(j), known.get(j, NO_LEVELS), new) for j, new in found.items()}
    return levels, tuple(runner.journal.passes)


def check_levels(X: Source, fitted: Schema, owner: str) -> Coding:
    """The `fitted` levels, with a warning if X has others: here, since workers' would be lost."""
    assert isinstance(X, Tabular)
    work = FindLevels(X, fitted.categorical, _FIRST_ROOM)
    found = _runner(X).plan(work).run()
    for column, unseen in zip(work.columns, found, strict=True):
        if len(unseen):
            warn(
                f"{column} has levels that {owner} was not fitted with: "
                f"{quoted(spelled(unseen), 5)}{', at least' * work.is_full(found)}. They add 0 to "
                "the prediction.",
                UserWarning,
            )
    return fitted.categorical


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
