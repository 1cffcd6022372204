"""Passes that make the passes of several patterns in one reading of X."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from dridge.arrays import Array, Indices, to_host
from dridge.backends import Backend
from dridge.design.data import Data
from dridge.design.reading import PanelPass, RowPass, Tile, rows_of
from dridge.engine import Cost, Pass, Runner, Task
from dridge.sources import Source


class _Shared(Pass):
    """Running it gives each pass's merged result and counts, which that pass has yet to finish."""

    passes: list[Any]

    def _share(self, passes: list[Any]) -> None:
        self.passes, first = passes, passes[0]
        self.name, self.takes_sparse = first.name, first.takes_sparse
        self.reading_bytes *= 2  # a pattern's rows are copied out of the tile

    def cost(self, backend: Backend) -> Cost:
        costs = [each.cost(backend) for each in self.passes]
        held = ("result", "task", "shared", "finish", "output", "work")
        sums = {name: sum(getattr(cost, name) for cost in costs) for name in held}
        return Cost(max(cost.line for cost in costs), costs[0].tile, **sums)  # type: ignore[arg-type]

    def start(self, task: Task, *arguments: tuple[Any, ...]) -> None:
        self.passes, self.task = [copy.copy(each) for each in self.passes], task
        self.counts: list[Counter[str]] = [Counter() for _ in self.passes]
        for each, own in zip(self.passes, arguments, strict=True):
            each.start(task, *own)

    def result(self) -> Any:
        for counts in self.counts:
            counts["dropped"] += self.task.counts["dropped"]
        results = (each.result() for each in self.passes)
        return tuple(zip(results, map(dict, self.counts), strict=True))

    def is_finite(self, result: Any) -> bool:
        return all(each.is_finite(own[0]) for each, own in zip(self.passes, result, strict=True))

    def merge(self, a: Any, b: Any) -> Any:  # type: ignore[override]
        return tuple(
            (each.merge(x[0], y[0]), dict(Counter(x[1]) + Counter(y[1])))
            for each, x, y in zip(self.passes, a, b, strict=True)
        )

    def finish(self, total: Any, counts: dict[str, int], runner: Runner) -> Any:
        return list(total)

    def identity(self, *arguments: Any) -> object:
        return [each.identity(*own) for each, own in zip(self.passes, arguments, strict=True)]


class SharedRows(_Shared, RowPass):
    """Each of `passes` is given the rows that have its `columns` of y."""

    def __init__(self, passes: list[RowPass], y: Source, columns: list[Indices]) -> None:
        RowPass.__init__(self, Data({**passes[0].sources, "y": y}, True), groups=True)
        self.rule.keeps_gaps, self.columns = True, columns
        self._share(passes)

    def add(self, tile: Tile) -> None:
        absent = to_host(np.isnan(rows_of(tile.Y.T, np.array([own[0] for own in self.columns]))))
        for each, columns, gaps, counts in zip(
            self.passes, self.columns, absent, self.counts, strict=True
        ):
            rows = np.flatnonzero(~gaps)
            counts.update(kept=len(rows), dropped=len(tile) - len(rows))
            if len(rows):
                each.add(tile.narrowed(rows, columns))


class SharedPanels(_Shared, PanelPass):
    """Each of `passes` is given the rows that it keeps."""

    def __init__(self, passes: list[PanelPass]) -> None:
        PanelPass.__init__(self, Data(passes[0].sources, True))
        self._share(passes)

    def start(self, task: Task, *arguments: tuple[Any, ...]) -> None:
        super().start(task, *arguments)
        self.kept = np.unique(np.concatenate([each.kept for each in self.passes]))

    def add(self, tile: tuple[slice, Array]) -> None:
        for each, rows in self._rows():
            each.add((tile[0], tile[1] if len(rows) == len(self.kept) else tile[1][rows]))

    def _rows(self) -> Iterator[tuple[PanelPass, Indices]]:
        return ((each, np.searchsorted(self.kept, each.kept)) for each in self.passes)
