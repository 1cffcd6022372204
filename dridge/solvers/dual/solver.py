"""The dual solver: it reduces the columns to the rows' inner products, an n × n matrix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dridge.engine import Executor, largest_batch
from dridge.results.solution import Solution
from dridge.scans.fused import Reading, read_fused
from dridge.solvers.base import Method, Restart, Review, Solver
from dridge.solvers.direct import Chosen
from dridge.solvers.dual.bands import solve_bands
from dridge.solvers.dual.coefficients import along_path, at_one_alpha
from dridge.solvers.dual.holding import held
from dridge.solvers.dual.part import DualPart, read_once_for_all
from dridge.solvers.dual.plan import DualPlan
from dridge.solvers.dual.refining import rounding_pays, times_products
from dridge.solvers.linear import LinearSolver
from dridge.solvers.primal.solver import primal_by
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import ErrorEstimate
from dridge.spectral.dual import WeightedRows
from dridge.spectral.one_alpha import dual_at


class DualSolver(LinearSolver[DualPart, DualPlan]):
    is_dual = True

    def plan_part(self, executor: Executor, problem: Problem) -> DualPlan:
        if not self.is_tiled(problem):
            return DualPlan(executor, problem, self.method)
        return largest_batch(
            partial(DualPlan, executor, problem, self.method), self.most_candidates()
        )

    def read(self) -> list[DualPart]:
        """The parts are made from y alone. Then each is given its `whole` products."""
        parts = self._parts()
        if self.is_first_try and len(parts) == 1 and rounding_pays(parts[0]):
            parts[0].reading(may_round=True).alone()
        elif len(parts) > 1 and not (self.method.stable or self.config.standardize):
            read_once_for_all(parts)
        else:
            read_fused([part.reading() for part in parts], self.waiting)
        return parts

    def _parts(self) -> list[DualPart]:
        """With the rows that count, and their y and weights."""
        problem, plan = self.plans[0]
        if problem.rows is not None:
            return [DualPart(plan, problem, problem.rows)]
        marks = np.zeros(0) if plan.finding is None else np.where(plan.finding.run(), np.nan, 0)
        parts = read_fused([plan.reading(each, marks) for each, plan in self.plans], self.waiting)
        if problem.subset is None:  # a more accurate solver need not read them again
            self.problem = replace(problem, rows=parts[0].rows)
        return parts

    def solve_by_cholesky(self, parts: Sequence[DualPart], review: Review) -> list[Solution] | None:
        if not all(part.plan.by_cholesky for part in parts):
            return None
        readings = []
        for part in parts:
            alpha = part.config.search.one_alpha
            assert alpha is not None
            products = part.whole.first
            weighted = WeightedRows(products, part.rows.weights)
            y, _ = weighted.weighted(part.rows.targets)
            is_rounded = products.precision != self.method.precision
            multiply = partial(times_products, part) if is_rounded else None
            attempt = dual_at(products, weighted, y, alpha, self.tolerance, multiply)
            if is_rounded:
                self._accept_rounded(part, attempt[1])
            dual_coef = self.accepted(attempt, review)
            if dual_coef is None:
                return None
            readings.append(at_one_alpha(part, weighted, alpha, dual_coef))
        return read_fused(readings, self.waiting)

    def _accept_rounded(self, part: DualPart, error_estimate: ErrorEstimate) -> None:
        """Start again in float64, unless the solution from rounded products has been refined."""
        explain = self.executor.run_log.explain
        if error_estimate.error > self.tolerance:
            explain("Products in float32 could not be refined, so they are made again in float64.")
            raise Restart(self.again_by(self.method))
        explain("The products are made in float32, and one more pass refines the solution.")
        # They have proved good at this alpha. The rank cut-off of float32 would drop light rows.
        part.whole = replace(part.whole, first=replace(part.whole.first, precision="float64"))

    def solve(
        self, parts: Sequence[DualPart], chosen: list[Chosen], review: Review
    ) -> list[Solution]:
        """One more pass takes the coefficients back to the columns."""
        readings: list[Reading[Solution]] = []
        for part, own in zip(parts, chosen, strict=True):
            if self.config.has_bands:
                readings.append(solve_bands(part, own, review))
            else:
                review.check(own.choice.error_estimate(own.fit.spectrum, own.fit.accuracy))
                readings.append(along_path(part, own.fit, own.choice))
            part.release()
        return read_fused(readings, self.waiting)

    def reason(self, refused: list[Solver]) -> str:
        n, p = self.problem.data.X.shape
        first = ""
        if self.config.has_bands:
            first = "The rows' products over each band serve every choice of the bands' alphas."
        elif self.config.solver == "auto":
            first = f"The dual is used, since {p:,} columns outnumber {n:,} rows."
        return self.reason_after(first)

    def prepared(self) -> Solver:
        """One that holds X, if reading it twice would repeat work and there is room."""
        data = self.problem.data
        executor = self.executor
        plan = self.plans[0][1]
        if not (self.is_first_try and (data.X.computed or plan.summing.plan.decodes > 1)):
            return self
        # What is left beside the fit at its fastest, with room to spare for the basis.
        beside = 2 * int(max(self.memory.least, self.decomposing.least, plan.fastest_bytes()))
        X = held(executor, data.X, executor.resources.budget - beside)
        if X is None:
            return self
        if executor.resources.client is None:
            executor = executor.holding(X.nbytes)
        problem = replace(self.problem, data=data.with_sources(X=X))
        solver = DualSolver(executor, problem, self.tiling, self.method)
        return solver if solver.memory.fits else self

    def again_by(self, method: Method) -> Solver:
        if method.stable and self.config.has_bands:  # the bands' triangles would not add up
            return primal_by(method, self)
        return DualSolver(self.executor, self.problem, self.tiling, method)
