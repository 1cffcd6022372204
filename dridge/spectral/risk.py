"""How far the scaled coefficients are expected to fall from true ones that the user supposes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dridge.core.arrays import Floats, Matrix, Vector
from dridge.spectral.covariance import canonical_variances
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.given import finite_numbers
from dridge.spectral.spectrum import Spectrum


class Risk(NamedTuple):
    """The expected squared error of the scaled coefficients at each alpha, and its two parts."""

    squared_bias: Matrix
    variance: Matrix
    mse: Matrix


def risk(spectrum: Spectrum, alphas: Vector, canonical: Matrix, noise: Vector) -> Risk:
    """The risk where the true coefficients along V are `canonical`, shape (r, t)."""
    squared_bias = spectrum.shrinkage(alphas) ** 2 @ canonical**2
    variance = np.outer(canonical_variances(spectrum, alphas, "sampling").sum(axis=1), noise)
    return Risk(squared_bias, variance, squared_bias + variance)


def canonical_truth(fit: Decomposition, coef: ArrayLike, purpose: str) -> Matrix:
    """The user's `coef`, checked, as coefficients along V. Shape (r, t)."""
    basis = fit.basis
    t = len(fit.spectrum.residual)
    p = len(basis.scale)
    rank = fit.spectrum.rank + basis.whitener.shape[1]
    if rank < p:
        raise ValueError(
            f"{purpose} needs full column rank, but the {p:,} columns of X have rank {rank:,}, so "
            "least squares has no one answer. Leave out the constant and dependent columns."
        )
    vectors = basis.require_vectors(purpose)
    coef = _numbers(coef, "coef", (t, p), f"a value for each of the {p:,} columns")
    return vectors.T @ (basis.to_inner(coef) * basis.scale).T


def checked_noise(spectrum: Spectrum, noise_variance: ArrayLike) -> Vector:
    """The user's `noise_variance`, checked, for each target."""
    noise = _numbers(noise_variance, "noise_variance", spectrum.residual.shape, "a number")
    if (noise < 0).any():
        raise ValueError(f"noise_variance must not be negative; got {noise.min():g}.")
    return noise


def _numbers(values: object, name: str, shape: tuple[int, ...], one: str) -> Floats:
    try:
        array: np.ndarray = np.ma.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers; got {values!r}.") from None
    if array.shape not in (shape, shape[1:]):
        each = f", or that for each of the {shape[0]:,} targets" if shape[0] > 1 else ""
        raise ValueError(f"{name} has shape {array.shape}. Give {one}{each}.")
    return np.broadcast_to(finite_numbers(name, array), shape)
