"""Values for each row from a model whose targets are in parts, in one pass for them all."""

import numpy as np

from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, TileFunction


class ByParts(RowFunction):
    """Each function gives one or more runs of values for its `columns` of the t targets.

    A target that is in no part gets NaN.
    """

    def __init__(self, functions: list[RowFunction], columns: list[Indices], t: int) -> None:
        self.functions = functions
        self.columns = columns
        self.t = t
        self.name = functions[0].name
        self.takes_sparse = all(each.takes_sparse for each in functions)
        self.width = t * (functions[0].width // len(columns[0]))
        self.line_bytes = max(each.line_bytes for each in functions)
        self.line_bytes += array_bytes(values=(2, self.width))
        self.task_bytes = sum(each.task_bytes for each in functions)

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        started = [each.start(task) for each in self.functions]
        places = [xp.asarray(own) for own in self.columns]

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            values = xp.full((X.shape[0], self.width // self.t, self.t), np.nan)
            for function, own in zip(started, places, strict=True):
                found = function(X, None if Y is None else Y[:, own], weights)
                values[:, :, own] = found.reshape(X.shape[0], -1, len(own))
            return values.reshape(X.shape[0], self.width)

        return apply
