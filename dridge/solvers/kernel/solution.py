"""All that a fitted kernel model is made from."""

from dataclasses import KW_ONLY

from dridge.arrays import Matrix, Vector
from dridge.records import record
from dridge.results.solution import Solution
from dridge.solvers.kernel.functions import Kernel
from dridge.solvers.kernel.system import KernelPosterior
from dridge.spectral.decomposition import Decomposition


@record
class Expansion:
    """The function x ↦ k(x, rows) · coef + intercept."""

    kernel: Kernel
    rows: Matrix  # the training rows or the landmarks, (n, p)
    coef: Matrix  # (n, t)
    intercept: Vector  # (t,)


@record
class LandmarkPosterior:
    """What the variance of a prediction from landmarks needs."""

    lower: Matrix  #: the Cholesky factor of the landmarks' kernel matrix
    fit: Decomposition  #: of the features


@record
class KernelSolution(Solution):
    _: KW_ONLY
    expansion: Expansion
    fit_intercept: bool
    signal_variance: Vector  # (t,)
    log_likelihood: Vector | None  # (t,); None from "cg"
    posterior: KernelPosterior | LandmarkPosterior | None  #: None from "cg"
    gamma_errors: Vector | None = None  #: the best value of the criterion for each kernel tried

    @property
    def training_means(self) -> Vector:
        """A file of format 1 or 2 has only the rows, or the landmarks, to take them from."""
        return self.expansion.rows.mean(axis=0) if self.x_mean is None else self.x_mean
