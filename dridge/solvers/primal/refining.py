"""When the primal multiplies in float32, and the pass in float64 that then corrects its sums."""

from contextlib import suppress
from operator import add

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
    ExactSums,
    corrected,
    expected_error,
    has_modest_means,
    path_directions,
)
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
        origin = np.hstack([rough.x_mean.value @ vectors, rough.y_mean.value, 0])
        return corrected(rough, directions, self.step.run(vectors, origin))


class MultiplyRows(RowPass[ExactSums, ExactSums]):
    """Finds the `ExactSums`, for up to `count` vectors V."""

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
        self.vectors = xp.asarray(np.ascontiguousarray(vectors))
        self.origin = xp.asarray(origin)
        k = len(origin)
        self.sums = ExactSums(xp.zeros((k, self.p)), xp.zeros((k, k)), xp.zeros(self.p))

    def add(self, tile: Tile) -> None:
        xp = self.task.backend.xp
        X = self.task.workspace.buffer_like("rows", tile.X, np.float64)
        X[...] = tile.X
        values = xp.hstack([X.dot(self.vectors), tile.Y, xp.ones((len(tile), 1))]) - self.origin
        if tile.weights is not None:
            roots = xp.sqrt(xp.asarray(tile.weights))[:, None]
            X *= roots
            values *= roots
        own = ExactSums(values.T.dot(X), values.T.dot(values), xp.einsum("ij,ij->j", X, X))
        self.sums = self.merge(self.sums, own)

    def result(self) -> ExactSums:
        return ExactSums(*map(to_host, self.sums))

    @staticmethod
    def merge(a: ExactSums, b: ExactSums) -> ExactSums:
        return ExactSums(*map(add, a, b))
