"""Which unpenalised coefficients the rows do not settle, and how they are then chosen.

For each null vector, one column is held at 0, which leaves a positive definite system.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse import csc_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.elimination.counts import DEPENDENT, LevelCounts, times_rows
from dridge.elimination.levels import LevelSystem
from dridge.linalg.roots import GramRoot, root_of_gram
from dridge.linalg.rounding import ROUNDING, Rounding

#: An entry of a null vector that is this much smaller than a usual one is rounding.
_ROUNDING = 1e-6
#: Dependences that only iterating finds are sought so many at a time, and up to so many in all.
_AT_ONCE = 8
MOST_PROBED = 128


class Dependence(NamedTuple):
    held: Indices
    vectors: csc_array  #: a null vector for each. Shape (p + 1, held)

    @classmethod
    def of(cls, parts: list["Dependence"]) -> "Dependence":
        vectors = scipy.sparse.hstack([part.vectors for part in parts], "csc")
        return cls(np.concatenate([part.held for part in parts]), vectors)


def rounding_of(precision: str) -> Rounding:
    """What is left of a column beside many levels is a difference of long sums."""
    usual = ROUNDING[True, precision]
    return Rounding(usual.noise, max(usual.cutoff, 1e-6))


def holding(ridge: Vector, held: Indices) -> Vector:
    ridge = ridge.copy()
    ridge[held] = np.inf
    return ridge


def of_pairs(counts: LevelCounts, factors: list[slice]) -> Dependence:
    """The dependences that any one or two of these unpenalised `factors` have.

    A level with no rows is one. Two factors have one for each connected group of their levels, so
    each factor is taken with that earlier one with which it has the most groups.
    """
    is_empty = np.zeros(len(counts.weights), bool)
    for factor in factors:
        is_empty[factor] = counts.weights[factor] == 0
    parts = [Dependence(np.flatnonzero(is_empty), _unit_vectors(counts, is_empty))]
    factors = [factor for factor in factors if factor not in counts.slopes]
    for place, factor in enumerate(factors[1:], 1):
        # A factor with one level, as the intercept is, has one group with any other.
        candidates = factors[:place] if factor.stop - factor.start > 1 else [factors[place - 1]]
        options = (_of_groups(counts, earlier, factor) for earlier in candidates)
        parts.append(max(options, key=lambda option: len(option.held)))
    return Dependence.of(parts)


def of_slopes(counts: LevelCounts, ridge: Vector) -> Dependence:
    """The dependences within the eliminated levels, as where a level's rows all have the same x."""
    decoupled, mix = counts.decoupled(ridge)
    if mix is None:
        return Dependence(np.arange(0), csc_array((len(ridge), 0)))
    columns = np.r_[counts.eliminated]
    is_dependent = ((ridge == 0) & (decoupled.weights <= DEPENDENT * counts.weights))[columns]
    return Dependence(columns[is_dependent], _unit_vectors(counts, columns) @ mix[:, is_dependent])


def _unit_vectors(counts: LevelCounts, columns: Mask | Indices | slice) -> csc_array:
    """Times a matrix that has a row for each of these columns, it gives one of p + 1 rows."""
    return scipy.sparse.eye_array(len(counts.weights), format="csc")[:, columns]


def _of_groups(counts: LevelCounts, first: slice, second: slice) -> Dependence:
    """In each connected group, the second factor's levels can rise as the first one's fall."""
    block = counts.between(first, second)
    height, width = block.shape
    starts = np.pad(block.indptr, (0, width), "edge")
    graph = scipy.sparse.csr_array(
        (block.data, block.indices + height, starts), (height + width,) * 2
    )
    n_groups, group_of = connected_components(graph, directed=False)
    signs = np.repeat([-1.0, 1.0], block.shape)
    levels = np.r_[first, second].astype(np.int32)
    vectors = csc_array((signs, (levels, group_of)), (len(counts.weights), n_groups))
    # Holding the heaviest level of a group leaves the best conditioned system.
    weights = counts.weights[second]
    by_weight = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    groups, heaviest = np.unique(group_of[height + by_weight], return_index=True)
    return Dependence(second.start + by_weight[heaviest], vectors[:, groups])


def by_probing(counts: LevelCounts, ridge: Vector, width: int) -> Dependence:
    """Up to `width` dependences that are left among the levels that `ridge` does not hold.

    A random vector z has a part in the null space, which solving Kx = Kz does not give back.
    """
    system = LevelSystem(counts, ridge, iterates=True)
    free = system.free
    norms = np.sqrt(counts.weights[free])[:, None]
    probes = np.zeros((len(ridge), width))
    probes[free] = np.random.default_rng(len(free)).normal(size=(len(free), width)) / norms
    vectors = probes - system.solve(counts.times(probes))
    _, triangle, order = scipy.linalg.qr((vectors[free] * norms).T, mode="economic", pivoting=True)
    held = free[order[: np.count_nonzero(abs(np.diagonal(triangle)) > 10 * _ROUNDING)]]
    return Dependence(held, _cleaned(vectors[:, : len(held)]))


def by_more_probing(counts: LevelCounts, ridge: Vector) -> Dependence:
    """All the dependences that are left, unless they are `MOST_PROBED` or more."""
    parts = []
    for _ in range(MOST_PROBED // _AT_ONCE):
        parts.append(by_probing(counts, ridge, _AT_ONCE))
        if len(parts[-1].held) < _AT_ONCE:
            break
        ridge = holding(ridge, parts[-1].held)
    return Dependence.of(parts)


def by_factoring(counts: LevelCounts, ridge: Vector) -> Dependence:
    """All the dependences that are left, from a pivoted Cholesky factor of the Schur complement."""
    system = LevelSystem(counts, ridge, iterates=False)
    norms = np.sqrt(counts.weights[system.free])
    matrix = system.schur.upper_triangle().T
    root = root_of_gram(matrix, norms, rounding_of("float64"), len(norms))
    vectors = _unit_vectors(counts, system.free) @ _cleaned(null_vectors(root))
    products = system.decoupled.cross @ vectors[counts.others]
    of_eliminated = system.unmixed(times_rows(-system.w, products))
    vectors = vectors + _unit_vectors(counts, counts.eliminated) @ of_eliminated
    return Dependence(system.free[root.order[root.rank :]], vectors)


def null_vectors(root: GramRoot) -> Matrix:
    """A null vector for each column that the root leaves out."""
    vectors = np.empty((len(root.norms), root.dependence.shape[1]))
    vectors[root.order] = np.vstack([-root.dependence, np.eye(vectors.shape[1])])
    return vectors / root.norms[:, None]


def _cleaned(vectors: Matrix) -> csc_array:
    sizes = abs(vectors)
    return csc_array(np.where(sizes > 1e-10 * sizes.max(axis=0, initial=0), vectors, 0.0))


def normalised(coef: Matrix, vectors: csc_array, references: Indices, sizes: Vector) -> Matrix:
    """Coefficients of shape (p + 1, any), moved along null `vectors` to where a dense fit has them.

    The `references` are then 0, and otherwise Σ sizes × b² is least.
    """
    if vectors.shape[1] == len(references):
        steps = np.linalg.solve(vectors[references].toarray(), coef[references])
    else:
        steps = _least_steps(coef, vectors.copy(), references, np.sqrt(sizes))
    moved = coef - vectors @ steps
    moved[references] = 0
    return moved


def _least_steps(coef: Matrix, vectors: csc_array, references: Indices, roots: Vector) -> Matrix:
    """By least squares under the constraint. It scales the `vectors` to a length of 1."""
    vectors.data *= roots[vectors.indices]
    lengths = np.sqrt(np.add.reduceat(vectors.data**2, vectors.indptr[:-1]))
    vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    at_references = vectors[references]
    system = scipy.sparse.block_array(
        [[vectors.T @ vectors, at_references.T], [at_references, None]], format="csc"
    )
    scaled = roots[:, None] * coef
    right = np.vstack([vectors.T @ scaled, scaled[references]])
    # This order leaves for last the few null vectors that all levels share.
    steps = splu(system, "COLAMD", diag_pivot_thresh=1e-3).solve(right)
    return steps[: len(lengths)] / lengths[:, None]


def random_null_vector(vectors: csc_array, sizes: Vector) -> Vector:
    """Each of the `vectors` has a share in it that is about 1, for columns of these `sizes`."""
    largest = np.maximum.reduceat(abs(vectors.data) * sizes[vectors.indices], vectors.indptr[:-1])
    return vectors @ (np.random.default_rng(0).uniform(1, 2, len(largest)) / largest)


def are_unsettled(along: Vector, sizes: Vector) -> Mask:
    """Whether rows of these `sizes` have a part `along` a random null vector."""
    return abs(along) > _ROUNDING * sizes
