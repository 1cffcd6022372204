"""What the primal and the dual solver share: how they start, turn to others, and finish."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Matrix, Vector
from dridge.core.errors import advice
from dridge.engine import Executor
from dridge.results.deferred import Deferred
from dridge.results.path import RidgePath
from dridge.results.solution import Solution
from dridge.selection.choice import Choice
from dridge.solvers.base import Method, Solver
from dridge.solvers.direct import DirectSolver, Part, PartType, PlanType
from dridge.solvers.iterative import iterative_solver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.problem import FitConfig, Problem
from dridge.solvers.tilings import Tiling
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import effects_in_basis, effects_in_summary

NO_LEAVE_ONE_OUT = 'Leave-one-out needs a square matrix, which solver="cg" does without. ' + advice(
    "It works with {cv} and no scoring, or with folds.", cv="auto"
)


class LinearSolver(DirectSolver[PartType, PlanType]):
    """A direct solver that reads the rows itself, and so can read them again more accurately."""

    def __init__(
        self,
        executor: Executor,
        problem: Problem,
        tiling: Tiling | None = None,
        method: Method | None = None,
    ) -> None:
        """One that takes over from another solver is given its `method`."""
        self.tiling = tiling
        self.is_first_try = method is None
        self.method = method or Method(problem.config.solver == "tsqr", executor.options.precision)
        self.plan_parts(executor.with_precision(self.method.precision), problem)
        self.alternative = _alternative(self.config)

    def more_accurate(self) -> Solver | None:
        config = self.config
        # Cholesky has left a doubt, and there is no room to decompose.
        if (
            not self.decomposing.fits
            and config.solver == "auto"
            and not config.search.needs_spectrum
        ):
            return iterative_solver(KrylovSolver, self.executor, self.problem)
        method = self.method.more_accurate()
        return None if method is None else self.again_by(method)

    @abstractmethod
    def again_by(self, method: Method) -> Solver | None:
        """The solver that takes over by a more accurate `method`, if any may."""

    def reason_after(self, first: str) -> str:
        """Why it was chosen: this sentence, if any, and then those on the layout."""
        return " ".join([first, *self.layout_reasons()]).strip()


def _alternative(config: FitConfig) -> str:
    """What a refusal offers besides more memory."""
    search = config.search
    if search.truncation is not None or config.has_bands:
        return ""
    if search.criterion == "loo":
        return NO_LEAVE_ONE_OUT
    if search.criterion is not None:
        return advice("If no limit allows that, {solver} needs no square matrix.", solver="cg")
    return (
        'If no limit allows that, Ridge(solver="cg") fits a given alpha without any square matrix.'
    )


def coefficients(part: Part, fit: Decomposition, choice: Choice) -> tuple[Any, Vector]:
    """Those that were chosen, and their intercepts. With tiles they may stay factored."""
    alpha = choice.alpha
    if choice.components is not None:
        fit = fit.leading(choice.components.of(fit.spectrum))
        alpha = np.zeros_like(alpha)
    if part.tiles is not None:
        return fit.own_coef(alpha), fit.own_intercept(alpha)
    coef = fit.coef(alpha)
    return coef, fit.basis.intercept(coef)


def linear_solution(
    fit: Decomposition, choice: Choice, path_coef: NDArray[np.float64] | None, **fields: Any
) -> Solution:
    """`fields` are those of the solution that the other arguments do not give."""
    penalty = fields["penalty"]
    if penalty.rotation is None:
        effects = effects_in_basis(fit.basis, penalty, fit.accuracy.tolerance)
    else:  # the basis is not of the columns themselves
        effects = effects_in_summary(fields["statistics"], penalty)
    if choice.components is not None:
        components = replace(choice.components, number=choice.components.of(fit.spectrum))
        fields.update(statistics=None, components=components)
    path = RidgePath(choice.grid, fit, fields["targets"].ndim, path_coef)
    return Solution(
        alpha=choice.alpha, path=path, selection=choice.selection, fixed_effects=effects, **fields
    )


def deferred_solution(later: Deferred, alpha: float, coef: Matrix, **fields: Any) -> Solution:
    path = RidgePath(np.array([alpha]), later, fields["targets"].ndim)
    return Solution(alpha=np.full(len(coef), alpha), coef=coef, path=path, **fields)
