"""The rows as one Newton step of a generalised linear model sees them.

The pass that reads them for the next step also judges the last one, in its tasks' `counts`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, Vector, module_of, to_device, to_host
from dridge.core.families import Family
from dridge.core.memory import array_bytes
from dridge.design.data import Reweighting
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.scans.predict import FromCodes, Prediction
from dridge.selection.split_rows import SplitRows
from dridge.summaries.counted import CodedColumns

#: A Newton step that moves no η further than this is sure to lower the objective.
_SHORT = 0.3
#: After a step that moves no η further than this, the next leaves an error of its fourth power.
_NEGLIGIBLE = 3e-3
#: Only a fit that takes more steps is examined for separation.
_USUAL_STEPS = 8


@dataclass(frozen=True)
class Judgements:
    """What a pass finds of the last step, with a value for each model."""

    n_rows: Vector  #: of the training set
    deviance: Vector
    n_far: Vector  #: the rows that the step has moved by more than `_SHORT`
    n_moved: Vector  #: and by more than `_NEGLIGIBLE`
    #: The rows that its unpenalised part has moved far, the way in which they gain for ever.
    n_escaping: Vector
    other_moves: Vector  #: the sum of how far that part has moved the rows that do not gain so
    n_unestimable: Vector  #: the test rows of unpenalised levels that the training set lacks
    test_weight: Vector
    test_deviances: Matrix  # (alphas, models)

    @classmethod
    def of(cls, counts: Mapping[str, float], n_models: int, n_alphas: int) -> "Judgements":
        """From the `counts` of the pass, which leave out what is 0."""

        def of_models(name: str) -> Vector:
            return np.array([counts.get(f"{name} of {model}", 0.0) for model in range(n_models)])

        *names, _ = (field.name for field in fields(cls))
        tests = np.array([of_models(f"test {place}") for place in range(n_alphas)])
        return cls(**{name: of_models(name) for name in names}, test_deviances=tests)


@dataclass(frozen=True)
class Working(Reweighting):
    """One model: a target on a training set. y has a copy of that target for each of its alphas."""

    number: int  #: among the models that share the pass
    family: Family
    #: Rows of coefficients, each with its intercept. They are where the last step led at each
    #: alpha; under folds, 1 for each unpenalised level that the training set lacks; where the step
    #: started; and the step's unpenalised part.
    points: Matrix
    place: int  #: of the alpha at which the rows are linearised
    training_set: SplitRows | None  #: None is all the rows
    n_steps: int  #: those so far
    expected: bool  #: as in `Family.working`

    @property
    def line_bytes(self) -> int:  # type: ignore[override]
        return array_bytes(at_each_point=(8, len(self.points)), vectors=8)

    def start(self, task: Task, coded: CodedColumns | None) -> Callable[[Tile], Tile]:
        origin = len(self.points) - 2
        wanted = [self.place, origin]
        if self.n_steps > _USUAL_STEPS:
            wanted.append(origin + 1)
        at_ends = self._predictor(task, coded, np.array(wanted))
        split = self.training_set
        if split is None:
            return lambda tile: self._reweighted(task, tile, at_ends(tile))
        along_path = self._predictor(task, coded, np.arange(origin))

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
        """`linear` has each row's η after the last step and before it, and any unpenalised move."""
        y = tile.Y[:, 0].astype(np.float64)
        offset = tile.offset_beside(y)
        weights = 1.0 if tile.weights is None else to_device(tile.weights, y)
        eta = linear[:, 0] + offset
        moves = abs(linear[:, 0] - linear[:, 1])
        self._count(task, "deviance", (weights * self.family.deviance(y, eta)).sum())
        self._count(task, "n_rows", len(y))
        self._count(task, "n_far", (moves > _SHORT).sum())
        self._count(task, "n_moved", (moves > _NEGLIGIBLE).sum())
        if self.n_steps > _USUAL_STEPS:
            gains = self.family.gains_for_ever(y, linear[:, 2])
            moves = abs(linear[:, 2])
            self._count(task, "n_escaping", (gains & (moves > _SHORT)).sum())
            self._count(task, "other_moves", moves[~gains].sum())

        if self.n_steps == 0:
            eta = self.family.start(y, eta)
        curvatures, residuals = self.family.working(y, eta, expected=self.expected)
        response = module_of(y).empty(tile.Y.shape)
        response[...] = (eta - offset + residuals)[:, None]
        return replace(tile, Y=response, weights=weights * curvatures)

    def _test(self, task: Task, tile: Tile, linear: Array) -> None:
        """`linear` has each row's η at each alpha, and last what it has of a lacking level."""
        self._count(task, "n_unestimable", (linear[:, -1] != 0).sum())
        y = tile.Y[:, :1].astype(np.float64)
        deviances = self.family.deviance(y, linear[:, :-1] + tile.offset_beside(y)[:, None])
        weights = tile.weights_or_ones
        self._count(task, "test_weight", weights.sum())
        for place, deviance in enumerate(to_host(to_device(weights, y) @ deviances)):
            self._count(task, f"test {place}", deviance)

    def _count(self, task: Task, name: str, value: Array) -> None:
        task.counts.update({f"{name} of {self.number}": float(value)})
