"""Many targets in the primal.

If X fits in memory, tasks take whole columns of y to it. If not, X is read again for each batch.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import (
    Indices,
    Matrix,
    module_of,
    spans,
    to_device,
    to_host,
)
from dridge.core.by_target import take
from dridge.core.memory import array_bytes
from dridge.engine import Executor, Step, first_that_fits
from dridge.scans.fused import Reading
from dridge.scans.gather import LoadRows, Rows, plan_gathering
from dridge.scans.summarize import labelled
from dridge.selection.folds import MOST_SEGMENTS, Folds, SplitTable
from dridge.solvers import tiles
from dridge.solvers.base import Method, order_limit
from dridge.solvers.direct import PartPlan
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.primal.plans import SummariesPlan, empty_part
from dridge.solvers.primal.splits import Segments, SplitStatistics, splits_of_segments, total
from dridge.solvers.problem import Problem
from dridge.solvers.sweep import SweptTiles, plan_target_sweep
from dridge.solvers.tiles import TargetTiles, TileResult, TileWork
from dridge.spectral.primal import decomposition_bytes
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, Summarizer, statistics_bytes

#: A batch has so many targets if they fit, and is never made narrower than the least.
_USUAL_BATCH = 1024
_LEAST_BATCH = 16
#: With so many targets for each column, XᵀX is little of a pass.
_TARGETS_PER_COLUMN = 8
#: The unions of segments that are held while the splits are made.
_UNIONS = 8


class _TilesPlan(PartPlan):
    """For `batch_size` candidates at a time."""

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


def _one_target(problem: Problem, first: Statistics) -> Statistics:
    """The first of these, but with the names of all the targets."""
    return replace(take(first, np.arange(1)), targets=problem.data.targets)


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
            one_target = _one_target(problem, first.whole)
            part.tiles = _TargetBatches(problem, one_target, self.batch, first)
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


@dataclass
class _TargetBatches(TargetTiles):
    plan: SummariesPlan
    waiting: TargetStatistics | None  #: the first batch, until a sweep has taken it

    def _read(self, targets: slice) -> TargetStatistics:
        return self.plan.targets(replace(self.problem.with_targets(targets), subset=None)).alone()

    def first(self) -> TargetStatistics:
        self.waiting = self.waiting or self._read(slice(0, self.plan.width))
        return self.waiting

    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        for targets in spans(self.problem.data.targets.width, self.plan.width):
            take(work(self.waiting or self._read(targets)))
            self.waiting = None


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
        holding = executor.holding(summaries + self.results)
        self.sweeping = plan_target_sweep(holding, problem, batch_size, line, output, shared)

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
            part.tiles = self._tiles(problem, rows)
            return part

        return Reading(self._loading(problem), (), finish, problem.subset)

    def _tiles(self, problem: Problem, rows: Rows) -> SweptTiles:
        backend = self.executor.here().backend
        held = _HeldRows.of(rows, problem.folds)
        summaries = {
            each: each.summary(rows, backend) for own in held.segments for each in own if each
        }
        first = held.joined(summaries.__getitem__)
        whole = labelled(problem.data.with_targets(slice(0, 1)), first.whole, rows.n_dropped)
        without_x = replace(rows, X=np.zeros(0))
        return SweptTiles(
            problem, _one_target(problem, whole), self.sweeping, without_x, held, first
        )


class _HeldSegment:
    """Some of the rows in memory."""

    on_device = ("centred",)

    def __init__(self, rows: Rows, members: Indices | slice) -> None:
        X = rows.X[members]
        self.members = members
        self.weights = rows.weights[members]
        with np.errstate(all="ignore"):  # an overflow is reported from the summary
            self.x_mean = Mean.of_rows(X, self.weights)
            self.centred = self.x_mean.centre(X)
            self.centred *= self.weights[:, None]

    def summary(self, rows: Rows, backend: Backend) -> Statistics:
        """That of X and of the one target that the `rows` have."""
        with backend.running():
            X, y = (backend.xp.asarray(each[self.members]) for each in (rows.X, rows.targets))
            summarizer = Summarizer("gram", X.shape[1], 1, backend, Workspace())
            summarizer.add(X, y, self.weights)
            return summarizer.result()

    def statistics(self, Y: Matrix) -> Statistics:
        """They lack XᵀX, which the factors have."""
        y = Y[self.members]
        mean = Mean.of_rows(y, self.weights)
        y = mean.centre(y)
        xy = self.centred.T @ y
        yy = to_host(to_device(self.weights, y) @ np.square(y, out=y))
        scatter = Gram(module_of(y).zeros((0, 0)), xy, yy)
        widths = Schema(len(xy)), Schema(len(yy))
        return Statistics(len(y), 0, "float64", self.x_mean, mean.on_host(), scatter, *widths)


@dataclass(frozen=True)
class _HeldRows:
    """A `TargetReducer`."""

    tables: list[SplitTable]
    #: Those of each table, or None where they are empty. Without tables, one has all the rows.
    segments: list[list[_HeldSegment | None]]

    on_device = ("segments",)

    @classmethod
    def of(cls, rows: Rows, folds: Folds | None) -> "_HeldRows":
        if folds is None:
            return cls([], [[_HeldSegment(rows, slice(None))]])
        tables = list(folds.tables())
        units = folds.units(rows.kept, rows.groups)
        segments = []
        for table in tables:
            members = (np.flatnonzero(table.segments(units) == i) for i in range(table.n_segments))
            segments.append([_HeldSegment(rows, own) if len(own) else None for own in members])
        return cls(tables, segments)

    def targets(self, Y: Matrix) -> TargetStatistics:
        return self.joined(lambda segment: segment.statistics(Y))

    def joined(self, statistics_of: Callable[[_HeldSegment], Statistics]) -> TargetStatistics:
        """From the statistics of each segment, which are made a table at a time."""

        def of_table(number: int) -> Segments:
            return [None if each is None else statistics_of(each) for each in self.segments[number]]

        first = of_table(0)

        def splits() -> Iterator[SplitStatistics]:
            for number, table in enumerate(self.tables):
                yield from splits_of_segments(table, of_table(number) if number else first)

        return TargetStatistics(total(first), splits)
