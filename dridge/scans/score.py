"""The pass that compares predictions with targets."""

from collections.abc import Callable, Iterator

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Vector, spans
from dridge.core.errors import warn
from dridge.core.memory import RECORD_BYTES, array_bytes
from dridge.design.columns import column_range
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Step, Task, first_that_fits
from dridge.engine.layouts import tile_lines
from dridge.engine.passes import Final, Partial
from dridge.scans.rowwise import RowFunction, executor_for
from dridge.summaries.agreement import agreement_of, scores
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range
from dridge.summaries.stacked import StatisticsStack

#: Up to this many targets any layout will do. More must leave room for tiles about this tall.
_FEW = 64
_TALL = 64

#: For some of a model's targets: inputs, and the function of their rows that predicts those.
Predictor = Callable[[Data, slice], tuple[Data, RowFunction]]


class Predicting(RowPass[Partial, Final]):
    """A pass that applies a `function` to the rows that count."""

    name = "score"

    def __init__(self, data: Data, function: RowFunction) -> None:
        super().__init__(data)
        self.function = function
        self.t = data.targets.width
        self.takes_sparse = function.takes_sparse
        self.long_tiles = function.width <= 64
        self.rule.keeps_gaps = data.per_target

    def cost(self, backend: Backend) -> Cost:
        function = self.function
        p = self.sources["X"].shape[1]
        t = self.t
        line = function.line_bytes + array_bytes(values=(7, t))
        if self.rule.keeps_gaps:
            line += array_bytes(weights=(2, t)) + array_bytes(bool, is_present=t)
        sums = array_bytes(sums=(12, t))
        return Cost(
            line,
            tile_lines(backend, function.tile_width(p) + t),
            result=sums + RECORD_BYTES,
            task=function.task_bytes + 4 * sums,
            work=function.line_bytes + array_bytes(values=(2, t)),
        )

    def start(self, task: Task) -> None:
        self.apply = self.function.start(task)


class Score(Predicting[StatisticsStack, StatisticsStack]):
    def __init__(self, data: Data, function: RowFunction, metric: str) -> None:
        super().__init__(data, function)
        self.metric = metric

    def start(self, task: Task) -> None:
        super().start(task)
        self.total = StatisticsStack.of_nothing(self.t, 1, 1)

    def add(self, tile: Tile) -> None:
        xp = self.task.backend.xp
        y = tile.Y.astype(np.float64, copy=False)
        predicted = self.apply(tile.X, None, None).astype(np.float64, copy=False)
        if "offset" in tile.others:
            predicted = predicted + tile.offset_beside(predicted)[:, None]
        weights = xp.ones(len(tile)) if tile.weights is None else xp.asarray(tile.weights)
        self.total += agreement_of(y, predicted, weights, self.metric, gaps=self.rule.keeps_gaps)

    def is_finite(self, result: StatisticsStack) -> bool:
        return bool(result.are_finite.all())


def score_targets(data: Data, predictor: Predictor, metric: str, terms: int) -> Vector:
    """The metric of each target, whose prediction has so many `terms`.

    Targets that do not fit the budget together are taken in batches, each of which reads X.
    """
    executor = executor_for(data).with_precision("float64")
    t = data.targets.width

    def work(targets: slice) -> Score:
        spreads = data.drop_missing and not data.per_target
        y = column_range(data.sources["y"], targets, spread_nan=spreads)
        return Score(*predictor(data.with_sources(y=y), targets), metric)

    holding = executor.holding(array_bytes(scores=(2, t)))
    step = first_that_fits(_steps(holding, data, work, array_bytes(coef=terms)))
    values = np.empty(t)
    for targets in spans(t, step.work.t):
        own = step.of(work(targets)) if targets.start else step
        found = own.run()
        schema = own.work.sources["y"].schema
        y_mean = Mean(found.weight.max(), found.origin[:, 1], found.offset[:, 1])
        check_range("y", schema, found.yy[:, 0], y_mean)
        if not found.are_finite.all():
            raise ValueError("The squares of the predictions overflow. Scale X down, and refit.")
        if metric == "r2" and (found.n_samples == 1).any():
            warn("R² is not defined for fewer than two samples.", UserWarning)
        values[targets] = scores(found, metric)
    return values


def _steps(
    executor: Executor, data: Data, work: Callable[[slice], Score], target_bytes: int
) -> Iterator[Step[Score]]:
    """Ever fewer targets, in whole chunks of y. Cramped layouts of many are passed over."""
    t = data.targets.width
    chunk = data.sources["y"].chunk_shape[1]
    budget = executor.spare
    width = min(t, max(budget // (4 * target_bytes), 1))
    while width:
        width -= width % chunk if chunk < width < t else 0
        step = executor.holding(width * target_bytes).plan(work(slice(0, width)))
        if width <= max(chunk, _FEW) or (step.memory.fits and _is_brisk(step)):
            yield step
        width //= 2


def _is_brisk(step: Step) -> bool:
    """Whether its tiles are tall enough for BLAS, and each chunk of y is decoded once."""
    plan = step.plan
    y = step.work.sources["y"]
    rows = min(_TALL, step.work.cost(step.executor.backend).tile, y.shape[0])
    is_whole = plan.blocks[1] >= min(y.chunk_shape[0], y.shape[0])
    return 2 * plan.tile >= rows and is_whole


def mean_score(values: Vector) -> float:
    """The mean over the targets that have a score."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan
