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
from dridge.solvers.direct import PartPlan
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.passes import FindMissingRows, MultiplyColumns, SumRowProducts
from dridge.solvers.dual.targets import factored_bytes, plan_sweep
from dridge.solvers.problem import Problem
from dridge.sources import open_source
from dridge.spectral.dual import dual_bytes
from dridge.spectral.one_alpha import one_alpha_bytes

#: For a panel with fewer rows or columns, going through float32 takes as long as it saves.
_LEAST_SIDE_FOR_FLOAT32 = 256


class DualPlan(PartPlan):
    """With a `batch_size` of candidates, the targets follow in tiles."""

    factored = 0  #: with tiles, the bytes of the factorizations
    sweeping: Step | None = None
    finding: Step[FindMissingRows] | None = None

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, batch_size: int | None = None
    ) -> None:
        config = problem.config
        data = problem.data
        n, p = data.X.shape
        self.executor = executor
        self.stable = method.stable
        self.n_bands = 1 if config.bands is None else config.bands.n_bands
        self.n_weightings = 1 + problem.n_splits if config.standardize else 1
        self.memory = order_limit(n)
        if batch_size is not None:
            self._plan_tiles(problem, batch_size)
            problem = problem.with_targets(slice(0, 1))
        elif problem.folds is not None:
            self.batch_size = config.n_candidates

        self.problem = problem  #: that of the targets which are loaded
        t = problem.data.targets.width
        self.shape = n, p, t
        has_one_alpha = config.search.one_alpha is not None
        self.by_cholesky = has_one_alpha and not (self.stable or self.sweeping)
        if self.by_cholesky:
            work = f"Decomposing the products of {n:,} rows"
            self.decomposing = executor.estimate(work, dual_bytes(n, t, stable=False))
        self.summing = largest_batch(self._plan_sums, self.n_weightings)

        # The last pass is planned for the least that is asked for. More is kept if it fits.
        n_matrices = 4 if self.stable else 1
        if config.bands is None:
            held = array_bytes(matrices=(n_matrices, n, n), targets=(3, n, t), coef=(t + 1, p))
            held += problem.curve_bytes
        else:
            held = array_bytes(targets=(4, n, t)) + config.bands.result_bytes(p, t)
        self.at_the_end = executor.holding(held + self.results)
        self.needs_basis = self.sweeping is not None or config.store_basis is True
        n_vectors = t
        if self.needs_basis:
            n_vectors = n + t if config.has_bands or has_one_alpha else min(n, p)
        self.memory &= self.summing.memory & self.memory_to_multiply(n_vectors)

        if data.drop_missing and data.X.may_hold_nan:
            self.finding = executor.plan(FindMissingRows(data))
            self.memory &= self.finding.memory
        self.memory &= self.reading(problem, np.broadcast_to(0.0, n)).step.memory

        n_matrices += self.n_weightings * self.n_bands
        self.resident = array_bytes(
            matrices=(n_matrices, n, n), targets=(4, n, t), coef=(t, p), vectors=(8, p)
        )
        self.resident += problem.curve_bytes + self.factored + self.results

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

    def _algebra_bytes(self, count: int) -> int:
        """The memory of the algebra, while the products of so many weightings are held."""
        n, p, t = self.shape
        if self.by_cholesky:
            return one_alpha_bytes(n, t)
        n_bytes = dual_bytes(n, t, stable=self.stable) + self.problem.curve_bytes + self.factored
        n_matrices = count - 1  # beside the one that is decomposed
        bands = self.problem.config.bands
        if bands is not None:
            has_more = count < self.n_weightings or bands.candidates is None
            n_matrices = (count + 1 if has_more else count) * self.n_bands + 1
            n_bytes += bands.result_bytes(p, t) + self.results
        if self.problem.folds is not None:
            n_matrices += 5 if self.stable else 3
        return n_bytes + array_bytes(matrices=(n_matrices, n, n))

    def _plan_sums(self, count: int) -> Step[SumRowProducts]:
        n, p, t = self.shape
        held = array_bytes(factors=p, targets=(n, t))
        if count < self.n_weightings:  # the later passes are made beside the fit to all the rows
            held += array_bytes(matrices=(2 + self.n_bands, n, n), projections=(n, t))
            held += self.problem.curve_bytes

        def planned(tries_float32: bool) -> Step[SumRowProducts]:
            work = SumRowProducts(
                self.problem, count, stable=self.stable, tries_float32=tries_float32
            )
            return self.executor.holding(held).plan(work, self._algebra_bytes(count) - held)

        if not self.stable and n >= _LEAST_SIDE_FOR_FLOAT32:
            step = planned(tries_float32=True)
            if step.memory.fits and step.plan.tile >= _LEAST_SIDE_FOR_FLOAT32:
                return step
        return planned(tries_float32=False)

    def memory_to_multiply(self, count: int) -> MemoryEstimate:
        """That of the last pass, for so many vectors and those of the unpenalised columns."""
        n, p, _ = self.shape
        count += min(self.problem.config.count_unpenalised(p), n)
        return self.at_the_end.plan(MultiplyColumns(self.problem.data, count)).memory

    def reading(self, problem: Problem, marks: Vector) -> Reading[DualPart]:
        """That of y and the weights, with NaN `marks` for the rows that X drops."""
        data = problem.data if self.sweeping is None else problem.data.with_targets(slice(0, 1))
        data = data.only("y", "sample_weight", "groups")
        if self.finding is not None:
            data = data.with_sources(X=open_source(marks, "X"))
        work = LoadRows(data, groups=problem.by_group, allow_empty=True)

        def finish(rows: Rows) -> DualPart:
            if not len(rows.kept):
                data = problem.data.only("X", "y", "sample_weight")
                refuse_no_rows(self.executor, data, rows.n_dropped)
            return DualPart(self, problem, rows)

        return Reading(plan_gathering(self.executor, work), (), finish, problem.subset)

    def may_keep_tests(self, rows: Rows) -> bool:
        n, t = rows.targets.shape
        sizes = [int(test.sum()) for _, (_, test) in splits_of_rows(self.problem.folds, rows)]
        tests = array_bytes(test_rows=(sum(sizes), n + t), spectra=(len(sizes), n, t + 2))
        return self._algebra_bytes(self.summing.work.count) + tests <= self.executor.spare

    def fastest_bytes(self) -> int:
        """The memory of the first pass on every thread, were X in memory."""
        cost = self.summing.work.cost(self.executor.backend)
        of_thread = 2 * cost.tile * cost.line + cost.task + 2 * cost.result
        return self.executor.resources.threads * of_thread
