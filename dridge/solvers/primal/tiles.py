"""Many targets in the primal.

If X fits in memory, tasks take whole columns of y to it. If not, X is read again for each batch.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import (
    Indices,
    Matrix,
    Vector,
    module_of,
    spans,
    to_device,
    to_host,
    with_on_device,
)
from dridge.core.by_target import take
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate, Step, first_that_fits
from dridge.scans.fused import Reading
from dridge.scans.gather import LoadRows, Rows, plan_gathering
from dridge.scans.summarize import labelled
from dridge.selection.folds import MOST_SEGMENTS, SplitTable
from dridge.solvers import tiles
from dridge.solvers.base import Method, order_limit
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.primal.plans import SummariesPlan, empty_part
from dridge.solvers.primal.splits import Segments, SplitStatistics, splits_of_segments, total
from dridge.solvers.problem import Problem
from dridge.solvers.sweep import SweepSizes, SweepTargets, sweep_columns
from dridge.solvers.tiles import TargetTiles, TileResult, TileWork
from dridge.spectral.primal import decomposition_bytes
from dridge.summaries.gram import Cross, Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, Summarizer, statistics_bytes
from dridge.summaries.triangle import Triangle

#: A batch has so many targets if they fit, and is never made narrower than the least.
_USUAL_BATCH = 1024
_LEAST_BATCH = 16
#: With so many targets for each column, XᵀX is little of a pass.
_TARGETS_PER_COLUMN = 8
#: The unions of segments that are held while the splits are made.
_UNIONS = 8


class _TilesPlan:
    """A `PartPlan` for `batch_size` candidates at a time."""

    decomposing = MemoryEstimate()

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, batch_size: int
    ) -> None:
        p = problem.data.features.width
        k = problem.n_splits
        self.executor = executor
        self.batch_size = batch_size
        # For each factor its root and V; and for each test set its directions, products and pairs.
        n_matrices = (6 if method.stable else 4) * (1 + k) + 3 * k
        self.factored = array_bytes(matrices=(batch_size, n_matrices, p, p))
        # Each target has its statistics, its projections and its coefficients.
        n_vectors = 4 + batch_size if problem.config.has_bands else 3
        self.results = tiles.result_bytes(problem, array_bytes(vectors=(n_vectors, p)), batch_size)
        self.resident = self.factored + self.results
        self.memory = order_limit(p)


class _PrimalTiles(TargetTiles):
    def __init__(self, problem: Problem, first: Statistics) -> None:
        super().__init__(problem, take(first, np.arange(1)), keeps_targets=True)

    def joined(self, kept: tuple[Any, ...]) -> Statistics:
        y_mean, with_x, squares = kept
        scatter = self.one_target.scatter
        if isinstance(scatter, Gram):
            scatter = Gram(scatter.xx, with_x, squares)
        else:
            scatter = Triangle(scatter.r, with_x, squares)
        targets = self.problem.data.targets
        return replace(self.one_target, y_mean=y_mean, scatter=scatter, targets=targets)


class BatchesPlan(_TilesPlan):
    """For any X and any method."""

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, batch_size: int
    ) -> None:
        super().__init__(executor, problem, method, batch_size)
        holding = executor.holding(self.resident)
        self.batch = first_that_fits(
            SummariesPlan(holding, problem.with_targets(slice(0, width)), method, is_batch=True)
            for width in _widths(problem)
        )
        self.memory &= self.batch.memory

    def reading(self, problem: Problem) -> Reading[PrimalPart]:
        def finish(first: TargetStatistics) -> PrimalPart:
            part = empty_part(self.executor, problem)
            part.tiles = _TargetBatches(self.batch, problem, first)
            return part

        first = problem.with_targets(slice(0, self.batch.width))
        return replace(self.batch.targets(first).then(finish), may_fuse=False)


def _widths(problem: Problem) -> Iterator[int]:
    """In whole chunks of y."""
    data = problem.data
    t = data.targets.width
    chunk = data.sources["y"].chunk_shape[1]
    width = min(
        max(_TARGETS_PER_COLUMN * data.features.width, _USUAL_BATCH, chunk if chunk < t else 0), t
    )
    while True:
        yield width - width % chunk if chunk < width else width
        if width <= _LEAST_BATCH:
            return
        width //= 2


class _TargetBatches(_PrimalTiles):
    def __init__(self, plan: SummariesPlan, problem: Problem, first: TargetStatistics) -> None:
        super().__init__(problem, first.whole)
        self._plan = plan
        self._runs = list(spans(problem.data.targets.width, plan.width))
        self._first: TargetStatistics | None = first  #: until a sweep has taken it

    def _read(self, targets: slice) -> TargetStatistics:
        batch = replace(self.problem.with_targets(targets), subset=None)
        return self._plan.targets(batch).alone()

    def first(self) -> TargetStatistics:
        self._first = self._first or self._read(self._runs[0])
        return self._first

    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        for targets in self._runs:
            batch = self._first or self._read(targets)
            self._first = None
            take(work(batch))
            del batch


class HeldPlan(_TilesPlan):
    """From cross-products in float64, with X in memory."""

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, batch_size: int
    ) -> None:
        super().__init__(executor, problem, method, batch_size)
        n, p = problem.data.X.shape
        folds = problem.folds
        n_segments = 1
        n_tables = 1
        if folds is not None:
            n_segments = folds.segment_range[1]
            n_tables = len(folds.listed) or math.ceil(n_segments / MOST_SEGMENTS)
        shared = self.factored + array_bytes(centred_rows=(n_tables, n, p))
        summaries = n_segments * statistics_bytes(p, 1)
        self.resident = shared + summaries + self.results

        n_vectors = 8 + 2 * batch_size + min(n_segments, MOST_SEGMENTS)
        if folds is not None:
            n_vectors += 6
        line = array_bytes(column=(2, n), vectors=(n_vectors, p))
        output = array_bytes(products=p, projections=(batch_size, p))
        sweep = SweepTargets(problem, SweepSizes.of(problem, batch_size, line, output, shared))
        # On threads what the tasks share is what this process holds.
        held = self.resident if executor.resources.client is not None else self.resident - shared
        self.sweeping = executor.holding(held).plan(sweep)

        making = shared + array_bytes(rows=(2, n, p)) + summaries
        making += _UNIONS * statistics_bytes(p, 1)
        work = f"Holding and factoring {n:,} × {p:,} values"
        self.memory &= self._loading(problem).memory & self.sweeping.memory
        self.memory &= executor.estimate(work, making + decomposition_bytes(p, 1))

    def _loading(self, problem: Problem) -> Step:
        first = problem.data.with_targets(slice(0, 1))
        return plan_gathering(self.executor, LoadRows(first, groups=problem.by_group))

    def reading(self, problem: Problem) -> Reading[PrimalPart]:
        def finish(rows: Rows) -> PrimalPart:
            part = empty_part(self.executor, problem)
            part.tiles = _SweptPastHeldRows(
                self.sweeping, problem, rows, self.executor.here().backend
            )
            return part

        return Reading(self._loading(problem), (), finish, problem.subset)


@dataclass(frozen=True)
class _HeldSegment:
    """Some of the rows in memory."""

    rows: Indices | slice
    weights: Vector
    centred: Matrix  #: X less its mean, times the weights
    x_mean: Mean

    def statistics(self, Y: Matrix) -> Statistics:
        """They lack XᵀX, which the factors have."""
        y = Y[self.rows]
        mean = Mean.of_rows(y, self.weights)
        y = mean.centre(y)
        xy = self.centred.T @ y
        yy = to_host(to_device(self.weights, y) @ np.square(y, out=y))
        scatter = Cross(module_of(y).zeros((0, 0)), xy, yy)
        widths = Schema(self.centred.shape[1]), Schema(Y.shape[1])
        return Statistics(len(y), 0, "float64", self.x_mean, mean.on_host(), scatter, *widths)


@dataclass(frozen=True)
class _HeldRows:
    """A `TargetReducer`."""

    tables: list[SplitTable]
    #: those of each table; without any, one of all the rows
    segments: list[list[_HeldSegment | None]]

    def to_device(self, other: object) -> "_HeldRows":
        segments = [
            [c and with_on_device(c, other, "centred") for c in own] for own in self.segments
        ]
        return _HeldRows(self.tables, segments)

    def targets(self, Y: Matrix) -> TargetStatistics:
        def of_table(number: int) -> Segments:
            return [
                None if segment is None else segment.statistics(Y)
                for segment in self.segments[number]
            ]

        return _from_segments(self.tables, of_table)


def _from_segments(
    tables: list[SplitTable], of_table: Callable[[int], Segments]
) -> TargetStatistics:
    first = of_table(0)

    def splits() -> Iterator[SplitStatistics]:
        for number, table in enumerate(tables):
            yield from splits_of_segments(table, of_table(number) if number else first)

    return TargetStatistics(total(first), splits)


class _SweptPastHeldRows(_PrimalTiles):
    def __init__(self, sweeping: Step, problem: Problem, rows: Rows, backend: Backend) -> None:
        folds = problem.folds
        tables: list[SplitTable] = []
        members: list[list[Indices | slice]] = [[slice(None)]]
        if folds is not None:
            tables = list(folds.tables())
            units = folds.units(rows.kept, rows.groups)
            members = [
                [
                    np.flatnonzero(table.segments(units) == segment)
                    for segment in range(table.n_segments)
                ]
                for table in tables
            ]
        summaries = [[_summary(rows, own, backend) for own in table] for table in members]
        segments = [
            [_held_segment(rows, own, summary) for own, summary in zip(*pair, strict=True)]
            for pair in zip(members, summaries, strict=True)
        ]
        self._first = _from_segments(tables, summaries.__getitem__)
        self._held = _HeldRows(tables, segments)
        self._rows = replace(rows, X=np.zeros((len(rows.kept), 0)))
        self._sweeping = sweeping
        first = problem.data.with_targets(slice(0, 1))
        super().__init__(problem, labelled(first, self._first.whole, rows.n_dropped))

    def first(self) -> TargetStatistics:
        return self._first

    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        sweep_columns(self._sweeping, self.problem, self._rows, self._held, work, take)


def _summary(rows: Rows, members: Indices | slice, backend: Backend) -> Statistics | None:
    X = rows.X[members]
    if not len(X):
        return None
    with backend.running():
        summarizer = Summarizer("gram", X.shape[1], 1, backend, Workspace())
        y = backend.xp.asarray(rows.targets[members])
        summarizer.add(backend.xp.asarray(X), y, rows.weights[members])
        return summarizer.result()


def _held_segment(
    rows: Rows, members: Indices | slice, summary: Statistics | None
) -> _HeldSegment | None:
    if summary is None:
        return None
    weights = rows.weights[members]
    centred = summary.x_mean.centre(rows.X[members])
    centred *= weights[:, None]
    return _HeldSegment(members, weights, centred, summary.x_mean)
