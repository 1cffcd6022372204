"""From a root of columns of norm 1 to the SVD of the columns at their real sizes."""

import numpy as np
import scipy.linalg

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector
from dridge.linalg.graded import graded_svd
from dridge.linalg.roots import Root, without_rounding


def root_svd(root: Root, sizes: Vector, backend: Backend) -> tuple[Vector, Matrix, Matrix]:
    """d, V and QᵀU of the columns behind `root`, which really have the norms `sizes`."""
    r = root.rank
    if r == 0:
        return np.zeros(0), np.zeros((len(sizes), 0)), np.zeros((0, 0))
    if r == len(sizes):
        left, d, right = graded_svd(root.triangle * sizes[root.order], root.condition, backend.svd)
    else:
        # The row space is found first and on its own, where the zeros of `dependence` stay zero.
        root = _on_the_largest(root, sizes)
        spanning = np.vstack([np.eye(r), root.dependence.T]) * sizes[root.order, None]
        row_space, mixing = scipy.linalg.qr(spanning, mode="economic", check_finite=False)
        del spanning
        mixing = root.triangle @ mixing.T
        left, d, right = graded_svd(mixing, root.condition, backend.svd)
        right = row_space @ right
    return d, right[np.argsort(root.order)], left


def _on_the_largest(root: Root, sizes: Vector) -> Root:
    """The same root with no column in terms of far smaller ones. It is no longer triangular.

    The rounding of a large column would otherwise bury the small ones that it depends on.
    """
    r = root.rank
    sizes = sizes[root.order]
    if (np.abs(root.dependence) * sizes[r:] <= 100 * sizes[:r, None]).all():
        return root
    unit = np.hstack([np.eye(r), root.dependence])
    pivots = scipy.linalg.qr(unit * sizes, mode="r", pivoting=True, check_finite=False)[1]
    largest, others = np.hsplit(unit[:, pivots], [r])
    dependence = without_rounding(np.linalg.solve(largest, others))
    return Root(root.order[pivots], root.triangle @ largest, dependence, root.condition)


def null_reach(root: Root, sizes: Vector) -> float:
    """The most that a null vector's squared norm exceeds its penalty by."""
    root = _on_the_largest(root, sizes)
    sizes = sizes[root.order]
    r = root.rank
    norms = 1 + (root.dependence**2).sum(axis=0)
    penalties = sizes[r:] ** -2.0 + ((root.dependence / sizes[:r, None]) ** 2).sum(axis=0)
    return float((norms / penalties).max(initial=0))
