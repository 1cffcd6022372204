"""The SVD of a matrix whose columns differ widely in size, from it or from its Gram matrix."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.backends import Backend
from dridge.core.arrays import EPS, Floats, Mask, Matrix, Vector
from dridge.linalg.cholesky import probes
from dridge.linalg.roots import Root

#: Up to this ratio of eigenvalues, `eigh` keeps twelve digits of the least.
_EVEN = 1e4


def _sorted_svd(matrix: Matrix, backend: Backend) -> tuple[Matrix, Vector, Matrix]:
    """U, d and V of a matrix with at least as many rows as columns.

    With the largest columns first, the small singular values usually keep all their digits.
    """
    order = np.argsort(-np.einsum("ij,ij->j", matrix, matrix), kind="stable")
    q, r = scipy.linalg.qr(matrix[:, order], mode="economic", overwrite_a=True, check_finite=False)
    left, d, right = backend.svd(r)
    del r
    return q @ left, d, right.T[np.argsort(order)]


def graded_svd(matrix: Matrix, condition: float, backend: Backend) -> tuple[Matrix, Vector, Matrix]:
    """U, d and V, as accurate as the `condition` of the columns scaled to norm 1 allows."""
    left, d, right = _sorted_svd(matrix, backend)
    if _is_accurate(matrix, left, d, right, condition):
        return left, d, right
    del left, right
    return _jacobi_svd(matrix)


def graded_svds(matrices: Floats, condition: float) -> tuple[Floats, Matrix, Floats]:
    """The same for a stack of square matrices, each with at most this `condition`."""
    values, vectors = np.linalg.eigh(matrices.transpose(0, 2, 1) @ matrices)
    is_graded = values[:, -1] > _EVEN * values[:, 0]
    d = np.sqrt(np.where(is_graded[:, None], 1, values[:, ::-1]))
    right = np.ascontiguousarray(vectors[:, :, ::-1])
    left = matrices @ right / d[:, None, :]
    if is_graded.any():
        found = _sorted_svds(matrices[is_graded], condition)
        left[is_graded], d[is_graded], right[is_graded] = found
    return left, d, right


def _sorted_svds(matrices: Floats, condition: float) -> tuple[Floats, Matrix, Floats]:
    order = np.argsort(-np.linalg.norm(matrices, axis=1), kind="stable")
    q, r = np.linalg.qr(np.take_along_axis(matrices, order[:, None, :], axis=2))
    left, d, right = np.linalg.svd(r)
    left = q @ left
    right = np.take_along_axis(right, np.argsort(order)[:, None, :], axis=2).transpose(0, 2, 1)
    for i in np.flatnonzero(~_is_accurate(matrices, left, d, right, condition)):
        left[i], d[i], right[i] = _jacobi_svd(matrices[i])
    return left, d, right


def _is_accurate(matrix: Floats, left: Floats, d: Floats, right: Floats, condition: float) -> Mask:
    misfit = matrix @ right
    misfit -= left * d[..., None, :]
    allowed = d * max(1e-11, 30 * EPS * condition)
    return np.all(np.linalg.norm(misfit, axis=-2) < allowed, axis=-1)


def _jacobi_svd(matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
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
