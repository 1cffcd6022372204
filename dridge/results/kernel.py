"""What a kernel fit has in place of coefficients for the columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import axes, per_target
from dridge.core.records import record
from dridge.results.scattering import scattered
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.kernels import Kernel


@record
class Expansion:
    """The function x ↦ k(x, rows) · coef + intercept."""

    kernel: Kernel
    rows: Matrix  # the training rows or the landmarks, (n, p)
    coef: Any  # (n, t), and `Lazy` if it is stored
    intercept: Vector  # (t,)
    #: Where targets have their own rows: the number of each of these among all.
    positions: Indices | None = None

    by_target = axes("coef", "intercept")

    def intercept_about(self, origin: Vector | float) -> Vector:
        """The intercept for a linear kernel of rows that are shifted by another origin.

        The coefficients must sum to 0, unless the origin is the same.
        """
        if self.kernel.name != "linear" or self.kernel.origin is None:
            return self.intercept
        shift = (self.rows - self.kernel.origin) @ (origin - self.kernel.origin)
        return self.intercept + per_target(lambda coef: shift @ coef, self.coef)


@record
class KernelPosterior:
    """What the variance of a prediction needs: (W½ K W½ + α)⁻¹, factored one of two ways."""

    weights: Vector
    means: Vector | None  #: the weighted mean of each column of K, if there is an intercept
    lower: Matrix | None = None  #: the Cholesky factor, at the one alpha
    vectors: Matrix | None = None  #: or else the eigenvectors, for any alpha
    values: Vector | None = None  #: and their eigenvalues, without alpha


@record
class LandmarkPosterior:
    """What the variance of a prediction from landmarks needs."""

    lower: Matrix  #: the Cholesky factor of the landmarks' kernel matrix
    fit: Decomposition  #: of the features

    by_target = axes("fit")


@record
class KernelFit:
    expansion: Expansion
    signal_variance: Vector  # (t,)
    log_likelihood: Vector | None  # (t,); None from "cg"
    #: None from "cg". Where targets have their own rows, only their parts have one.
    posterior: KernelPosterior | LandmarkPosterior | None
    gamma_errors: Vector | None = None  #: the best value of the criterion for each kernel tried

    by_target = axes("expansion", "signal_variance", "log_likelihood", "posterior")

    @classmethod
    def joined(cls, fits: Sequence["KernelFit"], part_of: Indices) -> "KernelFit":
        """From those of the parts. A target's coefficient is 0 for a row that it lacks."""
        first = fits[0]
        likelihoods = [fit.log_likelihood for fit in fits]
        return cls(
            _on_all_rows([fit.expansion for fit in fits], part_of),
            scattered([fit.signal_variance for fit in fits], part_of),
            None if first.log_likelihood is None else scattered(likelihoods, part_of),
            None,
            first.gamma_errors,
        )


def _on_all_rows(expansions: list[Expansion], part_of: Indices) -> Expansion:
    first = expansions[0]
    if first.positions is None:  # they share their landmarks
        coef = scattered([each.coef for each in expansions], part_of)
        intercept = scattered([each.intercept for each in expansions], part_of)
        return replace(first, coef=coef, intercept=intercept)

    all_positions = np.unique(np.concatenate([np.asarray(each.positions) for each in expansions]))
    rows = np.empty((len(all_positions), first.rows.shape[1]))
    coefs = []
    for each in expansions:
        places = np.searchsorted(all_positions, np.asarray(each.positions))
        rows[places] = each.rows
        coefs.append(per_target(partial(_among_zeros, places, len(rows)), each.coef))
    origin = 0.0 if first.kernel.origin is None else first.kernel.origin
    intercept = scattered([each.intercept_about(origin) for each in expansions], part_of)
    return Expansion(first.kernel, rows, scattered(coefs, part_of), intercept)


def _among_zeros(places: Indices, n_rows: int, coef: Matrix) -> Matrix:
    spread = np.zeros((n_rows, coef.shape[1]))
    spread[places] = coef
    return spread
