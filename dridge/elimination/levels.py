"""The system of the levels alone, K + diag(ridge)."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.memory import MB, count_within
from dridge.elimination.counts import LevelCounts, times_rows
from dridge.elimination.schur import FactoredSchur, IteratedSchur, Schur
from dridge.spectral.sums import column_squares


class LevelSystem:
    def __init__(self, counts: LevelCounts, ridge: Vector, *, iterates: bool) -> None:
        self.counts = counts
        self.ridge = ridge
        #: All but `solve`, `df` and `variances` is in terms of the columns of `mix`.
        self.decoupled, self.mix = counts.decoupled(ridge)
        self.w = 1 / (self.decoupled.weights + ridge)[counts.eliminated]
        of_others = ridge[counts.others]
        has_others = np.isfinite(of_others).any()
        self.is_exact = not (iterates and has_others)  #: whether its traces and variances are
        kind = IteratedSchur if iterates or not has_others else FactoredSchur
        self.schur: Schur = kind(self.decoupled, self.w, of_others)
        self.free = counts.others[self.schur.free]

    def solve(self, right: Matrix) -> Matrix:
        """Both have shape (p + 1, any). The rows of numbers, and of what is held, come out as 0."""
        counts = self.decoupled
        w = self.w[:, None]
        found = np.zeros(right.shape)
        if right.size:
            own = right[counts.eliminated]
            own = own if self.mix is None else self.mix.T @ own
            left = right[counts.others] - counts.cross.T @ (w * own)
            found[self.free] = self.schur.solve(left[self.schur.free])
            found[counts.eliminated] = self.unmixed(w * (own - counts.cross @ found[counts.others]))
        return found

    def unmixed(self, coef: Any) -> Any:
        """Coefficients of the columns of `mix`, as those of the eliminated levels."""
        return coef if self.mix is None else self.mix @ coef

    @property
    def inflation(self) -> float:
        """The most by which the variance of a slope grows for its likeness to its own level."""
        if self.mix is None:
            return 0.0
        return float((self.counts.weights[self.counts.eliminated] * self.w).max())

    def log_determinant(self) -> float:
        """Of what is not held, less the logarithms of the positive ridges."""
        ridge = self.ridge[self.counts.eliminated]
        weights = self.decoupled.weights[self.counts.eliminated]
        is_penalised = ridge > 0
        of_largest = np.log1p(weights[is_penalised] / ridge[is_penalised]).sum()
        of_largest += np.log(weights[~is_penalised]).sum()
        ridge = self.schur.ridge
        return of_largest + self.schur.log_determinant() - np.log(ridge[ridge > 0]).sum()

    def df(self, band_of: Indices, n_bands: int) -> Matrix:
        """Σ (1 − ridge × the inverse's diagonal) over each band's levels. Shape (bands, draws).

        An eliminated factor is in one band or in none, and an unpenalised level is in none.
        """
        schur = self.schur
        terms = []
        if schur.ridge.any():
            terms.append((self.free, 1 - schur.ridge[:, None] * schur.inverse_diagonal()))
        for member, place in zip(self.counts.members, self.counts.places, strict=True):
            if 0 < self.ridge[member.start] < np.inf:
                terms.append((np.array([member.start]), self._df_of(member, place)[None]))
        n_draws = max((values.shape[1] for _, values in terms), default=1)
        df = np.zeros((n_bands + 1, n_draws))  # the last row is for the levels in no band
        for columns, values in terms:
            np.add.at(df, band_of[columns], values)
        return df[:-1]

    def _df_of(self, member: slice, place: slice) -> Vector:
        counts = self.decoupled
        ridge = np.zeros(len(self.w))
        ridge[place] = self.ridge[member]
        alone = counts.weights[member] @ self.w[place]
        if self.mix is None:
            return alone - self.schur.trace(counts, ridge * self.w**2)
        through_slopes = ridge @ (scipy.sparse.triu(self.mix, 1) ** 2 @ self.w)
        solved = counts.with_cross(self.mix @ times_rows(self.w, counts.cross))
        return alone - through_slopes - self.schur.trace(solved, ridge)

    @cached_property
    def inverse_root(self) -> Matrix:
        return np.ascontiguousarray(self.schur.inverse_root())

    def variances(self, rows: csr_array) -> Vector:
        """xᵀ(K + ridge)⁻¹x for each row x of p + 1 columns."""
        counts = self.decoupled
        own = rows[:, counts.eliminated]
        own = own if self.mix is None else own @ self.mix
        # Only the levels that occur are touched, since the rows may be far fewer than all levels.
        weighted = csr_array((own.data * self.w[own.indices], own.indices, own.indptr), own.shape)
        found = (own * weighted).sum(axis=1)
        left = (rows[:, counts.others] - weighted @ counts.cross)[:, self.schur.free]
        root = self.inverse_root
        for some in spans(len(found), count_within(4 * MB, row=root.shape[1])):
            found[some] += column_squares((left[some] @ root).T)
        return found
