"""The fit to all the rows, and each split's, as plain ridge systems (A + αI) c = g.

A = ZᵀZ, where Z is the penalised columns of a set's rows: weighted, scaled, and with the intercept
and the unpenalised columns projected out. It is known only by its products. Set 0 is all the rows,
and set i + 1 the training rows of split i.

Under a penalty matrix, its form with a unit diagonal stands for I, and its null space is projected
out too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.errors import advice
from dridge.selection.unestimable import UnestimableError
from dridge.solvers.krylov.moments import Centre, ColumnMoments
from dridge.solvers.krylov.products import Products, Tested
from dridge.spectral.penalty import Penalty
from dridge.spectral.tikhonov import SparsePenalty
from dridge.summaries.mean import Mean

#: A direction that keeps less than this share of its squared norm counts as null.
_NULL = 1e-13


class Passes(NamedTuple):
    """Each takes the arguments of its pass, and gives the result."""

    gram: Callable[..., Products]
    targets: Callable[..., Products]
    score: Callable[..., Tested]
    width: int  #: the most vectors that `gram` and `targets` take


class RightSides(NamedTuple):
    """Right-hand sides. Those of splits come first."""

    rhs: Matrix  # (p, c)
    sets: Indices  # (c,)
    squares: Vector  #: of the target or the probe behind each

    def joined(self, other: "RightSides") -> "RightSides":
        return RightSides(*(np.hstack(both) for both in zip(self, other, strict=True)))


class Systems:
    def __init__(
        self,
        column_moments: ColumnMoments,
        penalty: Penalty,
        sparse_penalty: SparsePenalty | None,
        passes: Passes,
    ) -> None:
        self.passes = passes
        self.sparse_penalty = sparse_penalty
        sets = column_moments.sets
        centred = penalty.fit_intercept
        self.origin = Centre.of(sets[0].x, centred).origin
        self.t = len(sets[0].y.squares)
        self.weight = sets[0].x.mean.weight
        self.centred = centred
        self.y_means = [each.y.mean if centred else Mean.of_nothing(self.t) for each in sets]
        self.y_squares = np.array([s.y.squares if centred else s.y.about_zero for s in sets])
        self.n_samples = [each.n_samples for each in sets]
        shape = (len(self.origin), len(sets))
        self.offsets = np.zeros(shape)
        scales = np.empty(shape)
        squares = np.empty(shape)
        for i, x in enumerate(each.x for each in sets):
            scales[:, i] = penalty.scale(x.squares / x.mean.weight)
            squares[:, i] = x.squares if centred else x.about_zero
            squares[penalty.references(x.mean.value), i] = 0  # as a column of zeros, it stays 0
            if centred:
                self.offsets[:, i] = (x.mean.origin - self.origin) + x.mean.offset
        self._is_unpenalised = penalty.factors == 0
        self.null_space = np.zeros((len(self.origin), 0))
        if sparse_penalty is not None and sparse_penalty.null_space is not None:
            self.null_space = sparse_penalty.null_space
        #: The columns that have a share in what is not penalised.
        self.unpenalised = np.flatnonzero(self._is_unpenalised | self.null_space.any(axis=1))
        #: For each set, W with WᵀG W = I for the Gram matrix G of the unpenalised columns, and
        #: WᵀG for their rows of the whole Gram matrix.
        self.whiteners, self.couplings = zip(
            *map(self._eliminate, range(len(sets)), squares.T, scales.T), strict=True
        )
        left = squares - np.array([(each**2).sum(axis=0) for each in self.couplings]).T
        left[left <= _NULL * squares] = 0
        live = scales > 0
        if sparse_penalty is None:  # or a column of zeros follows those that it is tied to
            live &= left > 0
        self.inverse_scales = np.divide(1, scales, out=np.zeros(shape), where=live)
        self.diagonals = left * self.inverse_scales**2  #: of each A; 0 where c is sure to be 0
        # With no intercept, large means add one eigenvalue, and the others are as small as ever.
        varying = np.minimum(
            self.diagonals[:, 0], sets[0].x.squares * self.inverse_scales[:, 0] ** 2
        )
        self.least_size = float(varying[varying > 0].min(initial=self.diagonals[:, 0].max() or 1))
        self.n_unpenalised = centred + len(self.couplings[0])
        #: The part of each set's coefficients that y gives whatever alpha is, along W.
        self.fixed: dict[int, Matrix] = {}

    def _eliminate(self, number: int, squares: Vector, scales: Vector) -> tuple[Matrix, Matrix]:
        p = len(squares)
        null_vectors = self.null_space / np.where(scales > 0, scales, 1)[:, None]
        units = scipy.sparse.eye_array(p, format="csc")[:, np.flatnonzero(self._is_unpenalised)]
        directions = scipy.sparse.hstack([units, scipy.sparse.csc_array(null_vectors)], "csc")
        rows = np.empty(directions.shape[::-1])
        for some in spans(len(rows), self.passes.width):
            vectors = directions[:, some].toarray(order="C")
            rows[some] = self._gram(vectors, np.full(vectors.shape[1], number)).T
        norms = np.sqrt(squares @ directions.power(2))
        inverse = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)[:, None]
        values, vectors = np.linalg.eigh(inverse * (rows @ directions) * inverse.T)
        whitener = inverse * vectors[:, values > _NULL] / np.sqrt(values[values > _NULL])
        return directions[self.unpenalised] @ whitener, whitener.T @ rows

    def check_estimable(self, tested: Indices) -> None:
        """Refuse any of these splits that settles fewer unpenalised columns than all rows do."""
        whole = self.whiteners[0]
        for training in (self.whiteners[1 + split] for split in tested):
            if training.shape[1] < whole.shape[1]:
                is_lost = whole.any(axis=1) != training.any(axis=1)
                is_lost = is_lost[self._is_unpenalised[self.unpenalised]]
                if self.null_space.size and not is_lost.any():
                    raise ValueError(
                        "The training rows of a split lack a direction that penalty_matrix leaves "
                        "unpenalised, so they cannot estimate it. Use shuffled splits, or "
                        + advice("{cv}.", cv="auto")
                    )
                raise UnestimableError(int(is_lost.argmax()))

    @staticmethod
    def _of(values: Matrix, sets: Indices) -> Matrix:
        return values[:, :1] if not sets.any() else values.take(sets, axis=1)

    def _gram(self, coef: Matrix, sets: Indices) -> Matrix:
        offsets = self._of(self.offsets, sets)
        means = np.einsum("ij,ij->j", np.broadcast_to(offsets, coef.shape), coef)
        total, sums = self.passes.gram(self.origin, coef, means, sets[sets > 0] - 1)
        total -= offsets * sums
        return total

    def _with_unpenalised(self, sets: Indices) -> list[tuple[int, Indices]]:
        return (
            [(s, np.flatnonzero(sets == s)) for s in np.unique(sets)]
            if len(self.unpenalised)
            else []
        )

    def _project(self, products: Matrix, sets: Indices) -> Matrix:
        """Zᵀ · some values of the rows, from XᵀW · those, in place."""
        for s, columns in self._with_unpenalised(sets):
            along = self.whiteners[s].T @ products[np.ix_(self.unpenalised, columns)]
            products[:, columns] -= self.couplings[s].T @ along
        products *= self._of(self.inverse_scales, sets)
        return products

    def apply(self, vectors: Matrix, sets: Indices) -> Matrix:
        """Each column times the A of its set, in one pass."""
        coef = vectors * self._of(self.inverse_scales, sets)
        for s, columns in self._with_unpenalised(sets):
            along = self.couplings[s] @ coef[:, columns]
            coef[np.ix_(self.unpenalised, columns)] -= self.whiteners[s] @ along
        return self._project(self._gram(coef, sets), sets)

    def right_sides(self, sets: list[int], probes: Matrix | None = None) -> RightSides:
        """For the targets of each of these `sets`, and then for `probes` of all the rows."""
        probes = np.zeros((0, 0)) if probes is None else probes
        owners = np.append(np.repeat(sets, self.t), np.zeros(probes.shape[1])).astype(np.intp)
        means = [self.y_means[s] for s in sets]
        total, sums = self.passes.targets(self.origin, means, owners[owners > 0] - 1, probes)
        total -= self._of(self.offsets, owners) * sums
        of_probes = self.n_samples[0] - self.centred * sums[len(sets) * self.t :] ** 2 / self.weight
        squares = np.append(self.y_squares[sets], of_probes)
        for s in np.unique(owners).tolist():
            along = self.whiteners[s].T @ total[self.unpenalised][:, owners == s]
            squares[owners == s] -= (along**2).sum(axis=0)
            if s in sets:
                self.fixed[s] = along[:, : self.t]
        return RightSides(self._project(total, owners), owners, np.maximum(squares, 0))

    def coef(self, number: int, solutions: Matrix) -> Matrix:
        """A set's solutions in the data's units. From shape (t, alphas, p) to (alphas, t, p)."""
        coef = solutions.transpose(1, 0, 2) * self.inverse_scales[:, number]
        if len(self.unpenalised):
            along = self.fixed[number].T - coef @ self.couplings[number].T
            coef[..., self.unpenalised] += along @ self.whiteners[number].T
        return coef

    def test(self, solutions: Matrix, alphas: Indices, kind: str | None) -> Tested:
        """What `ScoreSplits` gives at some alphas of solutions of shape (splits · t, alphas, p)."""
        fits = []
        for number, own in enumerate(spans(len(solutions), self.t), 1):
            coef = self.coef(number, solutions[own, alphas]).reshape(-1, len(self.origin))
            means = coef @ self.offsets[:, number]
            fits.append((np.ascontiguousarray(coef.T), means, self.y_means[number]))
        return self.passes.score(self.origin, fits, kind)
