"""The dual's way back to the columns: the basis if it is kept, and else the coefficients."""

from typing import Any

import numpy as np

from dridge.core.arrays import Matrix
from dridge.core.errors import advice, size
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate, Step
from dridge.results.deferred import DeferredDual
from dridge.results.solution import Solution
from dridge.scans.fused import Reading
from dridge.selection.choice import Choice
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.passes import Multiplied, MultiplyColumns
from dridge.solvers.linear import canonical_coef, coefficients, deferred_solution, linear_solution
from dridge.solvers.problem import Problem
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition, WeightedRows

#: The largest basis that `store_basis="auto"` keeps, unless the path's coefficients are larger.
BASIS_BYTES = 64 * 10**6


def keeps_basis_unasked(p: int, rank: int) -> bool:
    return array_bytes(basis=(p, rank)) <= BASIS_BYTES


class CoefficientPlan:
    """Its `memory` is that of the least that is asked for. More is kept if it turns out to fit.

    `problem` has the targets that are in memory. Tiles of others need the basis.
    """

    def __init__(
        self, executor: Executor, problem: Problem, *, stable: bool, is_tiled: bool
    ) -> None:
        config = problem.config
        n, p = problem.data.X.shape
        t = problem.data.targets.width
        if config.bands is None:
            n_matrices = 4 if stable else 1
            held = array_bytes(matrices=(n_matrices, n, n), targets=(3, n, t), coef=(t + 1, p))
            held += problem.curve_bytes
        else:
            held = array_bytes(targets=(4, n, t)) + config.bands.result_bytes(p, t)
        self.executor = executor.holding(held)
        self.problem = problem
        self.stable = stable
        self.is_tiled = is_tiled
        self.needs_basis = is_tiled or config.store_basis is True
        self.n_unpenalised = min(config.count_unpenalised(p), n)

    @property
    def memory(self) -> MemoryEstimate:
        config = self.problem.config
        n, p = self.problem.data.X.shape
        t = self.problem.data.targets.width
        if not self.needs_basis:
            return self.step(t).memory
        has_coefficients_too = config.bands is not None or config.search.one_alpha is not None
        return self.step(n + t if has_coefficients_too else min(n, p)).memory

    @property
    def keeps_rows(self) -> bool:
        """Whether a fit with bands takes Z itself from the pass."""
        n, p = self.problem.data.X.shape
        if self.needs_basis:
            return True
        if self.problem.config.store_basis != "auto" or not keeps_basis_unasked(p, n):
            return False
        return self.step(n + self.problem.data.targets.width).memory.fits

    def step(self, count: int, **options: bool) -> Step[MultiplyColumns]:
        """The pass for so many vectors, and those of the unpenalised columns."""
        return self.executor.plan(
            MultiplyColumns(self.problem.data, count + self.n_unpenalised, **options)
        )

    def fields(self, part: DualPart) -> dict[str, Any]:
        """Those that every dual solution has."""
        return {
            "solver": "dual",
            "n_dropped": part.rows.n_dropped,
            "features": part.problem.data.features,
            "targets": part.targets,
            "penalty": part.large.penalty,
        }

    def _what_to_keep(self, rank: int, path: int, beside: int = 0) -> str:
        """One of "basis", "path" and "chosen". The path has `path` vectors of coefficients."""
        config = self.problem.config
        explain = self.executor.run_log.explain
        p = self.problem.data.X.shape[1]
        if self.needs_basis:
            return "basis"
        if config.store_basis == "auto":
            is_small = keeps_basis_unasked(p, rank) or rank <= path
            if is_small and self.step(rank + beside).memory.fits:
                return "basis"
            keeps = advice("{store_basis} would keep it.", store_basis=True)
            explain(f"The basis ({size(array_bytes(basis=(p, rank)))}) is not kept; " + keeps)
        if config.search.criterion is None:
            return "chosen"
        if self.step(path).memory.fits:
            return "path"
        explain("The path's coefficients exceed the budget, so only the chosen ones are kept.")
        return "chosen"

    def along_path(
        self, part: DualPart, dual: DualDecomposition, choice: Choice
    ) -> Reading[Solution]:
        """V · canonical coefficients is Zᵀa, with a = √w U · canonical / d."""
        spectrum = dual.spectrum
        factor = dual.factor
        penalty = part.large.penalty
        t = part.targets.width
        n_alphas = len(choice.grid) + 1 if part.config.search.criterion else 1
        keep = self._what_to_keep(spectrum.rank, t * n_alphas)
        if keep == "basis":
            canonical = np.eye(spectrum.rank)
        elif keep == "path":
            on_grid = map(spectrum.canonical_coef, choice.grid)
            canonical = np.hstack([*on_grid, canonical_coef(spectrum, choice)])
        else:
            canonical = canonical_coef(spectrum, choice)
        count = canonical.shape[1]

        def finish(found: Multiplied) -> Solution:
            products, back, x_mean, variances = found
            if factor.right is not None:
                self._refine(part, dual, canonical, choice.least, products, back)
            scaled = products[:, :count]
            basis = Basis(
                scaled if keep == "basis" else None,
                penalty.scale(variances),
                variances,
                factor.whitener,
                products[:, count:].T.copy(),
                dual.unpenalised_projections,
                x_mean,
                dual.y_mean,
                penalty.fit_intercept,
                fixed_effects=penalty.fixed_effects,
            )
            fit = Decomposition(spectrum, basis, dual.accuracy)
            path_coef = None
            if keep == "path":
                path_coef = np.empty((len(choice.grid), t, len(scaled)))
                for i in range(len(path_coef)):
                    path_coef[i] = basis.coef(scaled[:, i * t : (i + 1) * t])
            if keep == "basis":
                coef, intercept = coefficients(part, fit, choice)
                fit = fit.on_host(keeps_basis=part.config.store_basis is not False)
            else:
                coef = basis.coef(scaled[:, -t:])
                intercept = basis.intercept(coef)
            fields = self.fields(part)
            return linear_solution(fit, choice, path_coef, coef=coef, intercept=intercept, **fields)

        vectors = factor.vectors @ (canonical / factor.d[:, None])
        vectors = factor.root_weights[:, None] * np.hstack([vectors, factor.covariate_basis])
        arguments = part.rows.kept, part.large.others, part.rows.weights, vectors
        return Reading(self.step(count, and_back=self.stable), arguments, finish, part.subset)

    def _refine(
        self,
        part: DualPart,
        dual: DualDecomposition,
        canonical: Matrix,
        least: float,
        products: Matrix,
        back: Matrix,
    ) -> None:
        """Put the large columns into the `products` of the stable method, and refine those.

        Zᵀa cancels where d is small, and what it loses falls along the large directions, where
        predictions would show it. One step of refinement, with one more pass, takes it out.
        """
        factor = dual.factor
        assert factor.right is not None
        count = canonical.shape[1]
        d = factor.d[:, None]
        roots = factor.root_weights[:, None]
        large = part.large.which
        of_large = factor.right[: len(large)]
        products[large] = np.hstack([of_large @ canonical, factor.large.T @ factor.covariate_basis])
        scaled = products[:, :count]
        fitted = roots * back[:, :count] + factor.large @ scaled[large]
        change = (factor.vectors.T @ fitted - d * canonical) / (d**2 + least)
        vectors = roots * (factor.vectors @ change)
        step = self.step(count)
        scaled -= step.run(part.rows.kept, part.large.others, part.rows.weights, vectors).products
        scaled[large] -= of_large @ (d * change)

    def at_one_alpha(
        self, part: DualPart, weighted: WeightedRows, dual_coef: Matrix
    ) -> Reading[Solution]:
        """From Cholesky. Z is kept where V would have been, and gives it later."""
        rows = part.rows
        penalty = part.large.penalty
        alpha = part.config.search.one_alpha
        assert alpha is not None
        n, t = dual_coef.shape
        n_rows = n if self._what_to_keep(n, t, beside=t) == "basis" else 0

        def finish(found: Multiplied) -> Solution:
            products, _, x_mean, variances = found
            z, scaled, coupling = np.split(products, [n_rows, n_rows + t], axis=1)
            y, y_mean = weighted.weighted(rows.targets)
            basis = Basis(
                np.ascontiguousarray(z) if n_rows else None,
                penalty.scale(variances),
                variances,
                weighted.whitener,
                coupling.T.copy(),
                weighted.covariate_basis.T @ y,
                x_mean,
                y_mean,
                penalty.fit_intercept,
                fixed_effects=penalty.fixed_effects,
            )
            later = DeferredDual(
                part.whole.first, rows.weights, rows.targets, part.tolerance, basis
            )
            coef = basis.coef(scaled)
            fields = self.fields(part)
            return deferred_solution(
                later, alpha, coef, intercept=basis.intercept(coef), n_samples=n, **fields
            )

        vectors = weighted.root_weights[:, None] * np.hstack([dual_coef, weighted.covariate_basis])
        step = self.step(n_rows + t, with_z=n_rows > 0)
        return Reading(step, (rows.kept, penalty, rows.weights, vectors), finish, part.subset)
