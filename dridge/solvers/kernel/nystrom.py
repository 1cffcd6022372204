"""Approximate kernel fits: ordinary ridge regression on features made from landmark rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from dridge.arrays import Matrix, Vector, to_host
from dridge.backends import Workspace
from dridge.by_target import per_target, transposed
from dridge.collecting import collected
from dridge.design.view import View
from dridge.engine import Runner, first_that_fits
from dridge.results.path import KernelPath
from dridge.results.solution import LinearSolution, Solution
from dridge.selection.grid import shared_curve
from dridge.selection.refining import best_points
from dridge.solvers.base import Solver
from dridge.solvers.kernel.functions import Kernel, Tiles
from dridge.solvers.kernel.landmarks import DrawLandmarks, LandmarkFeatures
from dridge.solvers.kernel.low_rank import independent_rows
from dridge.solvers.kernel.solution import Expansion, KernelSolution, LandmarkPosterior
from dridge.solvers.kernel.system import evidence
from dridge.solvers.kernel.training import placed
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import Problem
from dridge.solvers.tilings import primal_tilings
from dridge.spectral.decomposition import Decomposition


class NystromSolver(Solver):
    """The primal solver, on a view of X as the features of each kernel in turn."""

    def __init__(self, runner: Runner, problem: Problem) -> None:
        assert problem.request.kernel is not None
        self.runner = runner
        self.problem = problem
        self.options = problem.request.kernel
        n, p = problem.data.X.shape
        m = min(self.options.n_components, n)
        self.drawing = runner.plan(DrawLandmarks(problem.data, m))
        landmarks, inverse = (np.broadcast_to(0.0, (m, width)) for width in (p, m))
        linear = self._linear(self.options.candidates[0], landmarks, inverse)
        self.need = self.drawing.need & linear.need
        self.takes_tiles = linear.takes_tiles
        self.results = linear.results

    def _linear(self, kernel: Kernel, landmarks: Matrix, inverse: Matrix) -> PrimalSolver:
        problem = self.problem
        features = LandmarkFeatures(kernel, landmarks, inverse, self.runner.backend)
        data = problem.data.with_sources(X=View("X", [problem.data.X], features))
        options = replace(self.options, candidates=(kernel,))
        request = replace(problem.request, solver="auto", kernel=options)
        problem = replace(problem, data=data, request=request)
        # The landmarks' factor and its inverse, and those of the best fit so far.
        n_held = 2 if len(self.options.candidates) == 1 else 4
        runner = self.runner.holding(n_held * inverse.nbytes)
        return first_that_fits(
            PrimalSolver(runner, problem, each) for each in primal_tilings(problem)
        )

    def run(self, solve: Callable[[Solver], Solution]) -> KernelSolution:
        """`solve` makes a primal fit. The first kernel with the least error wins."""
        (_, sample, log_weights, _, mean), _ = self.drawing.run(self.options.seed)
        errors = []
        for kernel in self.options.candidates:
            solution = replace(self._solve(kernel, sample, log_weights, solve), x_mean=mean.value)
            if solution.selection is None:
                return solution
            errors.append(shared_curve(solution.selection.least_errors[None])[0])
            if best_points(np.array(errors)) == len(errors) - 1:
                best = solution
            del solution
        return replace(best, gamma_errors=np.array(errors))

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

    def _solve(
        self,
        kernel: Kernel,
        sample: Matrix,
        log_weights: float,
        solve: Callable[[Solver], Solution],
    ) -> KernelSolution:
        kernel, landmarks, lower = self._landmarks(kernel, sample)
        inverse = np.ascontiguousarray(lapack.dtrtri(lower.T)[0].T)
        linear = solve(self._linear(kernel, landmarks, inverse))
        assert isinstance(linear, LinearSolution)
        assert linear.path is not None
        fit, data = linear.decomposition("A kernel fit"), self.problem.data
        of_tile = partial(_evidence, log_weights, self.options.signal_variance)
        variance, likelihood = collected(of_tile, fit, linear.alpha, scratch=None)
        coef = per_target(partial(np.matmul, inverse.T), transposed(linear.coef))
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
            expansion=Expansion(kernel, landmarks, coef, linear.intercept),
            fit_intercept=linear.penalty.fit_intercept,
            signal_variance=variance,
            log_likelihood=likelihood,
            posterior=LandmarkPosterior(lower, fit),
        )


def _evidence(
    log_weights: float, signal_variance: float | None, fit: Decomposition, alpha: Vector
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
