"""Approximate kernel fits: ordinary ridge regression on features made from landmark rows."""

import dataclasses

import numpy as np
from scipy.linalg import lapack

from dridge.arrays import Matrix, Vector, to_host
from dridge.backends import Workspace
from dridge.design.view import View
from dridge.engine import Runner
from dridge.results.path import KernelPath
from dridge.results.solution import LinearSolution
from dridge.selection.choice import Selection
from dridge.solvers.base import Accept, solve
from dridge.solvers.kernel.base import KernelSolver
from dridge.solvers.kernel.functions import Kernel, Tiles
from dridge.solvers.kernel.landmarks import DrawLandmarks, LandmarkFeatures
from dridge.solvers.kernel.low_rank import independent_rows
from dridge.solvers.kernel.solution import Expansion, KernelSolution, LandmarkPosterior
from dridge.solvers.kernel.system import evidence
from dridge.solvers.kernel.training import placed
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition


class NystromSolver(KernelSolver):
    def __init__(self, runner: Runner, problem: Problem) -> None:
        super().__init__(runner, problem)
        m, p = min(self.options.n_components, problem.data.X.shape[0]), problem.data.X.shape[1]
        self.drawing = runner.plan(DrawLandmarks(problem.data, m))
        landmarks, inverse = (np.broadcast_to(0.0, (m, width)) for width in (p, m))
        linear = self._linear(self.options.candidates[0], landmarks, inverse)
        self.need = self.drawing.need & linear.need

    def _linear(self, kernel: Kernel, landmarks: Matrix, inverse: Matrix) -> PrimalSolver:
        """The ordinary fit to the view of X as features."""
        data, request = self.problem.data, dataclasses.replace(self.problem.request, solver="auto")
        features = LandmarkFeatures(kernel, landmarks, inverse, self.runner.backend)
        problem = Problem(
            data.with_sources(X=View("X", [data.X], features)), request, self.problem.folds
        )
        # The landmarks' factor and its inverse, and those of the best fit so far.
        held = inverse.nbytes * (2 + 2 * (len(self.options.candidates) > 1))
        return PrimalSolver(self.runner.holding(held), problem)

    def run(self, accept: Accept) -> KernelSolution:
        (_, sample, log_weights, _, mean), _ = self.drawing.run(self.options.seed)

        def attempt(kernel: Kernel) -> tuple[Selection | None, KernelSolution]:
            solution = self._solve(kernel, sample, log_weights)
            return solution.selection, solution

        solution, errors = self.best_kernel(attempt)
        return dataclasses.replace(solution, gamma_errors=errors, x_mean=mean.value)

    def _landmarks(self, kernel: Kernel, sample: Matrix) -> tuple[Kernel, Matrix, Matrix]:
        """The kernel placed, the rows that span the sample, and their Cholesky factor."""
        backend, m = self.runner.backend, len(sample)
        kernel, diagonal = placed(kernel, sample, self.problem.request.fit_intercept, backend)
        tiles = Tiles(kernel, backend, Workspace())
        with backend.running():
            points = tiles.points(sample)
            matrix = to_host(tiles.fill(points, points, tiles.xp.empty((m, m))))
        chosen, lower = independent_rows(matrix, diagonal)
        if len(chosen) == 0:  # the kernel is 0 on them all, and any one gives a feature of zeros
            chosen, lower = np.arange(1), np.ones((1, 1))
        if len(chosen) < m:
            reason = f"{len(chosen):,} of the {m:,} landmarks span the rest, and are kept."
            self.runner.journal.explain(reason)
        return kernel, sample[chosen], lower

    def _solve(self, kernel: Kernel, sample: Matrix, log_weights: float) -> KernelSolution:
        kernel, landmarks, lower = self._landmarks(kernel, sample)
        inverse = np.ascontiguousarray(lapack.dtrtri(lower.T)[0].T)
        linear = solve(self._linear(kernel, landmarks, inverse), "nystrom")
        assert isinstance(linear, LinearSolution)
        assert linear.path is not None
        fit, data = linear.decomposition("A kernel fit"), self.problem.data
        variance, likelihood = _evidence(
            fit, linear.alpha, log_weights, self.options.signal_variance
        )
        path = KernelPath(linear.path.alphas, fit.spectrum, data.targets.ndim)
        return KernelSolution(
            alpha=linear.alpha,
            solver="nystrom",
            n_samples=linear.n_samples,
            n_dropped=linear.n_dropped,
            features=data.features,
            targets=data.targets,
            path=None if linear.selection is None else path,
            selection=linear.selection,
            expansion=Expansion(kernel, landmarks, (linear.coef @ inverse).T, linear.intercept),
            fit_intercept=linear.penalty.fit_intercept,
            signal_variance=variance,
            log_likelihood=likelihood,
            posterior=LandmarkPosterior(lower, fit),
        )


def _evidence(
    fit: Decomposition, alpha: Vector, log_weights: float, signal_variance: float | None
) -> tuple[Vector, Vector | None]:
    """`evidence`, for the kernel whose values are the products of the features."""
    spectrum, inverses = fit.spectrum, fit.spectrum.inverses(alpha)
    count = spectrum.n_samples - spectrum.n_free
    quadratic = np.einsum("tr,rt->t", inverses, spectrum.projections**2)
    log_determinant = -np.log(inverses).sum(axis=1) - log_weights
    log_determinant += spectrum.n_free * np.log(fit.basis.x_mean.weight)
    if count > spectrum.rank:  # along the other directions there is only the noise
        quadratic += spectrum.residual / np.where(alpha > 0, alpha, np.inf)
        log_determinant += (count - spectrum.rank) * np.log(np.where(alpha > 0, alpha, np.nan))
    return evidence(quadratic, log_determinant, count, signal_variance)
