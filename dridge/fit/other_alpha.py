"""A fit at another alpha, from what an earlier fit has kept."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.by_target import Lazy, in_memory
from dridge.core.errors import advice, collected_warnings, warn
from dridge.engine import Plan
from dridge.fit.fit import fit_statistics
from dridge.results.deferred import DeferredDual, DeferredSparse
from dridge.results.path import RidgePath, refuse_lost_digits
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution
from dridge.selection.search import Search
from dridge.solvers.problem import FitConfig
from dridge.spectral.accuracy import describe
from dridge.summaries.statistics import Statistics


def at_alpha(solution: Solution, alpha: Vector) -> Solution:
    """`alpha` has a value for each target."""
    if solution.part_of is not None:
        columns = columns_of(solution.part_of)
        parts = [
            at_alpha(part, alpha[own]) for part, own in zip(solution.parts, columns, strict=True)
        ]
        return replace(solution.with_parts(parts, alpha), plan=Plan())
    penalty = solution.penalty
    later = solution.sparse_rows or solution.undecomposed
    search = Search(alpha, positive=solution.positive)
    config = FitConfig.of_penalty(search, penalty, solution.keeps_basis or solution.positive)
    spared = config.penalty(len(penalty.factors)).unpenalised_spans
    changes_factors = spared != penalty.unpenalised_spans
    solution = replace(solution, alpha=alpha, selection=None, plan=Plan())
    grid = np.unique(alpha)
    ndim = solution.targets.ndim
    # Cholesky or an iteration is far quicker than a first decomposition.
    if isinstance(later, DeferredDual | DeferredSparse) and len(grid) == 1 and not changes_factors:
        coef = later.coef(grid[0])
        if coef is not None:
            path = RidgePath(grid, later, ndim)
            return replace(solution, coef=coef, intercept=later.basis.intercept(coef), path=path)
    statistics = _to_refit(solution) if changes_factors else solution.kept_statistics()
    if statistics is not None and (
        changes_factors or solution.undecomposed or solution.eliminated or not solution.keeps_basis
    ):
        return replace(
            _refitted(in_memory(statistics), config),
            means=solution.means,
            has_lags=solution.has_lags,
            classes=solution.classes,
        )
    if solution.positive:
        raise ValueError(
            "A fit with positive=True keeps no factor for with_alpha if it is dual, or if its "
            "targets have their own gaps. Fit again at that alpha. Any other keeps its factor "
            + advice("through saving or pickling with {store_basis}.", store_basis=True)
        )
    fit = solution.decomposition("with_alpha")
    coef = solution.coef_at(alpha, "with_alpha")
    refuse_lost_digits(fit, grid[0])
    error = fit.accuracy.worst_at(fit.spectrum, grid[0])
    if error > fit.accuracy.tolerance:
        remedy = advice("Fit at that alpha with {solver}.", solver="auto")
        warn(
            f"The result at alpha = {grid[0]:.3g} may be {describe(error)}, because the columns "
            "are nearly dependent, or the fit is nearly perfect. "
            + (remedy if fit.accuracy.squared else "Use a larger alpha.")
        )
    path = RidgePath(grid, fit, ndim)
    is_lazy = isinstance(coef, Lazy)
    intercept = fit.with_vectors.own_intercept(alpha) if is_lazy else fit.basis.intercept(coef)
    return replace(solution, coef=coef, intercept=intercept, path=path, statistics=statistics)


def _to_refit(solution: Solution) -> Statistics:
    """Factors are unpenalised at alpha 0, so no decomposition serves both that and the others."""
    try:
        return solution.statistics_behind()
    except ValueError:
        raise ValueError(
            "At alpha 0 a categorical column is not penalised and has a reference level, and this "
            "fit kept too little to change that. Fit again at the new alpha."
        ) from None


def _refitted(statistics: Statistics, config: FitConfig) -> Solution:
    """The fit from these statistics, which is refused if it has lost every digit."""
    solver = "auto" if statistics.is_sparse else statistics.solver
    with collected_warnings() as warnings:
        found = fit_statistics(statistics, replace(config, solver=solver))
    if found.path is not None and found.undecomposed is None:
        refuse_lost_digits(found.decomposition("with_alpha"), found.alpha.min())
    for message, category in warnings:
        warn(message, category)
    return found
