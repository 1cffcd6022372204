"""The dual's way back to the columns: the basis if it is kept, and else the coefficients."""

from typing import Any

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.engine import Runner, Step
from dridge.engine.course import Course, reading
from dridge.errors import advice, size
from dridge.results.deferred import DeferredDual
from dridge.results.solution import LinearSolution
from dridge.scans.gather import Rows
from dridge.selection.choice import Choice
from dridge.solvers.dual.large_columns import LargeColumns
from dridge.solvers.dual.passes import MultiplyColumns
from dridge.solvers.linear import canonical_coef, deferred_solution, linear_solution
from dridge.solvers.problem import Problem
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition, RowProducts, WeightedRows
from dridge.spectral.penalty import Penalty
from dridge.summaries.mean import Mean

#: The largest basis that `store_basis="auto"` keeps, unless the path's coefficients are larger.
BASIS_BYTES = 64 * 10**6


class CoefficientPlan:
    """Its `need` is that of the least that is asked for. More is kept if it turns out to fit."""

    def __init__(self, runner: Runner, problem: Problem, stable: bool) -> None:
        (n, p), t, request = problem.data.X.shape, problem.data.targets.width, problem.request
        held = 8 * (n * n * (4 if stable else 1) + 3 * n * t + p * (t + 1)) + problem.curve_bytes
        self.runner, self.problem, self.stable = runner.holding(held), problem, stable
        self.n_free = min(request.count_unpenalised(p), n)
        basis = min(n, p) if request.search.one_alpha is None else n + t
        self.need = self._step(basis if request.store_basis is True else t).need

    def _step(self, count: int, **options: bool) -> Step:
        return self.runner.plan(MultiplyColumns(self.problem.data, count + self.n_free, **options))

    def _what_to_keep(self, rank: int, path: int, beside: int = 0) -> str:
        """One of "basis", "path" and "chosen". The path has `path` vectors of coefficients."""
        request, explain = self.problem.request, self.runner.journal.explain
        n_bytes = 8 * self.problem.data.X.shape[1] * rank
        if request.store_basis is True:
            return "basis"
        if request.store_basis == "auto":
            if (n_bytes <= BASIS_BYTES or rank <= path) and self._step(rank + beside).need.is_met:
                return "basis"
            keeps = advice("{store_basis} would keep it.", store_basis=True)
            explain(f"The basis ({size(n_bytes)}) is not kept; " + keeps)
        if request.search.criterion is None:
            return "chosen"
        if self._step(path).need.is_met:
            return "path"
        explain("The path's coefficients exceed the budget, so only the chosen ones are kept.")
        return "chosen"

    def course(
        self, rows: Rows, large: LargeColumns, dual: DualDecomposition, choice: Choice
    ) -> Course[LinearSolution]:
        data, search, spectrum = self.problem.data, self.problem.request.search, dual.spectrum
        penalty, t = large.penalty, data.targets.width
        n_alphas = len(choice.grid) + 1 if search.criterion else 1
        keep = self._what_to_keep(spectrum.rank, t * n_alphas)
        canonical = chosen = canonical_coef(search, spectrum, choice)
        if keep == "basis":
            canonical = np.eye(spectrum.rank)
        elif keep == "path":
            canonical = np.hstack([*map(spectrum.canonical_coef, choice.grid), chosen])
        scaled, coupling, x_mean, variances = yield from self._along_columns(
            rows, large, dual, canonical, choice.least
        )
        basis = Basis(
            scaled if keep == "basis" else None,
            penalty.scale(variances),
            variances,
            dual.factor.whitener,
            coupling,
            dual.free_projections,
            x_mean,
            dual.y_mean,
            penalty.fit_intercept,
            fixed_effects=penalty.fixed_effects,
        )
        stored = None
        if keep == "path":
            stored = np.empty((len(choice.grid), t, len(scaled)))
            for i in range(len(stored)):
                stored[i] = basis.coef(scaled[:, i * t : (i + 1) * t])
        coef = basis.coef(scaled @ chosen if keep == "basis" else scaled[:, -t:])
        fit = Decomposition(spectrum, basis, dual.accuracy)
        return linear_solution(search, fit, choice, coef, stored, **self._fields(rows, penalty))

    def at_one_alpha(
        self, rows: Rows, products: RowProducts, weighted: WeightedRows, a: Matrix, tolerance: float
    ) -> Course[LinearSolution]:
        """From the dual coefficients a. Z is kept where V would have been, and gives it later."""
        request, (n, t), covariates = self.problem.request, a.shape, weighted.covariate_basis
        penalty, alpha = request.penalty(self.problem.data.X.shape[1]), request.search.one_alpha
        first = n * (self._what_to_keep(n, t, beside=t) == "basis")
        vectors = weighted.root_weights[:, None] * np.hstack([a, covariates])
        step = self._step(first + t, with_z=first > 0)
        found, _, x_mean, variances = yield from reading(
            step, rows.kept, penalty, rows.weights, vectors
        )
        y, y_mean = weighted.weighted(rows.targets)
        basis = Basis(
            np.ascontiguousarray(found[:, :first]) if first else None,
            penalty.scale(variances),
            variances,
            weighted.whitener,
            found[:, first + t :].T.copy(),
            covariates.T @ y,
            x_mean,
            y_mean,
            penalty.fit_intercept,
            fixed_effects=penalty.fixed_effects,
        )
        later = DeferredDual(products, rows.weights, rows.targets, tolerance, basis)
        coef, fields = basis.coef(found[:, first : first + t]), self._fields(rows, penalty)
        assert alpha is not None
        return deferred_solution(
            later, alpha, coef, intercept=basis.intercept(coef), n_samples=n, **fields
        )

    def _fields(self, rows: Rows, penalty: Penalty) -> dict[str, Any]:
        data = self.problem.data
        columns = {"features": data.features, "targets": data.targets, "penalty": penalty}
        return {"solver": "dual", "n_dropped": rows.n_dropped, **columns}

    def _along_columns(
        self,
        rows: Rows,
        large: LargeColumns,
        dual: DualDecomposition,
        canonical: Matrix,
        least: float,
    ) -> Course[tuple[Matrix, Matrix, Mean, Vector]]:
        """V · canonical, with V = Zᵀ√w U / d; the coupling; and X's means and variances."""
        factor, count, columns = dual.factor, canonical.shape[1], (rows.kept, large.others)
        d, roots, which = factor.d[:, None], factor.root_weights[:, None], large.which
        covariates = factor.covariate_basis
        vectors = roots * np.hstack([factor.vectors @ (canonical / d), covariates])
        step = self._step(count, and_back=self.stable)
        products, back, mean, variances = yield from reading(step, *columns, rows.weights, vectors)
        scaled = products[:, :count]
        if factor.right is not None:
            own = factor.right[: len(which)]
            products[which] = np.hstack([own @ canonical, factor.large.T @ covariates])
            # Zᵀa cancels where d is small, and what it loses falls along the large directions,
            # where predictions would show it. One step of refinement takes it out.
            fitted = roots * back[:, :count] + factor.large @ scaled[which]
            change = (factor.vectors.T @ fitted - d * canonical) / (d**2 + least)
            vectors = roots * (factor.vectors @ change)
            scaled -= (yield from reading(self._step(count), *columns, rows.weights, vectors))[0]
            scaled[which] -= own @ (d * change)
        return scaled, products[:, count:].T.copy(), mean, variances
