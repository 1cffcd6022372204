"""The plan and the course of a fit that chooses alpha with no square matrix."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.memory import MB, array_bytes
from dridge.engine import Executor, first_that_fits
from dridge.linalg.lanczos import WAITING
from dridge.results.iterated import PathCoefficients
from dridge.results.solution import Solution
from dridge.selection.choice import check_rows
from dridge.selection.search import Search
from dridge.solvers.krylov.grid import SearchGrid, search_grid
from dridge.solvers.krylov.preconditioner import tied_bytes
from dridge.solvers.krylov.products import Multiply, ScoreSplits
from dridge.solvers.krylov.remarks import warn_if_unsettled
from dridge.solvers.krylov.runs import MOST_TOGETHER, TIED_RANK
from dridge.solvers.krylov.search import PathSearch
from dridge.solvers.krylov.solver import KrylovSolver, without_y
from dridge.solvers.krylov.systems import SearchPlan, Systems
from dridge.solvers.krylov.table import FoundPath, PathTable
from dridge.solvers.problem import Problem

#: The lengths that the automatic grid is planned for. It spans 12 decades more than the columns do.
_SHORT_GRID = 64
_LONG_GRID = 320
#: Passes over less data than this cost too little to be spared.
_LITTLE_DATA = 2**23
#: The vectors that are held for each one in a pass, by Lanczos's method and one alpha at a time.
_BY_LANCZOS = 8
_BY_EACH = 16


def planned_alphas(search: Search) -> int:
    return _LONG_GRID if search.alphas is None else len(search.alphas)


class KrylovPathSolver(KrylovSolver):
    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.problem = problem
        p = problem.data.features.width
        t = problem.data.targets.width
        n_unpenalised = problem.config.count_unpenalised(p)
        tied = problem.config.sparse_penalty
        if tied is not None and tied.null_space is not None:
            n_unpenalised += 3 * tied.null_space.shape[1]  # their whiteners have all the columns
        held = array_bytes(
            of_each_set=(1 + problem.n_splits, 10 + 2 * n_unpenalised, p),
            unpenalised_gram=(5, n_unpenalised, n_unpenalised),
        )
        held += tied_bytes(tied, TIED_RANK, MOST_TOGETHER) + 2 * problem.curve_bytes
        executor = executor.with_precision("float64").holding(held)
        self.search_plans = list(self._shares(executor))
        self.search_plan = first_that_fits(self.search_plans)
        stored = array_bytes(coef=(2, self.search_plan.stored, t, p))
        super().__init__(executor.holding(stored), problem)
        self.memory &= self.search_plan.memory

    def _shares(self, executor: Executor) -> Iterator[SearchPlan]:
        """Plans that use less and less of the budget beyond what the search must have."""
        data = self.problem.data
        folds = self.problem.folds
        config = self.problem.config
        n, p = data.X.shape
        t = data.targets.width
        column = array_bytes(vector=p)
        of_splits = t * self.problem.n_splits
        n_alphas = planned_alphas(config.search)
        least_stored = _SHORT_GRID
        longest = n_alphas
        if config.search.alphas is not None:
            least_stored = n_alphas
            if self._may_use_reml(n):  # its determinant is integrated over further alphas
                longest += _LONG_GRID
        is_patient = config.store_basis is True or data.X.nbytes < _LITTLE_DATA
        # The longer a probe is, the smaller its relative error. Of short ones, all are taken.
        probes = 8 if min(n, p) <= 20_000 else 4
        if min(n, p) <= 32:
            probes = 32
        count = of_splits + t + probes
        widest = max(MOST_TOGETHER * count, min(256, 8 * MB // column))
        spare = max(executor.spare, 0) // column
        for n_vectors in dict.fromkeys([spare // 2, spare // 4, spare // 8, spare // 16, 0]):
            stored = min(n_alphas, n_vectors // (5 * t + 3 * of_splits))
            if stored < least_stored:
                stored = 0
            tracked = of_splits + t if stored else of_splits
            window = min(n_vectors // max(3 * tracked, 1), longest) or 1
            scored = min(window // 2, 32) or 1
            width = max(min(n_vectors // (_BY_EACH + 6), widest), count)
            kept = executor.holding(column * stored * t)
            running = kept.holding(
                column * (_BY_LANCZOS * count + tracked * (WAITING + 2 * window))
            )
            each = kept.holding(column * (count + _BY_EACH * width))
            if config.sparse_penalty is not None:
                each = each.holding(array_bytes(probes_of_rows=(3, n, width)))
            scoring = running.holding(2 * column * t * scored)
            yield SearchPlan(
                running.plan(Multiply(without_y(data), "cg path", count, folds)),
                each.plan(Multiply(without_y(data), "cg wide path", width, folds)),
                each.plan(Multiply(data, "cg targets", width, folds)),
                scoring.plan(ScoreSplits(data, "cg test errors", of_splits * scored, folds)),
                width,
                probes,
                window,
                scored,
                stored,
                is_patient,
            )

    def _may_use_reml(self, n_contrasts: int) -> bool:
        search = self.problem.config.search
        p = self.problem.data.features.width
        return search.criterion == "reml" or (search.is_auto and p > n_contrasts / 2)

    def run(self) -> Solution:
        with self._reading():
            found = self._search(may_store=True)
            # Without folds, interpolating loses far less than the probes do.
            solve = partial(_solved_at, found.systems) if found.has_folds else None
            path = FoundPath.of(found).refined(solve)
            path.explain(self.executor.run_log)
            self.grams.reader.announce("solving at the best alpha")
            solution = replace(self._solution(path.minima.alpha), n_iter=self.grams.reader.count)
        return path.added_to(solution, _coefficients(found, solution))

    def curves(self, grid: SearchGrid | None, down_to: float) -> FoundPath:
        """The search alone. It takes the `grid` of other targets, and goes `down_to` an alpha."""
        with self._reading():
            return FoundPath.of(self._search(grid, down_to, may_store=False))

    def _search(
        self, grid: SearchGrid | None = None, down_to: float = np.inf, *, may_store: bool
    ) -> PathSearch:
        systems = Systems(self.grams, self._plan_with_data_kept())
        n = self.grams.whole.n_samples
        check_rows(n, systems.n_unpenalised)
        systems.check_estimable()
        if grid is None:
            grid = search_grid(systems, for_reml=self._may_use_reml(n - systems.n_unpenalised))
        found = PathSearch(systems, grid, may_store=may_store)
        found.down_to = down_to
        found.run()
        warn_if_unsettled(found)
        return found

    def _plan_with_data_kept(self) -> SearchPlan:
        """Keep the data if it fits, even at the cost of wide passes and the path's coefficients."""
        for plan in self.search_plans:
            is_ample = plan.memory.fits and plan.window >= min(self.search_plan.window, 16)
            if is_ample and self.grams.reader.keep(plan.steps + self.plan.steps):
                return plan
        return self.search_plan


def _solved_at(systems: Systems, alphas: Vector) -> PathTable:
    found = PathSearch(systems, SearchGrid.of(alphas, np.zeros(0)), may_store=False)
    found.run_at_one_alpha()
    return PathTable.of(found)


def _coefficients(found: PathSearch, solution: Solution) -> PathCoefficients | None:
    """Those that the search stored, and the `solution`'s own."""
    converged = found.criterion.curves().converged
    kept = {found.alphas[i]: each for i, each in found.stored.items() if converged[i]}
    if np.ptp(solution.alpha) == 0:
        kept[solution.alpha[0]] = solution.coef, 0.0
    if not (found.stores and kept):
        return None
    coef, errors = map(np.array, zip(*kept.values(), strict=True))
    grams = found.systems.grams
    x = grams.whole.x
    spread = np.where(x.squares > 0, np.sqrt(x.variances), abs(x.mean.value))
    tolerance = max(1e4 * found.config.tol, 1e-6)
    return PathCoefficients(
        np.array([*kept]), coef, grams.intercept(coef), errors, tolerance, spread
    )
