"""Predictions from many fits, each for its own rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Floats, Indices, Mask, Matrix, dense, to_host
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.design.imputed import unfilled
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, TileFunction, map_rows
from dridge.sources import Source

#: A product for each member pays if its rows, times their coefficients, are so many on average.
_PRODUCT_VALUES = 2**12


@dataclass(eq=False)
class MemberPrediction(RowFunction):
    """In place of y it is given each row's code, which `member_of` turns into a member or −1.

    The arrays are those of `Fits`. With `fills`, a NaN in X stands for its member's mean.
    """

    coef: Floats
    intercept: Matrix
    means: Matrix
    unestimated: Floats
    member_of: Indices
    fills: bool

    takes_sparse = True

    def __post_init__(self) -> None:
        has_fit = np.isfinite(np.fmin.reduce(self.intercept, axis=1))
        is_served = (self.member_of >= 0) & has_fit[self.member_of]
        # A code may be −1 too.
        self.member_of = np.append(np.where(is_served, self.member_of, -1), -1)
        _, t, p = self.coef.shape
        self.width = t
        self.line_bytes = array_bytes(x=(3, p), coef=min(t * p, _PRODUCT_VALUES), members=4)
        self.task_bytes = self.coef.nbytes + self.intercept.nbytes + self.means.nbytes

    def _members(self, Y: Array) -> Indices:
        return self.member_of[to_host(Y)[:, 0]]

    def has_values(self, Y: Array) -> Mask:
        return self._members(Y) >= 0

    def training_means(self, Y: Array) -> Matrix:
        return self.means[self._members(Y)]

    def start(self, task: Task) -> TileFunction:
        return self.on(task.backend.xp)

    def on(self, xp: Array) -> TileFunction:
        arrays = self.coef, self.intercept, self.unestimated
        coef, intercept, unestimated = map(xp.asarray, arrays)

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            members = self._members(Y)
            if self.fills:
                X = xp.asarray(dense(X)) if issparse(X) else X
                means = xp.asarray(self.means[members])
                # A column that a member never had is 0 throughout.
                X = xp.where(xp.isnan(means), 0, xp.where(xp.isnan(X), means, X))
            values = _products(X, coef, members, xp) + intercept[xp.asarray(members)]
            if unestimated.size:
                values[_products(X, unestimated, members, xp) != 0] = np.nan
            values[xp.asarray(members < 0)] = np.nan
            return values

        return apply


def _products(X: Array, coef: Array, members: Indices, xp: Array) -> Array:
    """Each row of X times the coefficients of its member."""
    order = np.argsort(members, kind="stable")
    edges = np.flatnonzero(np.diff(members[order])) + 1
    if not issparse(X) and len(members) * coef[0].size < _PRODUCT_VALUES * (len(edges) + 1):
        return xp.einsum("np,ntp->nt", X, coef[xp.asarray(members)])
    values = xp.empty((len(members), coef.shape[1]))
    for rows in np.split(order, edges):
        own = xp.asarray(rows)
        values[own] = X[own] @ coef[int(members[rows[0]])].T
    return values


def predict_members(data: Data, codes: Source, function: MemberPrediction) -> Array | da.Array:
    """Shape (rows, t), as `map_rows` gives it. A row of weight 0 may hold NaN."""
    rows = replace(
        data,
        sources={"X": unfilled(data.X), "y": codes},
        drop_missing=data.may_leave_out_rows,
        x_mean=function.means[0],
    )
    return map_rows(rows, function)
