"""From a linear model's scores to each row's class and probabilities, and to its accuracy."""

from __future__ import annotations

from functools import partial

import numpy as np

from dridge.core.arrays import Array, Labels, Matrix, Vector, is_on_gpu, to_device, to_host
from dridge.core.families import Binomial
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.classes import ClassTargets, coded, numbered
from dridge.design.data import Data
from dridge.design.reading import Tile
from dridge.scans.predict import predictor
from dridge.scans.rowwise import Composite, RowFunction, executor_for, map_rows
from dridge.scans.score import Predicting
from dridge.sources.dask.graph_internals import meta_of


class _BestClass(Composite):
    """The position of each row's class, or 0 or 1 for each label where a row may have several."""

    n_arrays = 3

    def __init__(self, scores: RowFunction, multilabel: bool) -> None:
        super().__init__(scores)
        self.multilabel = multilabel
        self.width = scores.width if multilabel else 1

    def derive(self, Y: None, weights: None, scores: Array) -> Array:
        chosen = scores > 0 if scores.shape[1] == self.width else scores.argmax(axis=1)[:, None]
        return np.where(np.isfinite(scores).all(axis=1)[:, None], chosen * 1.0, np.nan)


class _Probabilities(Composite):
    """That of each class, or that of each label being present, from their logits."""

    n_arrays = 5

    def __init__(self, logits: RowFunction, multilabel: bool) -> None:
        super().__init__(logits)
        self.multilabel = multilabel
        self.width = max(logits.width, 2)
        self.line_bytes += array_bytes(of_first_class=5)

    def derive(self, Y: None, weights: None, logits: Array) -> Array:
        logits = np.where(np.isinf(logits), np.nan, logits)
        if self.multilabel:
            return Binomial().mean(logits)
        if logits.shape[1] == 1:
            return Binomial().mean(np.hstack([-logits, logits]))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def probabilities(
    data: Data, coef: Matrix, intercept: Vector, multilabel: bool
) -> Array | da.Array:
    """Shape (rows, classes), lazily if X is lazy."""
    inputs, logits = predictor(data.with_row_count(), coef, intercept)
    return map_rows(inputs, _Probabilities(logits, multilabel))


def classify(
    data: Data, coef: Matrix, intercept: Vector, classes: Labels, multilabel: bool
) -> Array | da.Array:
    """The labels, shape (rows, 1) or (rows, labels), lazily if X is lazy."""
    inputs, scores = predictor(data.with_row_count(), coef, intercept)
    positions = map_rows(inputs, _BestClass(scores, multilabel))
    table: Labels = np.arange(2) if multilabel else classes
    if data.drop_missing:  # a last entry for the rows that have no prediction
        exact = table.dtype.kind in "biuf" and (abs(table.astype(np.float64)) < 2**53).all()
        blank = np.array(["NaT"], table.dtype) if table.dtype.kind in "Mm" else np.array([None])
        table = np.append(table, np.nan if exact else blank)
    if not data.X.lazy:
        return _look_up(table, positions)
    return positions.map_blocks(partial(_look_up, table), meta=_look_up(table, meta_of(positions)))


def _look_up(table: Labels, positions: Array) -> Array:
    if is_on_gpu(positions) and table.dtype.kind in "biuf":
        table = to_device(table, positions)
    else:
        positions = to_host(positions)
    return table[np.where(np.isnan(positions), len(table) - 1, positions).astype(np.intp)]


class _ShareRight(Predicting[Vector, Vector]):
    """Sums the weight of the rows that are right, and that of all."""

    function: _BestClass
    total = np.zeros(2)

    def add(self, tile: Tile) -> None:
        chosen = self.apply(tile.X, None, None)
        if not (np.isfinite(chosen).all() and np.isfinite(tile.Y).all()):
            self.total = self.total + np.nan
            return
        if self.function.multilabel:
            if not (abs(tile.Y) == 1).all():
                raise ValueError("y has several columns, so each must hold only 0 and 1.")
            chosen = 2 * chosen - 1
        hits = (chosen == tile.Y).all(axis=1)
        xp = self.task.backend.xp
        weights = xp.ones(len(tile)) if tile.weights is None else xp.asarray(tile.weights)
        self.total = self.total + np.array([float((weights * hits).sum()), float(weights.sum())])

    def is_finite(self, result: Vector) -> bool:
        return bool(np.isfinite(result).all())


def accuracy(
    data: Data, coef: Matrix, intercept: Vector, classes: Labels, multilabel: bool
) -> float:
    """The weighted share of rows whose labels are all right."""
    if multilabel:
        data = coded(data, ClassTargets(classes, multilabel))
    else:
        data = data.with_sources(y=numbered(data.sources["y"], classes))
    data, scores = predictor(data, coef, intercept)
    right, total = executor_for(data).plan(_ShareRight(data, _BestClass(scores, multilabel))).run()
    if np.isnan(total):
        raise ValueError("The scores of some rows of X overflow. Scale X down, and refit.")
    return float(right / total)
