"""Approximate kernel fits: ordinary ridge regression on features made from landmark rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from dridge.backends import Workspace
from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.by_target import per_target, transposed
from dridge.core.collecting import collected
from dridge.design.data import Data
from dridge.design.transformed import Transformed
from dridge.engine import Executor, first_that_fits
from dridge.results.kernel import Expansion, KernelFit, LandmarkPosterior
from dridge.results.path import KernelPath
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution, joined
from dridge.scans.fused import Reading, TargetSubset, read_fused
from dridge.selection.grid import shared_curve
from dridge.selection.refining import best_points
from dridge.solvers.base import Solver
from dridge.solvers.kernel.landmarks import Draw, DrawLandmarks, LandmarkFeatures
from dridge.solvers.kernel.low_rank import independent_rows
from dridge.solvers.kernel.training import evidence, placed, with_gamma_errors
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import FitConfig, Problem
from dridge.solvers.tilings import primal_tilings
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.kernels import Kernel, Tiles


class NystromSolver(Solver):
    """The primal solver, on a view of X as the features of each kernel in turn."""

    def __init__(self, executor: Executor, problem: Problem) -> None:
        assert problem.config.kernel is not None
        self.executor = executor
        self.problem = problem
        self.options = problem.config.kernel
        n, p = problem.data.X.shape
        m = min(self.options.n_components, n)
        self.drawing = executor.plan(DrawLandmarks(_rows_to_draw_from(problem), m))
        landmarks, inverse = (np.broadcast_to(0.0, (m, width)) for width in (p, m))
        linear = self._linear(self.options.candidates[0], landmarks, inverse)
        self.memory = self.drawing.memory & linear.memory
        self.takes_tiles = linear.takes_tiles
        self.results = linear.results
        self._layout = " ".join(linear.layout_reasons())

    def reason(self, refused: list[Solver]) -> str:
        return self._layout

    def _linear(self, kernel: Kernel, landmarks: Matrix, inverse: Matrix) -> PrimalSolver:
        problem = self.problem
        features = LandmarkFeatures(kernel, landmarks, inverse, self.executor.backend)
        data = problem.data.with_sources(X=Transformed("X", [problem.data.X], features))
        options = replace(self.options, candidates=(kernel,))
        config = replace(problem.config, solver="auto", kernel=options)
        problem = replace(problem, data=data, config=config)
        # The landmarks' factor and its inverse, and those of the best fit so far.
        n_held = 2 if len(self.options.candidates) == 1 else 4
        executor = self.executor.holding(n_held * inverse.nbytes)
        return first_that_fits(
            PrimalSolver(executor, problem, each) for each in primal_tilings(problem)
        )

    def run(self, solve: Callable[[Solver], Solution]) -> Solution:
        """`solve` makes a primal fit. The first kernel with the least error wins."""
        draw = self.drawing.run(self.options.seed)
        log_weights = self._log_weights(draw)
        errors = []
        for kernel in self.options.candidates:
            solution = replace(
                self._solve(kernel, draw.rows, log_weights, solve), x_mean=draw.mean.value
            )
            if solution.selection is None:
                return solution
            errors.append(shared_curve(solution.selection.least_errors[None])[0])
            if best_points(np.array(errors)) == len(errors) - 1:
                best = solution
            del solution
        return with_gamma_errors(best, np.array(errors))

    def _log_weights(self, of_all_rows: Draw) -> Vector:
        """Σ log w over the rows of each target."""
        problem = self.problem
        sums = np.full(problem.data.targets.width, of_all_rows.log_weights)
        if problem.patterns is None or "sample_weight" not in problem.data.sources:
            return sums

        def note(subset: TargetSubset, draw: Draw) -> None:
            sums[subset.columns] = draw.log_weights

        readings = []
        for part in problem.parts():
            assert part.subset is not None
            step = self.executor.plan(DrawLandmarks(part.data.with_targets(slice(0, 1)), 1))
            readings.append(Reading(step, (0,), partial(note, part.subset), part.subset))
        read_fused(readings, self.executor.held)
        return sums

    def _landmarks(self, kernel: Kernel, sample: Matrix) -> tuple[Kernel, Matrix, Matrix]:
        """The kernel placed, the rows that span the sample, and their Cholesky factor."""
        backend = self.executor.backend
        m = len(sample)
        kernel, diagonal = placed(kernel, sample, self.problem.config.fit_intercept, backend)
        tiles = Tiles(kernel, backend, Workspace())
        with backend.running():
            points = tiles.points(sample)
            matrix = to_host(tiles.matrix(points, points))
        chosen, lower = independent_rows(matrix, diagonal)
        if len(chosen) == 0:  # the kernel is 0 on them all, and any one gives a feature of zeros
            chosen = np.arange(1)
            lower = np.ones((1, 1))
        if len(chosen) < m:
            reason = f"{len(chosen):,} of the {m:,} landmarks span the rest, and are kept."
            self.executor.run_log.explain(reason)
        return kernel, sample[chosen], lower

    def _solve(
        self,
        kernel: Kernel,
        sample: Matrix,
        log_weights: Vector,
        solve: Callable[[Solver], Solution],
    ) -> Solution:
        kernel, landmarks, lower = self._landmarks(kernel, sample)
        inverse = np.ascontiguousarray(lapack.dtrtri(lower.T)[0].T)
        linear = solve(self._linear(kernel, landmarks, inverse))
        data = self.problem.data
        config = self.problem.config

        def as_kernel_fit(part: Solution, own_log_weights: float) -> Solution:
            fit = part.decomposition("A kernel fit")
            of_tile = partial(_evidence, config, own_log_weights)
            variance, likelihood = collected(of_tile, fit, part.alpha, scratch=None)
            coef = per_target(partial(np.matmul, inverse.T), transposed(part.coef))
            expansion = Expansion(kernel, landmarks, coef, part.intercept)
            path = KernelPath(part.grid, fit.spectrum, data.targets.ndim)
            return replace(
                part,
                solver="nystrom",
                features=data.features,
                penalty=config.penalty(0),
                coef=None,
                intercept=None,
                statistics=None,
                path=None if part.selection is None else path,
                kernel=KernelFit(expansion, variance, likelihood, LandmarkPosterior(lower, fit)),
            )

        if linear.part_of is None:
            return as_kernel_fit(linear, log_weights[0])
        of_parts = [log_weights[columns[0]] for columns in columns_of(linear.part_of)]
        parts = list(map(as_kernel_fit, linear.parts, of_parts))
        return joined(parts, linear.part_of, data.targets, linear.alpha)


def _rows_to_draw_from(problem: Problem) -> Data:
    """y matters only where its NaNs drop a row from all the targets."""
    data = problem.data
    if data.drop_missing and problem.patterns is None:
        return data.with_targets(slice(0, 1))
    return data.only("X", "sample_weight")


def _evidence(
    config: FitConfig, log_weights: float, fit: Decomposition, alpha: Vector
) -> tuple[Vector, Vector | None]:
    """`evidence`, for the kernel whose values are the products of the features."""
    spectrum = fit.spectrum
    inverses = spectrum.inverses(alpha)
    count = spectrum.n_contrasts
    quadratic = np.einsum("tr,rt->t", inverses, spectrum.projections**2)
    log_determinant = -np.log(inverses).sum(axis=1) - log_weights
    log_determinant += spectrum.n_unpenalised * np.log(fit.basis.x_mean.weight)
    if count > spectrum.rank:  # along the other directions there is only the noise
        quadratic += spectrum.residual / np.where(alpha > 0, alpha, np.inf)
        log_determinant += (count - spectrum.rank) * np.log(np.where(alpha > 0, alpha, np.nan))
    return evidence(config, quadratic, log_determinant, count)
