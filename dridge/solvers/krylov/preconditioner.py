"""An estimate of (G + αD)⁻¹ for conjugate gradients, with G = XᵀWX and D the penalty's diagonal.

G is replaced by F Fᵀ plus a diagonal. F holds G's dominant directions, which a Nyström sketch
finds, and the diagonal makes up the rest of G's own. So neither strongly correlated columns nor
mixed units slow the iteration down.
"""

import numpy as np
import scipy.linalg

from dridge.core.arrays import Matrix, Vector

#: The least share of G's diagonal that is left outside F, so that Woodbury's formula is stable.
_LEAST_SHARE = 1e-6


def dominant_directions(probes: Matrix, products: Matrix) -> tuple[Matrix, float]:
    """F, and about the largest eigenvalue, of a G that takes orthonormal `probes` to `products`."""
    values, vectors = np.linalg.eigh(probes.T @ products)
    kept = values > 1e-12 * values.max(initial=0)
    factor = products @ (vectors[:, kept] / np.sqrt(values[kept]))
    values, vectors = np.linalg.eigh(factor.T @ factor)
    # Unless the sketch spans G, its least eigenvalue is that of the bulk, which is the diagonal's.
    spans = not kept.all() or len(kept) == len(probes)
    bulk = 0.0 if spans else max(values.min(initial=np.inf), 0)
    above = values > bulk
    shares = np.sqrt(1 - bulk / values[above])
    return factor @ (vectors[:, above] * shares), float(values.max(initial=0))


def diagonal_beside(
    factor: Matrix, squares: Vector, penalties: Vector, n: int, *, unpenalised: bool
) -> tuple[Vector, bool]:
    """The diagonal to go with F, and whether it is a multiple of D.

    A multiple of D keeps the iteration within the span of the rows, where the solution lies.
    That is faster when columns outnumber the `n` rows. It is also the only way to the solution
    with the smallest penalty when the problem is `unpenalised`, at α = 0.
    """
    rest = np.maximum(squares - np.einsum("ij,ij->i", factor, factor), _LEAST_SHARE * squares)
    live = squares > 0
    penalised = penalties > 0
    ratios = np.sort(rest[live & penalised] / penalties[live & penalised])
    if len(ratios) == 0 or not (unpenalised or len(ratios) >= n):
        return rest, False
    level = ratios[-1] if unpenalised else min(ratios[-1], 30 * ratios[-n])
    return np.maximum(rest, level * penalties), bool(level == ratios[-1] and penalised[live].all())


class Preconditioner:
    """Applies (F Fᵀ + diag(rest + α·penalties))⁻¹ to each column, at that column's alpha."""

    def __init__(self, factor: Matrix, rest: Vector, penalties: Vector, alphas: Vector) -> None:
        self._factor = factor
        self._rest = rest
        self._penalties = penalties
        # Alphas of one decade are near enough to share their factorisation.
        with np.errstate(divide="ignore"):
            decades = np.floor(np.log10(alphas))
        self._groups = []
        for decade in np.unique(decades):
            columns = np.flatnonzero(decades == decade)
            alpha = float(np.median(alphas[columns]))
            core = np.eye(factor.shape[1]) + factor.T @ (factor * self._inverse(alpha))
            self._groups.append((columns, alpha, scipy.linalg.cho_factor(core)))

    def _inverse(self, alpha: float) -> Matrix:
        diagonal = self._rest + alpha * self._penalties
        return np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)[:, None]

    def __call__(self, residuals: Matrix) -> Matrix:
        result = np.empty_like(residuals)
        for columns, alpha, core in self._groups:
            inverse = self._inverse(alpha)
            first = inverse * residuals[:, columns]
            along = scipy.linalg.cho_solve(core, self._factor.T @ first)
            result[:, columns] = first - inverse * (self._factor @ along)
        return result
