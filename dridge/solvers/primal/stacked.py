"""The primal solver for many small parts, which go through the loops of a fit in stacks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from dridge.core.arrays import Indices, spans
from dridge.core.by_target import take
from dridge.core.memory import MB, RECORD_BYTES, array_bytes
from dridge.design.selected import selected_columns
from dridge.engine import Executor
from dridge.results.path import RidgePath
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution
from dridge.scans.fused import naming_targets
from dridge.scans.stacked import SummarizeStacks
from dridge.scans.summarize import labelled
from dridge.selection.choice import is_on_edge
from dridge.solvers.base import Review
from dridge.solvers.direct import Chosen, Part
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.primal.plans import empty_part
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import Candidate, Problem
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.spectral.stacked import DecompositionStack, decomposed
from dridge.summaries.statistics import Statistics, statistics_bytes

#: With fewer parts, more columns or more values in X, the parts' own passes are as fast.
_FEW_PARTS = 8
_MOST_COLUMNS = 32
_MOST_VALUES = 2**18
#: The targets in one stack, unless a single part has more.
_MOST_TARGETS = 512
#: What the Python objects of one part's solution take.
_SOLUTION_BYTES = 4 * RECORD_BYTES


def may_stack(executor: Executor, problem: Problem) -> bool:
    """Whether there are many small parts, whose cross-products are all that the fit needs."""
    config = problem.config
    n, p = problem.data.X.shape
    backend = executor.backend
    if problem.patterns is None or problem.patterns.max() < _FEW_PARTS or problem.reweightings:
        return False
    if p > _MOST_COLUMNS or n * p > _MOST_VALUES:
        return False
    if config.solver == "tsqr" or (backend.device, backend.precision) != ("cpu", "float64"):
        return False
    if config.has_bands or config.store_basis is False:
        return False
    return config.search.truncation is None and not config.search.reads_rows


@dataclass(eq=False)
class StackedPart(Part):
    """Parts that each have as many targets, and that are decomposed together."""

    table: Indices  #: the targets of each
    stack: DecompositionStack

    @property
    def columns(self) -> Sequence[Indices]:
        return list(self.table)

    def fit(self, candidate: Candidate) -> DecompositionStack:
        return self.stack

    def factorize(self, candidate: Candidate) -> NoReturn:
        raise NotImplementedError  # it has no other targets to project


class StackedSolver(PrimalSolver):
    def plan_parts(self, executor: Executor, problem: Problem) -> None:
        assert problem.patterns is not None
        self.executor = executor
        self.problem = problem
        self.config = problem.config
        self.tables = _tables(problem.patterns)
        self.n_parts = sum(map(len, self.tables))
        p = problem.data.features.width
        t = problem.data.targets.width
        # Each part keeps its statistics and its factor.
        solving = self.n_parts * (4 * statistics_bytes(p, 0) + _SOLUTION_BYTES) + 2 * MB
        solving += decomposition_bytes(p, t) + rotation_bytes(p) + problem.curve_bytes
        most_members = max(map(len, self.tables))
        most_targets = max(table.size for table in self.tables)
        solving += array_bytes(factoring=(12, most_members, p, p), criteria=(48, most_targets, p))
        self.step = executor.plan(SummarizeStacks(problem.data, self.tables), solving)
        self.memory = self.step.memory

    def read(self) -> list[Part]:
        stacks, self._n_rows = self.step.run()
        penalty = self.config.penalty(self.problem.data.features.width)
        parts: list[Part] = []
        for table, stack in zip(self.tables, stacks, strict=True):
            is_other = stack.n_samples > 0
            for members, fit in decomposed(stack, penalty, self.tolerance):
                parts.append(self._stacked_part(table[members], fit))
                is_other[members] = False
            parts += map(self._plain_part, table[is_other], stack[is_other].members())
        return parts

    def _stacked_part(self, table: Indices, fit: DecompositionStack) -> StackedPart:
        problem = self.problem.part(table.ravel())
        return StackedPart(
            problem.config,
            problem.data.targets,
            n_splits=0,
            subset=problem.subset,
            tolerance=self.tolerance,
            table=table,
            stack=fit,
        )

    def _plain_part(self, columns: Indices, statistics: Statistics) -> PrimalPart:
        problem = self.problem.part(columns)
        part = empty_part(self.executor, problem)
        with naming_targets(part.subset):
            whole = labelled(problem.data, statistics, self._n_rows - statistics.n_samples)
        part.held_targets = TargetStatistics(whole)
        return part

    def solve_by_cholesky(self, parts: Sequence[Part], review: Review) -> list[Solution] | None:
        """A stack is decomposed faster than its members could be solved one by one."""
        plain = [part for part in parts if isinstance(part, PrimalPart)]
        return super().solve_by_cholesky(plain, review) if len(plain) == len(parts) else None

    def solve(self, parts: Sequence[Part], chosen: list[Chosen], review: Review) -> list[Solution]:
        solutions = []
        for part, own in zip(parts, chosen, strict=True):
            if isinstance(part, PrimalPart):
                solutions += super().solve([part], [own], review)
            else:
                solutions += self._solve_stack(part, own, review)
        return solutions

    def _solve_stack(self, part: Part, chosen: Chosen, review: Review) -> list[Solution]:
        """A solution for each member."""
        fit: DecompositionStack = chosen.fit
        choice = chosen.choice
        data = self.problem.data
        review.check(choice.error_estimate(fit.spectrum, fit.accuracy))
        coef, intercept = fit.coef(choice.alpha)
        columns = part.columns
        solutions = []
        for i, (own, member) in enumerate(fit.members()):
            alpha = choice.alpha[own]
            selection = take(choice.selection, own)
            if selection is not None and selection.on_edge:
                selection = replace(selection, on_edge=is_on_edge(part.config.search, alpha))
            grid = np.unique(alpha) if selection is None else choice.grid
            solution = Solution(
                alpha=alpha,
                coef=coef[i],
                intercept=intercept[i],
                path=RidgePath(grid, member, data.targets.ndim),
                selection=selection,
                solver="gram",
                n_samples=member.spectrum.n_samples,
                n_dropped=self._n_rows - member.spectrum.n_samples,
                features=data.features,
                targets=selected_columns(data.targets, columns[i]),
                penalty=fit.penalty,
                notes=data.notes,
            )
            solutions.append(solution)
        return solutions


def _tables(patterns: Indices) -> list[Indices]:
    """For each stack, the targets of its members: a row for each."""
    by_width = defaultdict(list)
    for columns in columns_of(patterns):
        by_width[len(columns)].append(columns)
    return [
        np.array(parts[some])
        for width, parts in by_width.items()
        for some in spans(len(parts), max(_MOST_TARGETS // width, 1))
    ]
