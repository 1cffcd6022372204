"""xᵀA⁻¹x for the rows of X, from an elimination. It is worked out on the CPU."""

import numpy as np
from scipy.sparse import csr_array, issparse

from dridge.core.arrays import Array, Spans, Vector, to_host
from dridge.core.memory import MB, array_bytes
from dridge.elimination.system import Elimination
from dridge.elimination.variances import RowVariances
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, TileFunction


class EliminatedVariances(RowFunction):
    """The variance of each row's prediction at each alpha, as in `scans.influence.Variances`."""

    takes_sparse = True

    def __init__(self, elimination: Elimination, alpha: Vector, unseen: Spans, n_rows: int) -> None:
        distinct, self._which = np.unique(alpha, return_inverse=True)
        self._variances = [RowVariances(elimination, each, n_rows) for each in distinct]
        self._centring = elimination.centring
        self._priors = {}
        for span in unseen:
            unit = elimination.unit[slice(*span)]
            with np.errstate(divide="ignore"):
                self._priors[span] = 1 / (distinct * (np.nan if np.ptp(unit) else unit[0]))
        self.width = len(alpha)
        self.line_bytes = array_bytes(x=len(elimination.unit))
        self.task_bytes = array_bytes(solved=(24, len(elimination.unit))) + 16 * MB

    def start(self, task: Task) -> TileFunction:
        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            X = csr_array(X if issparse(X) else to_host(X))
            is_bad = ~np.isfinite(X.sum(axis=1))
            values = np.nan_to_num(X.data, posinf=0, neginf=0)
            centring = self._centring[np.zeros(len(is_bad), np.intp)]
            rows = csr_array((values, X.indices, X.indptr), centring.shape) + centring
            found = np.column_stack([variances(rows) for variances in self._variances])
            for (start, stop), prior in self._priors.items():
                found[X[:, start:stop].sum(axis=1) == 0] += prior
            found[is_bad] = np.nan
            return task.backend.xp.asarray(found[:, self._which])

        return apply
