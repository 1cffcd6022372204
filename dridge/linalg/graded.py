"""The SVD of a matrix whose columns differ widely in size, from it or from its Gram matrix."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.core.arrays import EPS, Floats, Matrix, Vector
from dridge.linalg.cholesky import probes
from dridge.linalg.roots import Root

Svd = tuple[Floats, Floats, Floats]

#: Up to this ratio of eigenvalues, `eigh` keeps twelve digits of the least.
_EVEN = 1e4


def graded_svd(
    matrices: Floats, condition: float, svd: Callable[[Floats], Svd] = np.linalg.svd
) -> Svd:
    """U, d and V, as accurate as the `condition` of the columns scaled to norm 1 allows.

    It takes a matrix with at least as many rows as columns, or a stack of them. With the largest
    columns first, the small singular values usually keep all their digits.
    """
    order = np.argsort(-np.linalg.norm(matrices, axis=-2, keepdims=True), kind="stable")
    q, r = np.linalg.qr(np.take_along_axis(matrices, order, axis=-1))
    left, d, right = svd(r)
    left = q @ left
    del q, r
    right = np.take_along_axis(right, np.argsort(order), axis=-1).mT
    misfit = np.linalg.norm(matrices @ right - left * d[..., None, :], axis=-2)
    is_accurate = (misfit < d * max(1e-11, 30 * EPS * condition)).all(axis=-1)
    for place in map(tuple, np.argwhere(~is_accurate)):
        left[place], d[place], right[place] = _jacobi_svd(matrices[place])
    return left, d, right


def graded_svds(matrices: Floats, condition: float) -> Svd:
    """The same for a stack of square matrices, by a faster way for those that are not graded."""
    values, vectors = np.linalg.eigh(matrices.mT @ matrices)
    is_graded = values[:, -1] > _EVEN * values[:, 0]
    d = np.sqrt(np.where(is_graded[:, None], 1, values[:, ::-1]))
    right = np.ascontiguousarray(vectors[:, :, ::-1])
    left = matrices @ right / d[:, None, :]
    if is_graded.any():
        left[is_graded], d[is_graded], right[is_graded] = graded_svd(matrices[is_graded], condition)
    return left, d, right


def _jacobi_svd(matrix: Matrix) -> Svd:
    """One-sided Jacobi is several times slower, and is proved to be accurate."""
    d, left, right, work, _, status = lapack.dgejsv(matrix, joba=0, jobr=0, jobp=0)
    if status:
        raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
    return left, d * (work[0] / work[1]), right


def graded_eigh(gram: Matrix, root: Root) -> tuple[Vector, Matrix] | None:
    """d and V of the columns behind `gram`, if they prove as accurate as its own entries allow.

    With the largest columns first, the method of relatively robust representations usually keeps
    the digits of small eigenvalues, which divide and conquer does not. `root` is that of `gram`.
    """
    sizes = np.sqrt(np.diagonal(gram))
    rank = root.rank
    order = np.argsort(-sizes, kind="stable")
    ordered = gram[np.ix_(order, order)].T
    values, vectors = scipy.linalg.eigh(ordered, driver="evr", overwrite_a=True, check_finite=False)
    if values[-rank] <= 0:
        return None
    d = np.sqrt(values[::-1][:rank])
    right = vectors[np.argsort(order), ::-1][:, :rank]
    del ordered, vectors
    # U = X V / d must be orthonormal, and V must have no part along the null vectors.
    tried = probes(rank)
    misfit = right.T @ (gram @ (right @ (tried / d[:, None]))) / d[:, None] - tried
    null = np.vstack([-root.dependence, np.eye(len(sizes) - rank)])[np.argsort(root.order)]
    scaled = null / sizes[:, None]
    stray = right.T @ scaled / d[:, None] * (np.linalg.norm(null, axis=0) / (scaled**2).sum(axis=0))
    error = max(np.linalg.norm(misfit) / np.sqrt(rank), np.abs(stray).max(initial=0))
    return (d, right) if error < max(1e-11, 30 * EPS * root.condition**2) else None
