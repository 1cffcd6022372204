"""Reads many subsets of the rows of a call's inputs, each as inputs of its own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Array, Indices, Vector, spans
from dridge.core.memory import MB, array_bytes
from dridge.design.data import Data
from dridge.design.imputed import Filling, Imputed, unfilled
from dridge.design.rows import Blocks, RowRule
from dridge.design.selected import Selected
from dridge.design.transformed import Transformed
from dridge.engine import Executor
from dridge.scans.gather import Gather, gathered_bytes, plan_gathering
from dridge.scans.pairs import is_summarised_sparsely
from dridge.sources import Source
from dridge.sources.arrays.memory import ArraySource
from dridge.summaries.sparse_gram import LARGE_FACTOR

#: The rows of many subsets are read together, into this share of the memory that is to spare.
_LOADED_SHARE = 1 / 8
#: The most copies of a subset's positions that listing and selecting them hold.
_POSITION_COPIES = 5
#: Work on a few rows may take so much under any budget.
BUDGET_FOR_FEW_ROWS = 16 * MB


class Subset(NamedTuple):
    member: int
    rows: Indices
    factors: Vector | None = None  #: by which their weights are multiplied


def some_rows(source: Source, rows: Indices) -> Source:
    """A view that keeps each row in its place is made anew, over these rows of its inputs."""
    if isinstance(source, Transformed):
        return source.over([some_rows(each, rows) for each in source.inputs])
    is_run = rows[-1] - rows[0] + 1 == len(rows) and (rows[1:] > rows[:-1]).all()
    positions = range(rows[0], rows[-1] + 1) if is_run else rows
    return Selected(source, positions, range(source.shape[1]), source.schema)


def stored_sources(data: Data) -> dict[str, Source]:
    """Those of `data`, before any NaN is filled in."""
    return {**data.sources, "X": unfilled(data.X)}


@dataclass
class SubsetReader:
    """With `spares_empty`, NaN is no error in a subset that has one in every row."""

    executor: Executor
    data: Data
    row_name: Callable[[int], str] = "row {:,}".format
    spares_empty: bool = False

    def __post_init__(self) -> None:
        self.executor = self.executor.with_at_least(BUDGET_FOR_FEW_ROWS)
        self.sources = stored_sources(self.data)
        #: The most that it holds: the rows that it has read, and a copy of one subset's.
        self.nbytes = int(2 * _LOADED_SHARE * self.executor.spare)
        row_bytes = sum(map(gathered_bytes, self.sources.values())) // self.data.X.shape[0]
        self.most_rows = max(self.nbytes // (2 * row_bytes + array_bytes(positions=8)), 1)

    def require_positions(self, n_rows: int) -> None:
        """Refuse unless there is room to list a subset of so many rows, and to fit it."""
        if n_rows > self.most_rows:
            n_bytes = array_bytes(np.int64, positions=(_POSITION_COPIES, n_rows))
            n_bytes += BUDGET_FOR_FEW_ROWS
            work = f"Listing {n_rows:,} rows for a fit of their own"
            # The reader's own share grows with the budget.
            self.executor.estimate(work, int(n_bytes / (1 - 2 * _LOADED_SHARE))).require()

    def read(self, subsets: Iterable[Subset]) -> Iterator[tuple[Subset, Data]]:
        """Many are read at a time. One that is too large, or is at hand, stays where it is."""
        X = self.sources["X"]
        is_at_hand = X.on_gpu or (X.sparse and not (X.lazy or X.schema.categorical))
        most_loaded = self.most_rows
        if is_summarised_sparsely(self.data):  # loaded rows have no codes to be counted
            most_loaded = min(most_loaded, LARGE_FACTOR)
        waiting: list[Subset] = []
        n_waiting = 0
        for subset in subsets:
            if is_at_hand or len(subset.rows) > most_loaded:
                yield subset, self._data(subset, self._some(subset.rows))
                continue
            if n_waiting + len(subset.rows) > self.most_rows:
                yield from self._read_batch(waiting)
                waiting = []
                n_waiting = 0
            waiting.append(subset)
            n_waiting += len(subset.rows)
        if waiting:
            yield from self._read_batch(waiting)

    def check(self, rows: Indices) -> bool:
        """Refuse the first bad value. Gives whether any of these rows has a weight and no NaN."""
        dropping = RowRule(replace(self.data, drop_missing=True))
        has_rows = False
        refusal = None
        for some in spans(len(rows), self.most_rows):
            blocks = self._load(rows[some])
            windows = {
                role: replace(source.whole(), row_name=self._naming(rows[some]))
                for role, source in self._held(blocks).items()
            }
            counted = dropping.judge(windows, 0, blocks).counted
            has_rows |= counted is None or bool(counted.any())
            try:
                RowRule(self.data).refuse_bad_value(windows, 0, blocks)
            except ValueError as error:
                refusal = refusal or error
            if refusal is not None and (has_rows or not self.spares_empty):
                raise refusal
        return has_rows

    def _naming(self, rows: Indices) -> Callable[[int], str]:
        return lambda index: self.row_name(int(rows[index]))

    def _read_batch(self, subsets: list[Subset]) -> Iterator[tuple[Subset, Data]]:
        rows = np.unique(np.concatenate([subset.rows for subset in subsets]))
        blocks = self._load(rows)
        for subset in subsets:
            own = np.searchsorted(rows, subset.rows)
            sources = self._held({role: block[own] for role, block in blocks.items()})
            yield subset, self._data(subset, sources)

    def _some(self, rows: Indices) -> dict[str, Source]:
        return {role: some_rows(source, rows) for role, source in self.sources.items()}

    def _load(self, rows: Indices) -> Blocks:
        return {role: self._gather(source) for role, source in self._some(rows).items()}

    def _gather(self, source: Source) -> Array:
        return plan_gathering(self.executor, Gather(source)).run()

    def _held(self, blocks: Blocks) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        for role, block in blocks.items():
            sources[role] = ArraySource(block, role, numeric=role != "groups")
            sources[role].schema = self.sources[role].schema
        return sources

    def _data(self, subset: Subset, sources: dict[str, Source]) -> Data:
        """Under `missing="mean"`, X is filled in with the means of these rows."""
        if subset.factors is not None:
            weights = subset.factors[:, None]
            if "sample_weight" in sources:
                weights = weights * self._gather(sources["sample_weight"])
            sources["sample_weight"] = ArraySource(weights[:, 0], "sample_weight")
        if self.data.fills:
            filling = Filling(self.data.features, None)
            sources["X"] = Imputed(sources["X"], sources.get("sample_weight"), filling)
        return replace(self.data, sources=sources, passes=(), match=None)
