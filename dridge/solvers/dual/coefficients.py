"""The dual's way back to the columns: the basis if it is kept, and else the coefficients."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dridge.core.arrays import Matrix
from dridge.core.errors import advice, size
from dridge.core.memory import array_bytes
from dridge.results.deferred import DeferredDual
from dridge.results.solution import Solution
from dridge.scans.fused import Reading
from dridge.selection.choice import Choice
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.passes import Multiplied
from dridge.solvers.linear import coefficients, deferred_solution, linear_solution
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition, DualFactor, WeightedRows
from dridge.spectral.fixed_effects import effects_in_basis
from dridge.summaries.mean import Mean

#: The largest basis that `store_basis="auto"` keeps, unless the path's coefficients are larger.
BASIS_BYTES = 64 * 10**6


def keeps_basis_unasked(p: int, rank: int) -> bool:
    return array_bytes(basis=(p, rank)) <= BASIS_BYTES


def keeps_basis(part: DualPart, rank: int, *, instead_of: int = 0, beside: int = 0) -> bool:
    """Whether the last pass gives a basis of this `rank`.

    That would come `instead_of` so many vectors of coefficients, and `beside` so many.
    """
    plan = part.plan
    if plan.needs_basis or part.config.store_basis is False:
        return plan.needs_basis
    p = len(part.penalty.factors)
    is_small = keeps_basis_unasked(p, rank) or rank <= instead_of
    if is_small and plan.memory_to_multiply(rank + beside).fits:
        return True
    plan.executor.run_log.explain(
        f"The basis ({size(array_bytes(basis=(p, rank)))}) is not kept; "
        + advice("{store_basis} would keep it.", store_basis=True)
    )
    return False


class InColumns(NamedTuple):
    scaled: Matrix  #: Zᵀ√w a, the coefficients of the scaled columns
    basis: Basis  #: with Zᵀ in the place of V, if that was asked for
    back: Matrix  #: as in `Multiplied`


def in_columns(
    part: DualPart,
    rows: WeightedRows,
    dual_coef: Matrix,
    unpenalised_projections: Matrix,
    y_mean: Mean,
    *,
    with_z: bool = False,
) -> Reading[InColumns]:
    """The pass that takes each column a of `dual_coef` to the columns of X."""
    penalty = part.penalty
    n, count = dual_coef.shape
    start = n if with_z else 0

    def finish(found: Multiplied) -> InColumns:
        z, scaled, coupling = np.hsplit(found.products, [start, start + count])
        basis = Basis(
            z if with_z else None,
            penalty.scale(found.variances),
            found.variances,
            rows.whitener,
            coupling.T.copy(),
            unpenalised_projections,
            found.x_mean,
            y_mean,
            penalty.fit_intercept,
            fixed_effects=penalty.fixed_effects,
        )
        return InColumns(scaled, basis, found.back)

    vectors = np.hstack([dual_coef, rows.covariate_basis])
    return part.multiplying(vectors, with_z=with_z, and_back=part.plan.stable).then(finish)


def fields_of(part: DualPart) -> dict[str, Any]:
    """Those that every dual solution has."""
    return {
        "solver": "dual",
        "n_samples": len(part.rows.kept),
        "n_dropped": part.rows.n_dropped,
        "features": part.problem.data.features,
        "targets": part.targets,
        "penalty": part.penalty,
    }


def along_path(part: DualPart, dual: DualDecomposition, choice: Choice) -> Reading[Solution]:
    """The pass gives V, or else the coefficients on the grid if they fit, and the chosen ones."""
    spectrum = dual.spectrum
    factor = dual.factor
    t = part.targets.width
    grid = choice.grid if part.config.search.criterion else choice.grid[:0]
    n_vectors = t * (len(grid) + 1)
    has_basis = keeps_basis(part, spectrum.rank, instead_of=n_vectors)
    if has_basis:
        canonical = np.eye(spectrum.rank)
    else:
        if len(grid) and not part.plan.memory_to_multiply(n_vectors).fits:
            grid = grid[:0]
            part.plan.executor.run_log.explain(
                "The path's coefficients exceed the budget, so only the chosen ones are kept."
            )
        chosen = spectrum.canonical_coef(0.0 if choice.components else choice.alpha)
        if choice.components:
            chosen[choice.components.number :] = 0
        canonical = np.hstack([*map(spectrum.canonical_coef, grid), chosen])

    def finish(found: InColumns) -> Solution:
        scaled, basis, _ = found
        if part.plan.stable:
            _refine(part, factor, canonical, choice.least, found)
        path_coef = None
        if has_basis:
            fit = Decomposition(spectrum, replace(basis, vectors=scaled), dual.accuracy)
            coef, intercept = coefficients(part, fit, choice)
            fit = fit.on_host(keeps_basis=part.config.store_basis is not False)
        else:
            fit = Decomposition(spectrum, basis, dual.accuracy)
            coef = basis.coef(scaled[:, -t:])
            intercept = basis.intercept(coef)
            if len(grid):
                path_coef = np.empty((len(grid), *coef.shape))
                for i in range(len(grid)):
                    path_coef[i] = basis.coef(scaled[:, i * t : (i + 1) * t])
        fields = fields_of(part)
        return linear_solution(fit, choice, path_coef, coef=coef, intercept=intercept, **fields)

    dual_coef = factor.dual_coef(canonical)
    reading = in_columns(part, factor, dual_coef, dual.unpenalised_projections, dual.y_mean)
    return reading.then(finish)


def _refine(
    part: DualPart, factor: DualFactor, canonical: Matrix, least: float, found: InColumns
) -> None:
    """Put the large columns into what the stable method has `found`, and refine that.

    Zᵀa cancels where d is small, and what it loses falls along the large directions, where
    predictions would show it. One step of refinement, with one more pass, takes it out.
    """
    scaled, basis, back = found
    d = factor.d[:, None]
    large = part.large.which
    of_large = factor.right[: len(large)]
    scaled[large] = of_large @ canonical
    basis.coupling[:, large] = factor.covariate_basis.T @ factor.large
    fitted = back[:, : scaled.shape[1]] + factor.large @ scaled[large]
    change = (factor.vectors.T @ fitted - d * canonical) / (d**2 + least)
    scaled -= part.multiplying(factor.vectors @ change).alone().products
    scaled[large] -= of_large @ (d * change)


def at_one_alpha(
    part: DualPart, rows: WeightedRows, alpha: float, dual_coef: Matrix
) -> Reading[Solution]:
    """From Cholesky. Z is kept where V would have been, and gives it later."""

    def finish(found: InColumns) -> Solution:
        scaled, basis, _ = found
        if basis.vectors is not None:  # as a view it would keep all the products alive
            basis = replace(basis, vectors=basis.vectors.copy())
        later = DeferredDual(
            part.whole.first, rows.weights, part.rows.targets, part.tolerance, basis
        )
        coef = basis.coef(scaled)
        intercept = basis.intercept(coef)
        effects = effects_in_basis(basis, part.penalty, part.tolerance)
        return deferred_solution(
            later, alpha, coef, intercept=intercept, fixed_effects=effects, **fields_of(part)
        )

    n, t = dual_coef.shape
    y, y_mean = rows.weighted(part.rows.targets)
    projections = rows.covariate_basis.T @ y
    with_z = keeps_basis(part, n, instead_of=t, beside=t)
    return in_columns(part, rows, dual_coef, projections, y_mean, with_z=with_z).then(finish)
