"""Rank-revealing triangular factors, of a Gram matrix or of a QR triangle alike.

Columns are divided by their own norms first, so that their units have no say in the rank.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.backends.triangular import cholesky, solve_upper
from dridge.core.arrays import EPS, Array, Indices, Matrix, Vector, to_device, to_host
from dridge.linalg.columnwise import dots
from dridge.linalg.rounding import Rounding


class Projection(NamedTuple):
    """Targets in the coordinates of a root's Q."""

    values: Matrix  # Qᵀy, (r, t)
    residual: Vector  # the sum of squares of what Q leaves, (t,)
    leftover: Vector  # the part of Xᵀy along dropped directions that rounding does not explain


@dataclass(frozen=True)
class Root:
    """X[:, order] / norms[order] = Q · triangle · [I, dependence], for an orthonormal Q."""

    order: Indices
    triangle: Matrix  # (r, r)
    dependence: Matrix  # (r, p − r): the other columns in terms of the first r
    condition: float  # about 1 / the triangle's least singular value

    @property
    def rank(self) -> int:
        return len(self.triangle)

    def project(self, cross: Matrix, squares: Vector) -> Projection:
        """Targets, given by the last two fields of a scatter of the kind that was factored."""
        raise NotImplementedError


@dataclass(frozen=True)
class GramRoot(Root):
    norms: Vector
    noise: float
    is_cut: bool  #: whether a direction was dropped that the rows have room for

    def project(self, cross: Matrix, squares: Vector) -> Projection:
        r = self.rank
        norms = to_device(self.norms[self.order, None], self.triangle)
        xy = to_device(cross, self.triangle)[self.order] / norms
        values = solve_upper(self.triangle, xy[:r], trans="T")
        residual = np.maximum(squares - to_host((values**2).sum(axis=0)), 0)
        if not self.is_cut:
            return Projection(values, residual, np.zeros_like(residual))
        # Huge coefficients do explain more, but then what is dropped matters all the same.
        coef = np.linalg.norm(solve_upper(self.triangle, values), axis=0)
        y_norms = np.sqrt(squares)
        explained = 5 * self.noise * (y_norms + coef.clip(0, y_norms))
        unexplained = np.abs(xy[r:] - self.dependence.T @ xy[:r])
        unexplained /= _null_norms(self.dependence)[:, None]
        leftover = np.where(unexplained > explained, unexplained, 0).max(axis=0)
        return Projection(values, residual, leftover)


@dataclass(frozen=True)
class RowsRoot(Root):
    q: Matrix  #: Q and then the dropped directions, in the coordinates of the rows
    hidden: Matrix  #: the dropped parts of those columns of which they are more than rounding

    def project(self, cross: Matrix, squares: Vector) -> Projection:
        rotated = self.q.T @ cross
        residual = squares + (rotated[self.rank :] ** 2).sum(axis=0)
        if len(cross) > len(rotated):
            residual += ((cross - self.q @ rotated) ** 2).sum(axis=0)
        leftover = np.abs(self.hidden.T @ cross).max(axis=0, initial=0)
        return Projection(rotated[: self.rank], residual, leftover)


def scaled(gram: Array, sizes: Vector) -> Array:
    """The Gram matrix of the columns divided by these `sizes`."""
    sizes = to_device(sizes, gram)
    divided = gram / sizes
    divided /= sizes[:, None]
    return divided


def regular_root(
    gram: Array, norms: Vector, rounding: Rounding, condition: float
) -> GramRoot | None:
    """By plain Cholesky, beside `gram`, if a bound on the `condition` leaves no rank to find."""
    upper = cholesky(scaled(gram, norms)) if condition * rounding.cutoff <= 0.5 else None
    if upper is None:
        return None
    order = np.arange(len(norms))
    dependence = np.zeros((len(norms), 0))
    return GramRoot(order, upper, dependence, condition, norms, rounding.noise, False)


def root_of_gram(gram: Array, norms: Vector, rounding: Rounding, most: int) -> GramRoot:
    """By pivoted Cholesky. The rank is at `most` what the rows allow."""
    factor = scaled(to_host(gram), norms)
    pivots = np.arange(0)
    found = 0
    if len(norms):
        factor, pivots, found, _ = lapack.dpstrf(factor.T, tol=rounding.cutoff**2, overwrite_a=True)
    triangle, dependence, condition = _truncated(factor[: min(found, most)], rounding)
    order = pivots.astype(np.intp) - 1
    is_cut = len(triangle) < min(len(norms), most)
    return GramRoot(order, triangle, dependence, condition, norms, rounding.noise, is_cut)


def root_of_rows(
    rows: Matrix, norms: Vector, rounding: Rounding, most: int, n_samples: int
) -> RowsRoot:
    """By pivoted QR of `rows`, which stand for `n_samples`. The rank is at `most` so much."""
    # A zero row keeps the factorisation defined when there are no others.
    unit = np.vstack([rows / norms, np.zeros(len(norms))])
    q, factor, order = scipy.linalg.qr(
        unit, mode="economic", pivoting=True, overwrite_a=True, check_finite=False
    )
    del unit
    found = int((np.abs(np.diagonal(factor)) > rounding.cutoff).sum())
    triangle, dependence, condition = _truncated(factor[: min(found, most)], rounding)
    r = len(triangle)
    # Exactly dependent columns leave only rounding behind, which grows slowly with the rows.
    dropped = factor[r:, r:] / _null_norms(dependence)
    explained = max(EPS * (4 + np.sqrt(min(n_samples, 1e5)) / 3), rounding.noise)
    is_real = (np.linalg.norm(dropped, axis=0) > explained) & (r < most)
    hidden = q[:-1, r:] @ dropped[:, is_real]
    return RowsRoot(order, triangle, dependence, condition, q[:-1], hidden)


def _upper(square: Matrix) -> Matrix:
    """A Fortran-ordered copy of the upper triangle. `np.triu` would transpose it, slowly."""
    return np.tril(square.T).T


def _truncated(factor: Matrix, rounding: Rounding) -> tuple[Matrix, Matrix, float]:
    """Split a pivoted factor at its rank, into the triangle and the dependence on it."""
    r = len(factor)
    sizes = np.ones(1)
    if r:
        # A pivot overstates its direction when the null vector has many large entries, as with
        # one-hot columns. The columns of the inverse do not.
        inverse, _ = lapack.dtrtri(_upper(factor[:, :r]), overwrite_c=True)
        sizes = np.sqrt(dots(inverse, inverse))
        r = int(np.argmax(np.append(sizes * rounding.cutoff >= 1, True)))
        del inverse
    triangle = _upper(factor[:r, :r])
    dependence = solve_upper(triangle, factor[:r, r:])
    return triangle, without_rounding(dependence), float(sizes[:r].max(initial=1))


def without_rounding(dependence: Matrix) -> Matrix:
    """Rounding ties every column to every other. This cuts those ties, in place.

    Across very different units they would decide how dependent columns share their coefficient.
    """
    sizes = np.abs(dependence)
    dependence[sizes < 1e-11 * np.minimum(sizes.max(axis=0, initial=0), 1)] = 0
    return dependence


def _null_norms(dependence: Matrix) -> Vector:
    """The length of each null vector (−dependence[:, j], 1)."""
    return np.sqrt(1 + (dependence**2).sum(axis=0))


def whiten(root: Root, norms: Vector) -> Matrix:
    """W such that X W is the root's Q. Dependent columns get equal shares, for their norms."""
    identity = np.eye(root.rank)
    inverse = solve_upper(root.triangle, identity)
    if len(norms) > root.rank:
        inverse = np.linalg.pinv(np.hstack([identity, root.dependence])) @ inverse
    return inverse[np.argsort(root.order)] / norms[:, None]
