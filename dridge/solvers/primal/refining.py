"""When the primal multiplies in float32, and the pass in float64 that then corrects its sums."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Task
from dridge.engine.threads import blas_limit
from dridge.scans.fused import Reading
from dridge.solvers.base import Review
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.problem import Problem
from dridge.sources.arrays.memory import ArraySource
from dridge.spectral.accuracy import ErrorEstimate
from dridge.spectral.primal import decomposition_bytes
from dridge.spectral.refining import (
    LARGEST_ERROR,
    ExactProducts,
    corrected,
    expected_error,
    has_modest_means,
    path_directions,
)
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, statistics_bytes

#: With fewer columns for each target, the second pass takes as long as float32 saves.
_LEAST_COLUMNS = 300
#: With fewer rows for each column and thread, the algebra takes as long as float32 saves. It runs
#: on one thread, since BLAS's own would go on spinning while the next pass runs.
_LEAST_HEIGHT = 150
#: The sample that foretells the error has so many rows for each column.
_SAMPLE_HEIGHT = 4
#: The path of one target needs about 8 directions, or more if the columns' units differ widely.
_MOST_DIRECTIONS = 32


class _Sums(NamedTuple):
    """Weighted products of X and of the values U = [XV, Y, 1] less their origin."""

    x_by_values: Matrix
    values_by_values: Matrix
    x_squares: Vector


def refining_pays(executor: Executor, problem: Problem) -> bool:
    """Whether it is one alpha on narrow numbers in memory, and a sample is well conditioned."""
    config = problem.config
    X = problem.data.X
    if not isinstance(X, ArraySource) or X.dtype.itemsize > 4:
        return False
    backend = executor.backend
    is_at_hand = executor.resources.client is None and X.on_gpu == (backend.device == "cuda")
    is_default = config.solver == "auto" and backend.precision == "float64"
    is_other_model = config.labels or config.kernel or config.has_bands or config.search.positive
    if not (is_at_hand and is_default) or is_other_model or config.has_penalty_matrix:
        return False
    n, p = X.shape
    if config.search.one_alpha is None or p < _LEAST_COLUMNS * problem.data.targets.width:
        return False
    if n < _LEAST_HEIGHT * p * executor.resources.threads:
        return False
    step = max(n // (_SAMPLE_HEIGHT * p), 1)
    if array_bytes(samples=(2, n // step, p), products=(4, p, p)) > executor.spare:
        return False
    with np.errstate(all="ignore"), blas_limit(1):
        sample = to_host(X.array[::step]).astype(np.float64)
        return expected_error(sample, n) <= LARGEST_ERROR


def review_rounding(statistics: Statistics, coef: Matrix, review: Review) -> None:
    """Rows that are added later may move the coefficients away from what was corrected."""
    if statistics.rounded is not None:
        cause = "the rows of the first fit were multiplied in float32"
        review.check(ErrorEstimate(statistics.rounded.error_of(coef), cause))


class RefiningPlan:
    def __init__(self, executor: Executor, problem: Problem) -> None:
        p = problem.data.features.width
        t = problem.data.targets.width
        self.executor = executor
        work = MultiplyRows(problem.data, _MOST_DIRECTIONS * t)
        self.step = executor.holding(statistics_bytes(p, t)).plan(work, decomposition_bytes(p, t))
        self.memory = self.step.memory

    def refined(self, reading: Reading[PrimalPart]) -> PrimalPart | None:
        """The part that a `reading` in float32 gives, corrected. None if float32 will not do."""
        explain = self.executor.run_log.explain
        statistics = None
        with suppress(ValueError):  # if the cause is not float32's range, float64 will name it too
            part = reading.alone()
            with blas_limit(1):
                statistics = self._corrected(part.held_targets.whole, part)
        if statistics is None:
            explain("Products in float32 could not be refined, so they are made again in float64.")
            return None
        explain("The products are made in float32, and one more pass refines them.")
        part.held_targets = TargetStatistics(statistics)
        return part

    def _corrected(self, rough: Statistics, part: PrimalPart) -> Statistics | None:
        alpha = part.config.search.one_alpha
        assert alpha is not None
        norms = np.sqrt(rough.scatter.x_squares)
        if not has_modest_means(rough.x_mean.value, norms, rough.x_mean.weight):
            return None
        penalty = part.config.penalty(rough.n_features)
        directions = path_directions(rough, penalty, alpha, self.executor.backend)
        if directions.shape[1] > self.step.work.count:
            return None
        vectors = directions / norms[:, None]
        y_origin = rough.y_mean.value
        sums = self.step.run(vectors, np.concatenate([rough.x_mean.value @ vectors, y_origin]))
        return corrected(rough, directions, _about_means(sums, vectors.shape[1], y_origin))


class MultiplyRows(RowPass[_Sums, _Sums]):
    """Finds the `_Sums` in float64, for up to `count` vectors V."""

    name = "refinement"

    def __init__(self, data: Data, count: int) -> None:
        super().__init__(data)
        self.count = count
        self.p = data.features.width
        self.width = count + data.targets.width + 1

    def cost(self, backend: Backend) -> Cost:
        sums = array_bytes(sums=(self.p + self.width, self.width))
        line = array_bytes(x=self.p, values=(3, self.width))
        tile = max(count_within(backend.tile_bytes, row=self.p), 64)
        return Cost(line, tile, result=sums, task=sums, shared=sums)

    def start(self, task: Task, vectors: Matrix, origin: Vector) -> None:
        xp = task.backend.xp
        self.task = task
        self.vectors = xp.asarray(np.ascontiguousarray(vectors))
        self.origin = xp.asarray(np.append(origin, 0))
        self.values_by_x = xp.zeros((len(self.origin), self.p))
        self.values_by_values = xp.zeros((len(self.origin), len(self.origin)))
        self.x_squares = xp.zeros(self.p)

    def add(self, tile: Tile) -> None:
        xp = self.task.backend.xp
        X = self.task.workspace.buffer_like("rows", tile.X, np.float64)
        X[...] = tile.X
        values = xp.hstack([X.dot(self.vectors), tile.Y, xp.ones((len(tile), 1))]) - self.origin
        if tile.weights is not None:
            roots = xp.sqrt(xp.asarray(tile.weights))[:, None]
            X *= roots
            values *= roots
        self.values_by_x += values.T.dot(X)  # BLAS takes twice as long for the transpose
        self.values_by_values += values.T.dot(values)
        self.x_squares += xp.einsum("ij,ij->j", X, X)

    def result(self) -> _Sums:
        x_by_values = to_host(self.values_by_x).T
        return _Sums(x_by_values, to_host(self.values_by_values), to_host(self.x_squares))

    @staticmethod
    def merge(a: _Sums, b: _Sums) -> _Sums:
        return _Sums(*map(np.add, a, b))


def _about_means(sums: _Sums, n_vectors: int, y_origin: Vector) -> ExactProducts:
    x_by_values, values_by_values, x_squares = sums
    vectors = slice(n_vectors)
    targets = slice(n_vectors, -1)
    ones = -1
    weight = float(values_by_values[ones, ones])
    x_mean = x_by_values[:, ones] / weight
    offsets = values_by_values[ones] / weight
    products = x_by_values - weight * np.outer(x_mean, offsets)
    squares = np.diagonal(values_by_values) - weight * offsets**2
    return ExactProducts(
        x_mean=Mean(weight, x_mean, np.zeros(len(x_mean))),
        y_mean=Mean(weight, y_origin, offsets[targets]),
        along=products[:, vectors],
        squares=x_squares - weight * x_mean**2,
        xy=products[:, targets].copy(),
        yy=squares[targets],
    )
