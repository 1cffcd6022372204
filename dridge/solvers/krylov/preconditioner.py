"""Preconditioners for (G + αS) b = g, with G = XᵀWX and S the penalty.

G is replaced by F Fᵀ plus a diagonal R. F holds G's dominant directions, which a Nyström sketch
finds, and R makes up the rest of G's own diagonal. So neither strongly correlated columns nor
mixed units slow the iteration down. Each right-hand side has its own alpha.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.linalg.columnwise import quotient
from dridge.linalg.conjugate_gradients import Iterated, Operator, conjugate_gradients
from dridge.spectral.tikhonov import SparsePenalty


def sketching_vectors(diagonal: Vector, rank: int) -> Matrix:
    """Random vectors that are orthonormal once G is scaled by about its `diagonal`."""
    random = np.random.default_rng(1).standard_normal((len(diagonal), rank))
    return quotient(np.linalg.qr(random)[0], np.sqrt(diagonal)[:, None])


def dominant_directions(
    vectors: Matrix, products: Matrix, diagonal: Vector
) -> tuple[Matrix, float]:
    """F, and about the scaled G's largest eigenvalue, from G times the `sketching_vectors`."""
    values, rotation = np.linalg.eigh(vectors.T @ products)
    kept = values > 1e-12 * values.max(initial=0)
    factor = products @ (rotation[:, kept] / np.sqrt(values[kept]))
    factor[diagonal == 0] = 0
    values, rotation = np.linalg.eigh(factor.T @ quotient(factor, diagonal[:, None]))
    # Unless the sketch spans G, its least eigenvalue is that of the bulk, which is R's.
    spans = not kept.all() or len(kept) == len(vectors)
    bulk = 0.0 if spans else max(values.min(initial=np.inf), 0)
    above = values > bulk
    shares = np.sqrt(1 - bulk / values[above])
    return factor @ (rotation[:, above] * shares), values.max(initial=0)


def rest_of_diagonal(factor: Matrix, squares: Vector, least_share: float) -> Vector:
    """R, which keeps at least this share of the `squares`, G's diagonal."""
    return np.maximum(squares - np.vecdot(factor, factor), least_share * squares)


def levelled(rest: Vector, penalties: Vector, n: int, least_alpha: float) -> tuple[Vector, bool]:
    """R raised towards a multiple of a diagonal S, and whether it has become one.

    A multiple of S keeps the iteration within the span of the rows, where the solution lies.
    That is faster when columns outnumber the `n` rows. It is also the only way to the solution
    with the smallest penalty at α = 0. The `penalties` are 0 for columns of zeros.
    """
    is_penalised = penalties > 0
    ratios = np.sort(rest[is_penalised] / penalties[is_penalised])
    if len(ratios) < (1 if least_alpha == 0 else n):
        return rest, False
    level = ratios[-1] if least_alpha == 0 else min(ratios[-1], 30 * ratios[-n])
    is_multiple = level == ratios[-1] and not rest[~is_penalised].any()
    return np.maximum(rest, level * penalties), is_multiple


def woodbury(factor: Matrix, diagonal: Vector) -> Operator:
    """Applies (F Fᵀ + a `diagonal`)⁻¹. It gives 0 where that diagonal is 0."""
    inverse = quotient(1, diagonal)[:, None]
    core = scipy.linalg.cho_factor(np.eye(factor.shape[1]) + factor.T @ (factor * inverse))

    def solve(residuals: Matrix) -> Matrix:
        along = scipy.linalg.cho_solve(core, factor.T @ (inverse * residuals))
        return inverse * (residuals - factor @ along)

    return solve


def _by_group(groups: Indices, operators: list[Operator]) -> Operator:
    """Applies to each column the operator of its group."""

    def apply(matrix: Matrix) -> Matrix:
        result = np.empty_like(matrix)
        for number, operator in enumerate(operators):
            result[:, groups == number] = operator(matrix[:, groups == number])
        return result

    return apply


def under_diagonal_penalty(
    factor: Matrix, rest: Vector, penalties: Vector, alphas: Vector
) -> Operator:
    """Applies (F Fᵀ + R + αS)⁻¹. Alphas of one decade are near enough to share that."""
    with np.errstate(divide="ignore"):
        decades, groups = np.unique(np.floor(np.log10(alphas)), return_inverse=True)
    medians = (np.median(alphas[groups == number]) for number in range(len(decades)))
    return _by_group(groups, [woodbury(factor, rest + alpha * penalties) for alpha in medians])


def tied_bytes(penalty: SparsePenalty | None, rank: int, n_alphas: int) -> int:
    """What a `TiedSystem` holds at so many distinct alphas, with an F of this rank."""
    if penalty is None:
        return 0
    p = len(penalty.unit.order)
    each = penalty.unit.factor_bytes + array_bytes(factor=(p, rank), diagonals=(4, p))
    return n_alphas * each + penalty.unit.working_bytes


@dataclass(frozen=True)
class TiedSystem:
    """The system under a penalty matrix S, which ties coefficients together.

    With R + αS = LLᵀ and b = L⁻ᵀu, it is u + L⁻¹(G − R) L⁻ᵀu = L⁻¹g. The iteration then never
    multiplies by S. That product cancels for smooth coefficients, and its rounding would keep the
    residual far above the tolerance.
    """

    penalty: SparsePenalty
    sizes: Vector  #: S is the penalty's matrix, times these on both sides
    factor: Matrix  # F
    rest: Vector  # R

    def solve(
        self, multiply: Operator, rhs: Matrix, alphas: Vector, tol: float | Vector, max_iter: int
    ) -> Iterated:
        """As `conjugate_gradients`, where `multiply` applies G."""
        distinct, groups = np.unique(alphas, return_inverse=True)
        sizes = np.outer(np.sqrt(distinct), self.sizes)
        diagonals = np.maximum(self.rest, self.penalty.shift * sizes**2)
        is_dead = (diagonals == 0).T[:, groups]  # a column of zeros that nothing ties stays at 0
        diagonals[diagonals == 0] = 1
        lowers = list(map(self.penalty.unit.cholesky, sizes, diagonals))
        forward = _by_group(groups, [lower.forward for lower in lowers])
        backward = _by_group(groups, [lower.backward for lower in lowers])
        inverses = [woodbury(lower.forward(self.factor), np.ones(1)) for lower in lowers]

        def apply(values: Matrix) -> Matrix:
            coef = backward(values)
            products = multiply(coef) - diagonals.T[:, groups] * coef
            products[is_dead] = 0
            return values + forward(products)

        rhs = forward(np.where(is_dead, 0, rhs))
        precondition = _by_group(groups, inverses)
        values, n_iter, residuals = conjugate_gradients(apply, rhs, precondition, tol, max_iter)
        return Iterated(backward(values), n_iter, residuals)
