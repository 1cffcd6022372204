"""The fit to each set of rows, as a plain ridge system (A + αI) c = g.

A = ZᵀZ, where Z is the penalised columns of a set's rows: weighted, scaled, and with the intercept
and the unpenalised columns projected out. It is known only by its products.

Under a penalty matrix, its form with a unit diagonal stands for I, and its null space is projected
out too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.errors import advice
from dridge.engine import MemoryEstimate, Step
from dridge.linalg.columnwise import dots, quotient
from dridge.selection.unestimable import UnestimableError
from dridge.solvers.krylov.grams import Grams, of_sets
from dridge.solvers.krylov.products import Tested

#: A direction that keeps less than this share of its squared norm counts as null.
_NULL = 1e-13


class SearchPlan(NamedTuple):
    """The passes of a search along the path, and the sizes that the budget allows."""

    narrow: Step  #: the usual product
    wide: Step  #: that of more probes, or of several alphas
    targets: Step
    scoring: Step
    width: int  #: the most vectors that `wide` and `targets` take
    probes: int  #: those that the search starts with
    window: int  #: the alphas whose solutions one run of Lanczos's method forms
    scored: int  #: the alphas that one pass tests
    stored: int  #: the alphas whose coefficients may be kept
    is_patient: bool  #: whether to wait for those to converge, however long that takes

    @property
    def steps(self) -> list[Step]:
        return [self.narrow, self.wide, self.targets, self.scoring]

    @property
    def memory(self) -> MemoryEstimate:
        return self.narrow.memory & self.wide.memory & self.targets.memory & self.scoring.memory


class Systems:
    def __init__(self, grams: Grams, plan: SearchPlan) -> None:
        self.grams = grams
        self.plan = plan
        self.config = grams.problem.config
        self.tied = self.config.sparse_penalty
        self.p, n_sets = grams.squares.shape
        self.t = grams.problem.data.targets.width
        self._is_unpenalised = grams.penalty.factors == 0
        self.null_space = np.zeros((self.p, 0))
        if self.tied is not None and self.tied.null_space is not None:
            self.null_space = self.tied.null_space
        #: The columns that have a share in what is not penalised.
        self.unpenalised = np.flatnonzero(self._is_unpenalised | self.null_space.any(axis=1))
        #: For each set, W with WᵀG W = I for the Gram matrix G of the unpenalised columns, and
        #: WᵀG for their rows of the whole Gram matrix.
        self.whiteners, self.couplings = zip(*map(self._eliminate, range(n_sets)), strict=True)
        left = grams.squares - np.column_stack([dots(each, each) for each in self.couplings])
        left[left <= _NULL * grams.squares] = 0
        self.inverse_scales = quotient(1, grams.scales)
        if self.tied is None:  # or a column of zeros follows those that it is tied to
            self.inverse_scales[left == 0] = 0
        self.diagonals = left * self.inverse_scales**2  #: of each A; 0 where c is sure to be 0
        self.n_unpenalised = grams.penalty.fit_intercept + len(self.couplings[0])
        #: The part of each set's coefficients that y gives whatever alpha is, along W.
        self.fixed: dict[int, Matrix] = {}

    def _eliminate(self, number: int) -> tuple[Matrix, Matrix]:
        scales = self.grams.scales[:, [number]]
        null_vectors = scipy.sparse.csc_array(self.null_space / np.where(scales > 0, scales, 1))
        units = scipy.sparse.eye_array(self.p, format="csc")[:, self._is_unpenalised]
        directions = scipy.sparse.hstack([units, null_vectors], "csc")
        rows = np.empty(directions.shape[::-1])
        for some in spans(len(rows), self.plan.width):
            vectors = directions[:, some].toarray(order="C")
            rows[some] = self._gram(vectors, np.full(vectors.shape[1], number)).T
        inverse = quotient(1, np.sqrt(self.grams.squares[:, [number]].T @ directions.power(2)))
        values, vectors = np.linalg.eigh(inverse.T * (rows @ directions) * inverse)
        whitener = inverse.T * vectors[:, values > _NULL] / np.sqrt(values[values > _NULL])
        return directions[self.unpenalised] @ whitener, whitener.T @ rows

    def check_estimable(self) -> None:
        """Refuse a split with test rows that settles fewer unpenalised columns than all rows do."""
        whole, *others = self.whiteners
        for training, n_tested in zip(others, self.grams.moments.n_tested, strict=True):
            if n_tested and training.shape[1] < whole.shape[1]:
                is_lost = whole.any(axis=1) != training.any(axis=1)
                is_lost = is_lost[self._is_unpenalised[self.unpenalised]]
                if self.null_space.size and not is_lost.any():
                    raise ValueError(
                        "The training rows of a split lack a direction that penalty_matrix leaves "
                        "unpenalised, so they cannot estimate it. Use shuffled splits, or "
                        + advice("{cv}.", cv="auto")
                    )
                raise UnestimableError(int(is_lost.argmax()))

    def _gram(self, coef: Matrix, sets: Indices) -> Matrix:
        plan = self.plan
        step = plan.narrow if len(sets) <= plan.narrow.work.count else plan.wide
        return self.grams.multiply(step, coef, sets)[0]

    def _with_unpenalised(self, sets: Indices) -> Iterator[tuple[Indices, Matrix, Matrix]]:
        """The columns of each set, its whitener and its coupling, if anything is unpenalised."""
        for number in np.unique(sets) if len(self.unpenalised) else ():
            yield np.flatnonzero(sets == number), self.whiteners[number], self.couplings[number]

    def _project(self, products: Matrix, sets: Indices) -> Matrix:
        """Zᵀ · some values of the rows, from XᵀW · those, in place."""
        for columns, whitener, coupling in self._with_unpenalised(sets):
            along = whitener.T @ products[np.ix_(self.unpenalised, columns)]
            products[:, columns] -= coupling.T @ along
        products *= of_sets(self.inverse_scales, sets)
        return products

    def apply(self, vectors: Matrix, sets: Indices) -> Matrix:
        """Each column times the A of its set, in one pass."""
        coef = vectors * of_sets(self.inverse_scales, sets)
        for columns, whitener, coupling in self._with_unpenalised(sets):
            coef[np.ix_(self.unpenalised, columns)] -= whitener @ (coupling @ coef[:, columns])
        return self._project(self._gram(coef, sets), sets)

    def right_sides(self, y_sets: list[int], probes: Matrix) -> tuple[Matrix, Vector]:
        """g for the targets of each of `y_sets`, and then for `probes` of all the rows.

        With it comes the sum of squares of each, less what is not penalised.
        """
        grams = self.grams
        sets = self.sets_of(y_sets, probes.shape[1])
        no_vectors = np.zeros((self.p, 0))
        products, sums = grams.multiply(self.plan.targets, no_vectors, sets, y_sets, probes)
        of_probes = np.full(probes.shape[1], float(grams.whole.n_samples))
        if grams.penalty.fit_intercept:
            of_probes -= sums[len(y_sets) * self.t :] ** 2 / grams.whole.x.mean.weight
        squares = np.concatenate([*(grams.y[number].squares for number in y_sets), of_probes])
        for number in set(sets.tolist()):
            along = self.whiteners[number].T @ products[np.ix_(self.unpenalised, sets == number)]
            squares[sets == number] -= dots(along, along)
            if number in y_sets:
                self.fixed[number] = along[:, : self.t]
        return self._project(products, sets), np.maximum(squares, 0)

    def sets_of(self, y_sets: list[int], n_probes: int) -> Indices:
        """That of each of the `right_sides`."""
        return np.pad(np.repeat(np.array(y_sets, np.intp), self.t), (0, n_probes))

    def coef(self, number: int, solutions: Matrix) -> Matrix:
        """A set's solutions in the data's units. From shape (t, alphas, p) to (alphas, t, p)."""
        coef = solutions.transpose(1, 0, 2) * self.inverse_scales[:, number]
        along = self.fixed[number].T - coef @ self.couplings[number].T
        coef[..., self.unpenalised] += along @ self.whiteners[number].T
        return coef

    def test(self, solutions: Matrix, alphas: Indices, kind: str | None) -> Tested:
        """What `ScoreSplits` gives at some alphas of solutions of shape (splits · t, alphas, p)."""
        grams = self.grams
        fits = []
        for number, own in enumerate(spans(len(solutions), self.t), 1):
            coef = self.coef(number, solutions[own, alphas]).reshape(-1, self.p)
            means = coef @ grams.offsets[:, number]
            fits.append((np.ascontiguousarray(coef.T), means, grams.y[number].mean))
        return grams.reader.run(self.plan.scoring, fits, kind)
