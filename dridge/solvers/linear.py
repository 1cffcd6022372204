"""What the direct linear solvers share: their refusal's offer, Cholesky, and how they finish."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.arrays import Matrix
from dridge.engine import Need
from dridge.errors import advice
from dridge.results.deferred import DeferredDual, DeferredPrimal
from dridge.results.path import RidgePath
from dridge.results.solution import ComponentSolution, LinearSolution
from dridge.selection.choice import Choice
from dridge.selection.search import Search
from dridge.solvers.base import Accept, Solver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.one_alpha import Attempt
from dridge.spectral.spectrum import Spectrum

NO_LEAVE_ONE_OUT = 'Leave-one-out needs a square matrix, which solver="cg" does without. ' + advice(
    "It works with {cv} and no scoring, or with folds.", cv="auto"
)


def alternative(search: Search) -> str:
    if search.truncation is not None:
        return ""
    if search.criterion == "loo":
        return NO_LEAVE_ONE_OUT
    if search.criterion is not None:
        return advice("If no limit allows that, {solver} needs no square matrix.", solver="cg")
    return (
        'If no limit allows that, Ridge(solver="cg") fits a given alpha without any square matrix.'
    )


class DirectSolver(Solver):
    """At one alpha it tries Cholesky, and decomposes only if that leaves a doubt."""

    one_alpha: float | None  #: None where it is sure to decompose
    decomposing = Need()  #: of the decomposition, where its own need leaves that out

    def settles(self, attempt: Attempt, accept: Accept) -> bool | None:
        """Whether Cholesky's result is to stand. None asks the solver to give up."""
        coef, doubt = attempt
        if doubt.error <= self.tolerance or self.decomposing.is_met:
            return doubt.error <= self.tolerance
        self.remedy = "A decomposition might mend that. " + self.decomposing.refusal
        if not accept(doubt):
            return None
        if coef is None:
            self.decomposing.require("The columns are dependent; a larger alpha would spare that.")
        return True

    def iterating(self, problem: Problem) -> Solver | None:
        """What `auto` turns to where a doubt is left and there is no room to decompose."""
        if self.decomposing.is_met or problem.request.solver != "auto":
            return None
        return KrylovSolver(self.runner, problem)


def canonical_coef(search: Search, spectrum: Spectrum, choice: Choice) -> Matrix:
    """The coefficients along V that are asked for. Shape (r, t)."""
    if search.truncation is not None:
        return search.truncation.canonical_coef(spectrum)
    return spectrum.canonical_coef(choice.alpha)


def linear_solution(
    search: Search,
    fit: Decomposition,
    choice: Choice,
    coef: Matrix,
    path_coef: NDArray[np.float64] | None,
    **fields: Any,
) -> LinearSolution:
    """`fields` are those of the solution that the other arguments do not give."""
    fields.update(
        alpha=choice.alpha,
        coef=coef,
        intercept=fit.basis.intercept(coef),
        n_samples=fit.spectrum.n_samples,
        path=RidgePath(choice.grid, fit, fields["targets"].ndim, path_coef),
        selection=choice.selection,
    )
    if search.truncation is None:
        return LinearSolution(**fields)
    fields["statistics"] = None
    return ComponentSolution(*search.truncation.choose(fit.spectrum), **fields)


def deferred_solution(
    later: DeferredPrimal | DeferredDual, alpha: float, coef: Matrix, **fields: Any
) -> LinearSolution:
    path = RidgePath(np.array([alpha]), later, fields["targets"].ndim)
    return LinearSolution(alpha=np.full(len(coef), alpha), coef=coef, path=path, **fields)
