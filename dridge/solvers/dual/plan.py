"""The dual's plan for one part."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.memory import array_bytes
from dridge.design.reading import refuse_no_rows
from dridge.engine import Executor, MemoryEstimate, Step, largest_batch
from dridge.scans.fused import Reading
from dridge.scans.gather import LoadRows, Rows, plan_gathering
from dridge.selection.fold_errors import splits_of_rows
from dridge.solvers import tiles
from dridge.solvers.base import Method, order_limit
from dridge.solvers.dual.coefficients import CoefficientPlan
from dridge.solvers.dual.large_columns import LargeColumns
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.passes import FindMissingRows, MultiplyColumns, SumRowProducts
from dridge.solvers.dual.targets import factored_bytes, plan_sweep
from dridge.solvers.problem import Problem
from dridge.sources import open_source
from dridge.spectral.dual import dual_bytes
from dridge.spectral.one_alpha import one_alpha_bytes

#: For a panel with fewer rows or columns, going through float32 takes as long as it saves.
_LEAST_SIDE_FOR_FLOAT32 = 256


class DualPlan:
    """A `PartPlan`. With a `batch_size` of candidates, the targets follow in tiles."""

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, batch_size: int | None = None
    ) -> None:
        config = problem.config
        n, p = problem.data.X.shape
        self.executor = executor
        self.stable = method.stable
        self.n_bands = 1 if config.bands is None else len(config.bands.bands.names)
        self.batch_size = 1
        self.results = 0
        self.factored = 0
        self.sweeping: Step | None = None
        self.memory = order_limit(n)
        if batch_size is not None:
            self._plan_tiles(problem, batch_size)
        elif config.bands is not None and problem.folds is not None:
            self.batch_size = config.bands.count

        self.problem = held_problem = self._held_problem(problem)
        t = held_problem.data.targets.width
        self.decomposing = MemoryEstimate()
        self.by_cholesky = config.search.one_alpha is not None and not (
            self.stable or self.sweeping
        )
        if self.by_cholesky:
            work = f"Decomposing the products of {n:,} rows"
            self.decomposing = executor.estimate(work, dual_bytes(n, t, stable=False))
        self.n_weightings = 1 + problem.n_splits if config.standardize else 1
        self.summing = largest_batch(self._plan_sums, self.n_weightings)
        self.memory &= self.summing.memory & self.coefficients(problem).memory

        self.finding = None
        if problem.data.drop_missing and problem.data.X.may_hold_nan:
            self.finding = executor.plan(FindMissingRows(problem.data))
            self.memory &= self.finding.memory
        self.memory &= self.rows(problem, np.broadcast_to(0.0, n)).step.memory

        n_matrices = self.n_weightings * self.n_bands + (4 if self.stable else 1)
        self.resident = array_bytes(
            matrices=(n_matrices, n, n), targets=(4, n, t), coef=(t, p), vectors=(8, p)
        )
        self.resident += held_problem.curve_bytes + self.factored + self.results

    def _plan_tiles(self, problem: Problem, batch_size: int) -> None:
        n, p = problem.data.X.shape
        self.batch_size = batch_size
        each = array_bytes(projections=n)
        if problem.config.has_bands:
            each += array_bytes(values=n, dual_coef=n, coef=p, of_candidates=(batch_size, n))
        self.results = tiles.result_bytes(problem, each, batch_size)
        self.factored = batch_size * factored_bytes(problem, n, stable=self.stable)
        holding = self.executor.holding(self.results)
        self.sweeping = plan_sweep(holding, problem, n, self.factored, batch_size)
        self.memory &= self.sweeping.memory

    def _held_problem(self, problem: Problem) -> Problem:
        """That of the targets which are loaded."""
        return problem if self.sweeping is None else problem.with_targets(slice(0, 1))

    def _algebra_bytes(self, count: int) -> int:
        """The memory of the algebra, while the products of so many weightings are held."""
        problem = self.problem
        bands = problem.config.bands
        n, p = problem.data.X.shape
        t = problem.data.targets.width
        if self.by_cholesky:
            return one_alpha_bytes(n, t)
        n_bytes = dual_bytes(n, t, stable=self.stable) + problem.curve_bytes + self.factored
        n_matrices = count - 1  # beside the one that is decomposed
        if bands is not None:
            has_more = count < self.n_weightings or bands.candidates is None
            n_matrices = (count + 1 if has_more else count) * self.n_bands + 1
            n_bytes += bands.result_bytes(p, t) + self.results
        if problem.folds is not None:
            n_matrices += 5 if self.stable else 3
        return n_bytes + array_bytes(matrices=(n_matrices, n, n))

    def _plan_sums(self, count: int) -> Step[SumRowProducts]:
        problem = self.problem
        bands = problem.config.bands
        n, p = problem.data.X.shape
        t = problem.data.targets.width
        held = array_bytes(factors=p, targets=(n, t))
        if count < self.n_weightings:  # the later passes are made beside the fit to all the rows
            held += array_bytes(matrices=(2 + self.n_bands, n, n), projections=(n, t))
            held += problem.curve_bytes
        band_of = None if bands is None else bands.bands.band_of

        def planned(tries_float32: bool) -> Step[SumRowProducts]:
            work = SumRowProducts(
                problem.data, count, band_of, stable=self.stable, tries_float32=tries_float32
            )
            return self.executor.holding(held).plan(work, self._algebra_bytes(count) - held)

        if not self.stable and n >= _LEAST_SIDE_FOR_FLOAT32:
            step = planned(tries_float32=True)
            if step.memory.fits and step.layout and step.layout.tile >= _LEAST_SIDE_FOR_FLOAT32:
                return step
        return planned(tries_float32=False)

    def coefficients(self, problem: Problem) -> CoefficientPlan:
        executor = self.executor.holding(self.results)
        is_tiled = self.sweeping is not None
        return CoefficientPlan(
            executor, self._held_problem(problem), stable=self.stable, is_tiled=is_tiled
        )

    def rows(self, problem: Problem, marks: Vector) -> Reading[Rows]:
        """The reading of y and the weights, with NaN `marks` for the rows that X drops."""
        data = self._held_problem(problem).data.only("y", "sample_weight", "groups")
        if self.finding is not None:
            data = data.with_sources(X=open_source(marks, "X"))
        work = LoadRows(data, groups=problem.by_group, allow_empty=True)

        def finish(rows: Rows) -> Rows:
            if not len(rows.kept):
                data = problem.data.only("X", "y", "sample_weight")
                refuse_no_rows(self.executor, data, rows.n_dropped)
            return rows

        return Reading(plan_gathering(self.executor, work), (), finish, problem.subset)

    def part(self, problem: Problem, rows: Rows) -> DualPart:
        """Its products have yet to be read."""
        large = LargeColumns(np.arange(0), problem.config.penalty(problem.data.X.shape[1]))
        if self.stable:
            measuring = self.executor.plan(MultiplyColumns(problem.data, 1))
            large = LargeColumns.find(measuring, rows, large.penalty)
        part = DualPart(self, problem, rows, large)
        part.keeps_tests = self._has_room_for_tests(problem, rows)
        return part

    def _has_room_for_tests(self, problem: Problem, rows: Rows) -> bool:
        n, t = rows.targets.shape
        sizes = [int(test.sum()) for _, (_, test) in splits_of_rows(problem.folds, rows)]
        tests = array_bytes(test_rows=(sum(sizes), n + t), spectra=(len(sizes), n, t + 2))
        return self._algebra_bytes(self.summing.work.count) + tests <= self.executor.spare

    def fastest_bytes(self) -> int:
        """The memory of the first pass on every thread, were X in memory."""
        cost = self.summing.work.cost(self.executor.backend)
        return self.executor.resources.threads * (
            2 * cost.tile * cost.line + cost.task + 2 * cost.result
        )
