"""A linear model's predictions: from whole rows, or summed over panels of a wide X."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Workspace
from dridge.core.arrays import Array, Matrix, Vector, spans
from dridge.core.by_target import Lazy
from dridge.core.memory import MB, array_bytes, count_within
from dridge.core.on_demand import da
from dridge.core.options import current_options
from dridge.design.columns import column_range
from dridge.design.data import Data
from dridge.design.indicators import codes_behind
from dridge.design.unknown import incomplete_rows
from dridge.engine import Executor, Task
from dridge.scans.rowwise import MapRows, RowFunction, TileFunction, executor_for, map_rows
from dridge.sources import Source, open_source
from dridge.sources.arrays.memory import ArraySource
from dridge.summaries.counted import CodedColumns
from dridge.summaries.sparse_gram import has_large_factor

#: Where X is too wide for whole rows of chunks, it is taken in panels of about this size.
_PANEL_BYTES = 32 * MB
#: The working memory for a batch of targets, in panels.
_PANELS = 16
_FEW_VALUES = 2**16


class Prediction(RowFunction):
    """X coefᵀ + intercept. Given a panel of up to `columns`, it gives that panel's share."""

    takes_sparse = True

    def __init__(self, coef: Matrix | Lazy, intercept: Vector, columns: int | None = None) -> None:
        self.coef = coef
        self.intercept = intercept
        self.width = len(coef)
        self.line_bytes = array_bytes(x=columns or coef.shape[1])
        self.task_bytes = self.line_bytes * self.width * (4 if isinstance(coef, Lazy) else 1)

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        window = task.windows["X"]
        first = window.corner[1]
        coef = xp.asarray(
            np.ascontiguousarray(self.coef[:, first : first + window.shape[1]].T, np.float64)
        )
        intercept = xp.asarray(self.intercept if first == 0 else np.zeros(self.width))

        def apply(X: Array, Y: Array | None, weights: Vector | None) -> Array:
            if X.dtype != np.float64:
                stored = X
                X = task.workspace.buffer("float64", X.shape, np.float64, xp)
                X[...] = stored
            # `dot` takes a single 0 for a scalar, and would lose a NaN that it multiplies.
            values = X @ coef if issparse(X) or coef.size == 1 else xp.dot(X, coef)
            values += intercept
            return values

        return apply


class _MadeAlready(RowFunction):
    """Predictions that have been made already, and stand in X's place."""

    def __init__(self, width: int) -> None:
        self.width = width

    def start(self, task: Task) -> TileFunction:
        return lambda X, Y, weights: X


class FromCodes(RowFunction):
    """The same from a table with codes, whose rows are narrow however many levels there are."""

    def __init__(self, columns: CodedColumns, coef: Matrix, intercept: Vector) -> None:
        self.columns = columns
        self.width = len(coef)
        self.intercept = intercept
        self.of_numbers = np.ascontiguousarray(coef[:, columns.number_places].T)
        # After the columns' rows come one of zeros for an unknown level, and one of NaN for a null.
        self.of_levels = np.zeros((columns.width + 2, len(coef)))
        self.of_levels[:-2] = coef.T
        self.of_levels[-1] = np.nan
        self.line_bytes = array_bytes(x=len(columns.numbers), codes=3, values=self.width)
        self.task_bytes = self.of_levels.nbytes

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        columns = self.columns
        of_numbers, of_levels, intercept = map(
            xp.asarray, (self.of_numbers, self.of_levels, self.intercept)
        )

        def apply(X: Array, Y: Array | None, weights: Vector | None) -> Array:
            values = X[:, columns.numbers] @ of_numbers + intercept
            slopes = columns.slope_values(X)
            for column, (first, _), x in zip(columns.codes, columns.spans, slopes, strict=True):
                codes = X[:, column]
                places = codes + first
                if not codes.min() >= 0:
                    places = xp.where(codes >= 0, places, xp.where(codes < 0, -2, -1))
                own = xp.take(of_levels, places.astype(np.intp), axis=0)
                values += own if x is None else own * x[:, None]
            return values

        return apply


def _on_whole_rows(data: Data, coef: Matrix, intercept: Vector) -> tuple[Data, RowFunction]:
    codes = codes_behind(data.X) if has_large_factor(data.features.spans) else None
    if codes is None or isinstance(coef, Lazy) or incomplete_rows([data.X]).count:
        return data, Prediction(coef, intercept)
    return data.with_sources(X=codes), FromCodes(CodedColumns.of(data.features), coef, intercept)


def predict(data: Data, coef: Matrix | Lazy, intercept: Vector) -> Array | da.Array:
    """Shape (rows, t), as `map_rows` gives it."""
    if isinstance(coef, Lazy):
        return in_batches(data, coef, lambda own: Prediction(coef.part(own), intercept[own]))
    values = _at_once(data.X, coef, intercept)
    if values is not None:
        return values
    data = data.with_row_count()
    in_panels = _in_panels(data, coef, intercept)
    return map_rows(*_on_whole_rows(data, coef, intercept)) if in_panels is None else in_panels


def in_batches(
    data: Data, coef: Lazy, of_batch: Callable[[slice], RowFunction]
) -> Array | da.Array:
    """Predictions whose coefficients are read, or formed, for a batch of targets at a time."""
    data = data.with_row_count()
    X = data.X
    t = coef.shape[coef.axis]
    p = coef.shape[1 - coef.axis]
    executor = Executor.start(data.sources.values(), here=not X.lazy)
    panel_bytes = min(executor.resources.budget // (64 * executor.resources.threads), _PANEL_BYTES)
    width = count_within(panel_bytes, coef=p, values=min(X.shape[0], 1024))
    batches = list(spans(t, width - width % coef.step if coef.step < width else width))
    if X.lazy:
        passes = [MapRows(data, of_batch(each)) for each in batches]
        step = executor.plan(passes[0])
        return np.hstack([step.of(each).lazy(each.function.width) for each in passes])
    n_bytes = 0 if X.on_gpu else array_bytes(executor.backend.dtype, values=(X.shape[0], t))
    executor.estimate(
        f"Predicting {X.shape[0]:,} rows of {t:,} targets", n_bytes + _PANELS * panel_bytes
    ).require("Or pass X as a Dask array, whose predictions are lazy.")
    out = (executor.backend.xp if X.on_gpu else np).empty((X.shape[0], t), executor.backend.dtype)
    for each in batches:
        out[:, each] = map_rows(data, of_batch(each))
    return out


def _at_once(X: Source, coef: Matrix, intercept: Vector) -> Matrix | None:
    """The predictions for a few finite rows in memory, which take less time than planning."""
    n, p = X.shape
    if type(X) is not ArraySource or X.on_gpu or n * (p + len(coef)) > _FEW_VALUES:
        return None
    options = current_options()
    if options.device != "cpu":
        return None
    with np.errstate(all="ignore"):
        rows = X.read(slice(0, n), slice(0, p), Workspace()).astype(np.float64, copy=False)
        values = (rows @ coef.T + intercept).astype(options.precision, copy=False)
    return values if np.isfinite(values).all() else None


def predictor(data: Data, coef: Matrix, intercept: Vector) -> tuple[Data, RowFunction]:
    """Inputs, and the function of their rows that gives the predictions, for a further pass."""
    # A row of weight 0 may hold NaN, and the weights are not seen until afterwards.
    X = dataclasses.replace(data.only("X"), drop_missing=data.may_leave_out_rows)
    in_panels = _in_panels(X, coef, intercept)
    if in_panels is None:
        return _on_whole_rows(data, coef, intercept)
    return data.with_sources(X=open_source(in_panels, "The prediction from X")), _MadeAlready(
        len(coef)
    )


def _in_panels(data: Data, coef: Matrix, intercept: Vector) -> da.Array | None:
    """Lazy predictions summed over panels of columns, or None if whole rows do as well."""
    X = data.X
    height, width = X.chunk_shape
    p = X.shape[1]
    if not (X.lazy and X.counted) or width >= p:
        return None
    executor = executor_for(data)
    by_rows = executor.plan(MapRows(data, Prediction(coef, intercept)))
    if by_rows.memory.fits and by_rows.plan.decodes == 1:
        return None
    panel_bytes = min(_PANEL_BYTES, executor.resources.budget // 16)
    columns = min(count_within(panel_bytes, X.dtype, chunk=(height, width)) * width, p)
    function = Prediction(coef, intercept, columns)
    step = executor.plan(MapRows(data.with_sources(X=column_range(X, slice(0, columns))), function))
    panels = [slice(a, b) for a, b in pairwise(X.cuts(1, 0, p, columns))]
    return step.of(MapRows(data, function)).lazy(len(coef), panels)
