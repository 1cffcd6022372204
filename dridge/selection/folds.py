"""Training and test sets as unions of segments: sets of rows that some splits all treat alike.

The statistics of each segment then give every one of those splits. Five shuffled folds are five
segments.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Array, Indices, Labels, is_on_gpu, spans, to_device
from dridge.design.labels import factorize, storable
from dridge.summaries.stacked import StatisticsStack
from dridge.summaries.statistics import Statistics

S = TypeVar("S", Statistics, StatisticsStack)

Uses = NDArray[np.integer]  #: how often each unit, or each segment, is used
#: The uses of each unit in training and in testing. A unit is a row, or a fold of rows.
Split = tuple[Uses, Uses]

#: A table's bookkeeping grows with the square of its segments.
MOST_SEGMENTS = 256


def tested_rows(split: Split) -> Indices:
    """The place of each row that is tested, as often as it is."""
    return np.arange(len(split[1])).repeat(split[1])


@dataclass(frozen=True)
class SplitTable:
    """Successive splits, in terms of the segments that they share."""

    first: int  #: the number of its first split among all
    train: Uses  # (splits, segments)
    test: Uses  # (splits, segments)
    #: None if split i tests unit i. Each of those is then a segment, and the others are one more.
    segment_of_unit: NDArray[np.integer] | None = None

    @property
    def n_segments(self) -> int:
        return self.train.shape[1]

    def segments(self, units: Array | slice) -> Array:
        """The segment of each unit, where the units are. Only listed splits take a slice."""
        if self.segment_of_unit is not None:
            return to_device(self.segment_of_unit, units)[units]
        assert not isinstance(units, slice)
        own = units - self.first
        count = len(self.train)
        return np.where((own >= 0) & (own < count), own, count).astype(np.uint16)

    def splits(self) -> Iterator[Split]:
        return zip(self.train, self.test, strict=True)

    def statistics(self, segments: Sequence[S | None]) -> Iterator[tuple[S | None, S | None]]:
        """Those of each split's training and test rows; None where there are no rows."""
        trains = _unions(segments, self.train, None)
        return zip(trains, _unions(segments, self.test, None), strict=True)

    def with_split(self, train: Uses, test: Uses) -> "SplitTable":
        """Its segments are cut where one more split treats their units differently."""
        kinds = (self.n_segments, int(train.max()) + 1, int(test.max()) + 1)
        # There may be a unit for each row, so the keys are as narrow as they can be.
        key = self.segments(slice(None)).astype(np.min_scalar_type(math.prod(kinds)))
        for count, uses in zip(kinds[1:], (train, test), strict=True):
            key *= count
            key += uses.astype(key.dtype)
        is_present = np.zeros(kinds, bool)
        is_present.ravel()[key] = True
        old, in_train, in_test = is_present.nonzero()
        numbers = (is_present.cumsum() - 1).astype(np.min_scalar_type(len(old)))
        trains = np.vstack([self.train[:, old], in_train])
        tests = np.vstack([self.test[:, old], in_test])
        return SplitTable(self.first, trains, tests, numbers[key])


def tabulate(
    splits: Iterable[Split], most: int = MOST_SEGMENTS, first: int = 0
) -> list[SplitTable]:
    """Put successive splits in one table while each adds at most two segments, up to `most`.

    Splits that cut across each other, as random ones do, would double the segments each time.
    """
    tables: list[SplitTable] = []
    for number, (train, test) in enumerate(splits, first):
        if tables:
            grown = tables[-1].with_split(train, test)
            if grown.n_segments <= min(tables[-1].n_segments + 2, most):
                tables[-1] = grown
                continue
        none = np.zeros((0, 1), np.intp)
        together = np.zeros(len(train), np.uint8)
        tables.append(SplitTable(number, none, none, together).with_split(train, test))
    return tables


@dataclass(frozen=True)
class Folds:
    """Splits of units, and the unit of each row: by its group, by its position, or itself."""

    n_splits: int
    listed: Sequence[SplitTable] = ()  #: if there are none, split i tests unit i
    groups: Labels | None = None  #: the distinct groups, sorted
    unit_of_group: Indices | None = None
    edges: Indices | None = None  #: where each unit after the first starts

    @classmethod
    def of_rows(cls, fold_of_row: NDArray[np.integer], k: int) -> "Folds":
        """Split i tests the rows of fold i, and trains on the others."""
        tables = []
        for table in cls(k).tables():
            segment_of_fold = table.segments(np.arange(k)).astype(np.uint8)
            tables.append(replace(table, segment_of_unit=segment_of_fold[fold_of_row]))
        return cls(k, tables)

    @cached_property
    def nbytes(self) -> int:
        arrays: list[Array] = [self.groups, self.unit_of_group, self.edges]
        for table in self.listed:
            arrays += [table.train, table.test, table.segment_of_unit]
        return sum(each.nbytes for each in arrays if each is not None)

    @cached_property
    def segment_range(self) -> tuple[int, int]:
        """The segments that one split can need, and those of all the splits together."""
        if not self.listed:
            k = self.n_splits
            return 2, k if k <= MOST_SEGMENTS else k + math.ceil(k / (MOST_SEGMENTS - 1))
        pairs = (zip(*split, strict=True) for table in self.listed for split in table.splits())
        return max(len(set(each)) for each in pairs), sum(table.n_segments for table in self.listed)

    def units(self, rows: Indices, groups: Array | None) -> Array:
        """The unit of each of these rows. If that goes by their groups, it is where those are."""
        if self.groups is None or self.unit_of_group is None or groups is None:
            return rows if self.edges is None else self.edges.searchsorted(rows, side="right")
        if is_on_gpu(groups):
            known = to_device(self.groups, groups)
            return to_device(self.unit_of_group, groups)[np.searchsorted(known, groups)]
        distinct, codes = factorize(groups)
        at = self.groups.searchsorted(storable(distinct).astype(self.groups.dtype))
        return self.unit_of_group[at][codes]

    def tables(self, most: int = MOST_SEGMENTS) -> Iterator[SplitTable]:
        """The splits in tables of at `most` so many segments, or of one split."""
        k = self.n_splits
        most = min(most, MOST_SEGMENTS)
        if not self.listed:
            for some in spans(k, k if k <= most else most - 1):
                yield SplitTable(some.start, *_each_left_out(some.stop - some.start, k > most))
        for table in self.listed:
            if table.n_segments <= most:
                yield table
            else:
                for part in tabulate(table.splits(), most, table.first):
                    yield replace(part, segment_of_unit=part.segments(table.segment_of_unit))

    def splits_of(self, rows: Indices, groups: Array | None) -> Iterator[Split]:
        """How often each split trains on, and tests, each of these rows."""
        units = self.units(rows, groups)
        for table in self.tables():
            segments = table.segments(units)
            for train, test in table.splits():
                yield train[segments], test[segments]


@lru_cache(4)
def _each_left_out(count: int, has_others: bool) -> Split:
    test = np.eye(count, count + has_others, dtype=np.uint8)
    return 1 - test, test


def _unions(segments: Sequence[S | None], counts: Uses, base: S | None) -> Iterator[S | None]:
    """`base` plus the segments that each row of `counts` uses.

    What neighbouring rows share is merged once, so k folds take k log k merges, not k².
    """
    common = counts.min(axis=0)
    for index in np.arange(len(segments)).repeat(common).tolist():
        segment = segments[index]
        if segment is not None:
            base = segment if base is None else base + segment
    if len(counts) == 1:
        yield base
    else:
        for half in np.array_split(counts - common, 2):
            yield from _unions(segments, half, base)
