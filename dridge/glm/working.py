"""The rows as one Newton step of a generalised linear model sees them.

The pass that reads them for the next step also judges the last one, in its tasks' `counts`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, Vector, module_of, to_device, to_host
from dridge.core.families import Family
from dridge.core.memory import array_bytes
from dridge.design.data import Reweighting
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.scans.predict import FromCodes, Prediction
from dridge.selection.training_set import TrainingSet
from dridge.summaries.counted import CodedColumns

#: A Newton step that moves no η further than this is sure to lower the objective.
_SHORT = 0.3
#: After a step that moves no η further than this, the next leaves an error of its fourth power.
_NEGLIGIBLE = 3e-3


class Judgement(NamedTuple):
    """What a pass finds of one model's last step."""

    deviance: float  #: of the training rows
    n_far: float  #: the rows that the step has moved by more than `_SHORT`
    n_moved: float  #: and by more than `_NEGLIGIBLE`
    test_weight: float
    test_deviances: Vector  #: at each alpha


@dataclass(frozen=True)
class Working(Reweighting):
    """One model: a target on a training set. y has a copy of that target for each of its alphas."""

    number: int  #: among the models that share the pass
    family: Family
    #: Coefficients, each followed by its intercept: at each alpha, and last before the last step.
    points: Matrix
    place: int  #: of the alpha at which the rows are linearised
    training_set: TrainingSet | None  #: None is all the rows
    is_first: bool  #: whether no step has been taken
    expected: bool  #: as in `Family.working`

    @property
    def line_bytes(self) -> int:  # type: ignore[override]
        return array_bytes(at_each_point=(8, len(self.points)), vectors=8)

    def start(self, task: Task, coded: CodedColumns | None) -> Callable[[Tile], Tile]:
        at_ends = self._predictor(task, coded, np.array([self.place, len(self.points) - 1]))
        if self.training_set is None:
            return lambda tile: self._reweighted(task, tile, at_ends(tile))
        along_path = self._predictor(task, coded, np.arange(len(self.points) - 1))
        split = self.training_set

        def reweighted(tile: Tile) -> Tile:
            test = split.tested(tile)
            if len(test):
                self._test(task, test, along_path(test))
            train = split.trained(tile)
            return self._reweighted(task, train, at_ends(train)) if len(train) else train

        return reweighted

    def _predictor(
        self, task: Task, coded: CodedColumns | None, places: Indices
    ) -> Callable[[Tile], Array]:
        """What gives a tile's η at these of the points, without its offset."""
        if "linear" in task.windows:
            columns = self.number * len(self.points) + places
            return lambda tile: to_device(tile.others["linear"][:, columns], tile.Y)
        coef = self.points[places, :-1]
        intercept = self.points[places, -1]
        function = FromCodes(coded, coef, intercept) if coded else Prediction(coef, intercept)
        predict = function.start(task)
        return lambda tile: predict(tile.X, None, None)

    def _reweighted(self, task: Task, tile: Tile, linear: Array) -> Tile:
        """`linear` has each row's η after the last step, and before it."""
        y = tile.Y[:, 0].astype(np.float64)
        offset = tile.offset_beside(y)
        weights = 1.0 if tile.weights is None else to_device(tile.weights, y)
        eta = linear[:, 0] + offset
        moves = abs(linear[:, 0] - linear[:, 1])
        self._count(task, "deviance", (weights * self.family.deviance(y, eta)).sum())
        self._count(task, "far", (moves > _SHORT).sum())
        self._count(task, "moved", (moves > _NEGLIGIBLE).sum())

        if self.is_first:
            eta = self.family.start(y, eta)
        curvatures, residuals = self.family.working(y, eta, expected=self.expected)
        response = module_of(y).empty(tile.Y.shape)
        response[...] = (eta - offset + residuals)[:, None]
        return replace(tile, Y=response, weights=weights * curvatures)

    def _test(self, task: Task, tile: Tile, linear: Array) -> None:
        y = tile.Y[:, :1].astype(np.float64)
        deviances = self.family.deviance(y, linear + tile.offset_beside(y)[:, None])
        weights = tile.weights_or_ones
        self._count(task, "test weight", weights.sum())
        for place, deviance in enumerate(to_host(to_device(weights, y) @ deviances)):
            self._count(task, f"test {place}", deviance)

    def _count(self, task: Task, name: str, value: Array) -> None:
        task.counts.update({self._key(name): float(value)})

    def _key(self, name: str) -> str:
        return f"{name} of model {self.number}"

    def judgement(self, counts: Mapping[str, float]) -> Judgement:
        """From the `counts` of a pass, which leave out what is 0."""
        names = ["deviance", "far", "moved", "test weight"]
        names += [f"test {place}" for place in range(len(self.points) - 1)]
        deviance, far, moved, weight, *tests = (counts.get(self._key(name), 0.0) for name in names)
        return Judgement(deviance, far, moved, weight, np.array(tests))
