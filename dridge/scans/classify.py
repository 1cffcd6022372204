"""From a linear model's scores to each row's class and probabilities, and to its accuracy."""

from __future__ import annotations

from functools import partial

import numpy as np

from dridge.core.arrays import Array, Labels, Matrix, Vector, is_on_gpu, to_host
from dridge.core.families import Binomial
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.classes import ClassTargets, coded, numbered
from dridge.design.data import Data
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.scans.predict import predictor
from dridge.scans.rowwise import RowFunction, TileFunction, executor_for, map_rows
from dridge.scans.score import Predicting
from dridge.sources.dask.graph_internals import meta_of


class _BestClass(RowFunction):
    """The position of each row's class, or 0 or 1 for each label where a row may have several."""

    def __init__(self, scores: RowFunction, multilabel: bool) -> None:
        self.scores = scores
        self.multilabel = multilabel
        self.width = scores.width if multilabel else 1
        self.takes_sparse = scores.takes_sparse
        self.line_bytes = array_bytes(scores=(3, scores.width)) + scores.line_bytes
        self.task_bytes = scores.task_bytes

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        score = self.scores.start(task)

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            scores = score(X, None, None)
            by_sign = self.width == self.scores.width
            chosen = scores > 0 if by_sign else scores.argmax(axis=1)[:, None]
            return xp.where(xp.isfinite(scores).all(axis=1)[:, None], chosen * 1.0, np.nan)

        return apply


class _Probabilities(RowFunction):
    """That of each class, or that of each label being present, from their logits."""

    def __init__(self, logits: RowFunction, multilabel: bool) -> None:
        self.logits = logits
        self.multilabel = multilabel
        self.width = max(logits.width, 2)
        self.takes_sparse = logits.takes_sparse
        self.line_bytes = array_bytes(logits=(5, self.width)) + logits.line_bytes
        self.task_bytes = logits.task_bytes

    def start(self, task: Task) -> TileFunction:
        predict = self.logits.start(task)

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            logits = predict(X, None, None)
            logits = np.where(np.isinf(logits), np.nan, logits)
            if self.multilabel:
                return Binomial().mean(logits)
            if logits.shape[1] == 1:
                return Binomial().mean(np.hstack([-logits, logits]))
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

        return apply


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
        table = np.asarray(table, like=positions)
    else:
        positions = to_host(positions)
    return table[np.where(np.isnan(positions), len(table) - 1, positions).astype(np.intp)]


class _ShareRight(Predicting[Vector, Vector]):
    """Sums the weight of the rows that are right, and that of all."""

    function: _BestClass

    def start(self, task: Task) -> None:
        self.xp = task.backend.xp
        self.apply = self.function.start(task)
        self.sums = np.zeros(2)

    def add(self, tile: Tile) -> None:
        xp = self.xp
        chosen = self.apply(tile.X, None, None)
        if not (xp.isfinite(chosen).all() and xp.isfinite(tile.Y).all()):
            self.sums += np.nan
            return
        if self.function.multilabel and not (abs(tile.Y) == 1).all():
            raise ValueError("y has several columns, so each must hold only 0 and 1.")
        hits = ((2 * chosen - 1 if self.function.multilabel else chosen) == tile.Y).all(axis=1)
        if tile.weights is None:
            self.sums += int(hits.sum()), len(tile)
        else:
            weights = xp.asarray(tile.weights)
            self.sums += float((weights * hits).sum()), float(weights.sum())

    def result(self) -> Vector:
        return self.sums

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
