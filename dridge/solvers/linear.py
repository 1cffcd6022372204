"""What the direct linear solvers share: their refusal's offer, and how they finish."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Matrix, Vector, to_device
from dridge.core.errors import advice
from dridge.results.deferred import Deferred
from dridge.results.path import RidgePath
from dridge.results.solution import Solution
from dridge.selection.choice import Choice
from dridge.solvers.base import Solver
from dridge.solvers.direct import DirectSolver, Part
from dridge.solvers.iterative import iterative_solver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum

NO_LEAVE_ONE_OUT = 'Leave-one-out needs a square matrix, which solver="cg" does without. ' + advice(
    "It works with {cv} and no scoring, or with folds.", cv="auto"
)


def alternative(solver: DirectSolver) -> str:
    """What a refusal offers besides more memory."""
    config = solver.config
    search = config.search
    if search.truncation is not None or config.bands is not None:
        return ""
    if search.criterion == "loo":
        return NO_LEAVE_ONE_OUT
    if search.criterion is not None:
        return advice("If no limit allows that, {solver} needs no square matrix.", solver="cg")
    return (
        'If no limit allows that, Ridge(solver="cg") fits a given alpha without any square matrix.'
    )


def canonical_coef(spectrum: Spectrum, choice: Choice) -> Matrix:
    """The coefficients along V that were chosen. Shape (r, t)."""
    if choice.components is None:
        return spectrum.canonical_coef(choice.alpha)
    coef = spectrum.canonical_coef(0.0)
    coef[choice.components.of(spectrum) :] = 0
    return coef


def coefficients(part: Part, fit: Decomposition, choice: Choice) -> tuple[Any, Vector]:
    """Those that were chosen, and their intercepts. With tiles they may stay factored."""
    if part.tiles is None and choice.components is None:
        coef = fit.coef(choice.alpha)
        return coef, fit.basis.intercept(coef)
    if part.tiles is None:
        vectors = fit.basis.require_vectors("A fit")
        coef = fit.basis.coef(vectors @ to_device(canonical_coef(fit.spectrum, choice), vectors))
        return coef, fit.basis.intercept(coef)
    alpha = choice.alpha
    if choice.components is not None:
        fit = fit.leading(choice.components.of(fit.spectrum))
        alpha = np.zeros(len(alpha))
    return fit.own_coef(alpha), fit.own_intercept(alpha)


def linear_solution(
    fit: Decomposition, choice: Choice, path_coef: NDArray[np.float64] | None, **fields: Any
) -> Solution:
    """`fields` are those of the solution that the other arguments do not give."""
    fields.update(
        alpha=choice.alpha,
        n_samples=fit.spectrum.n_samples,
        path=RidgePath(choice.grid, fit, fields["targets"].ndim, path_coef),
        selection=choice.selection,
    )
    if choice.components is not None:
        components = replace(choice.components, number=choice.components.of(fit.spectrum))
        fields.update(statistics=None, components=components)
    return Solution(**fields)


def deferred_solution(later: Deferred, alpha: float, coef: Matrix, **fields: Any) -> Solution:
    path = RidgePath(np.array([alpha]), later, fields["targets"].ndim)
    return Solution(alpha=np.full(len(coef), alpha), coef=coef, path=path, **fields)


def iterating_instead(solver: DirectSolver) -> Solver | None:
    """What "auto" turns to where Cholesky leaves a doubt and there is no room to decompose."""
    config = solver.config
    if solver.decomposing.fits or config.solver != "auto" or config.search.needs_spectrum:
        return None
    return iterative_solver(KrylovSolver, solver.executor, solver.problem)
