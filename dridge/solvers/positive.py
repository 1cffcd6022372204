"""The fit whose coefficients may not be negative, from the factor of the ordinary one."""

from dataclasses import replace
from typing import Any

import numpy as np

from dridge.engine import Runner
from dridge.linalg.nonnegative import nonnegative_bytes, nonnegative_ridge
from dridge.results.parted import PartedSolution, joined
from dridge.results.solution import LinearSolution, Solution
from dridge.solvers.problem import Request


def require_room(runner: Runner, request: Request, n: int, p: int) -> None:
    """Refuse beforehand a constrained fit that would not fit beside its factor."""
    if request.search.positive:
        work = f"Keeping {p:,} coefficients from being negative"
        runner.need(work, nonnegative_bytes(min(n, p), p) + 8 * min(n, p) * p).require()


def constrained(solution: Solution, request: Request) -> Solution:
    """`solution`, or under `positive` the best fit with no negative coefficient."""
    if not request.search.positive:
        return solution
    if isinstance(solution, PartedSolution):
        parts: list[Any] = [constrained(part, request) for part in solution.parts]
        return replace(solution.with_parts(parts, solution.alpha), positive=True)
    assert isinstance(solution, LinearSolution)
    if not isinstance(solution, PartedSolution):
        return _constrained(solution)
    parts = list(map(_constrained, solution.parts))
    return replace(joined(parts, solution.part_of, solution.targets, solution.alpha), positive=True)


def _constrained(solution: LinearSolution) -> LinearSolution:
    fit, coef = solution.decomposition("positive=True"), np.array(solution.coef, order="C")
    rows, targets = fit.factor()
    for j in np.flatnonzero((coef < 0).any(axis=1)):
        ridge = np.sqrt(solution.alpha[j]) * fit.basis.scale
        coef[j] = nonnegative_ridge(rows, targets[:, j], ridge)
    return replace(
        solution, coef=coef, intercept=fit.basis.intercept(coef), path=None, positive=True
    )
