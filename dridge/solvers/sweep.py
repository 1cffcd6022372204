"""The pass along the columns of y, in which each tile of targets is worked on by itself."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from dask.base import tokenize

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Matrix, Vector, is_on_gpu, to_device, to_host
from dridge.core.collecting import spilled
from dridge.core.memory import array_bytes
from dridge.design.rows import RowRule
from dridge.engine import Cost, Pass, Step, Task
from dridge.engine.shared_paths import workers_can_write
from dridge.scans.gather import Rows
from dridge.solvers.factorization import Targets
from dridge.solvers.problem import Problem
from dridge.solvers.tiles import TileResult, TileWork, swept_curve_bytes
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range

#: So many targets multiply at BLAS's full speed.
_WIDTH = 512
#: So many bytes could be read in the time that each byte of a target's working memory takes.
_WORK_PER_BYTE = 16


class TargetReducer(Protocol):
    """Gives whole columns of y the form that a solver works on."""

    def targets(self, Y: Matrix) -> Targets:
        """From their float64 values in the rows that count."""

    def to_device(self, other: object) -> Self:
        """A copy that works on the side where `other` is."""


class _WorkOnColumns:
    """The work on each tile. The first tile on a GPU brings X's matrices there for the rest."""

    def __init__(self, reducer: TargetReducer, work: TileWork, scratch: str | None) -> None:
        self.reducer = reducer
        self.work = work
        self.scratch = scratch
        self.is_moved = False

    def __call__(self, Y: Matrix) -> TileResult:
        if is_on_gpu(Y) and not self.is_moved:
            moved = self.work.to_device(Y)
            moved.prepare()
            self.work = moved
            self.reducer = self.reducer.to_device(Y)
            self.is_moved = True
        return spilled(self.work(self.reducer.targets(Y)), self.scratch)


def sweep_columns(
    step: "Step[SweepTargets]",
    problem: Problem,
    rows: Rows,
    reducer: TargetReducer,
    work: TileWork,
    take: Callable[[TileResult], None],
) -> None:
    """Run a planned `SweepTargets` on the targets of this `problem`."""
    if step.executor.backend.device == "cpu":
        work.prepare()
    client = step.executor.resources.client
    scratch = problem.config.scratch
    if client is not None and scratch is not None and not workers_can_write(client, scratch):
        scratch = None  # the results then come here, and `take` writes them
    if step.work.sources["y"] is not problem.data.sources["y"]:  # it was planned for another part
        step = step.executor.plan(SweepTargets(problem, step.work.sizes))
    step.stream(take, rows.kept, rows.weights, _WorkOnColumns(reducer, work, scratch))


class SweepSizes(NamedTuple):
    """The bytes that a sweep's work takes and gives for each target, and those that it holds."""

    line: int
    output: int
    shared: int

    @classmethod
    def of(cls, problem: Problem, n_candidates: int, line: int, output: int, shared: int) -> Self:
        """These sizes, with those of the candidates' curves added."""
        curves = swept_curve_bytes(problem, n_candidates)
        figures = array_bytes(figures=(12.5, n_candidates))
        return cls(line + 4 * curves, output + curves + figures, shared)


class SweepTargets(Pass[tuple[TileResult, ...], tuple[TileResult, ...]]):
    """It is streamed: each result is a tuple of what was found of successive tiles."""

    name = "targets"
    axis = 1

    def __init__(self, problem: Problem, sizes: SweepSizes) -> None:
        data = problem.data
        super().__init__({"y": data.sources["y"]})
        self.rule = RowRule(data.only("y"))
        self.rule.drop_missing = False  # the rows that count are known, and have no gaps
        self.schema = data.targets.for_tasks()
        self.sizes = sizes
        self._splits = tokenize(problem.folds)

    def cost(self, backend: Backend) -> Cost:
        line, output, shared = self.sizes
        reading = array_bytes(column=(3, self.sources["y"].shape[0]))
        return Cost(
            line + reading,
            _WIDTH,
            shared=shared,
            output=output,
            work=_WORK_PER_BYTE * line,
            streamed=True,
        )

    def identity(self, kept: Indices, weights: Vector, on_columns: _WorkOnColumns) -> object:
        work = on_columns.work
        return work.projects, work.grids, work.keeps_targets, self._splits

    def start(self, task: Task, kept: Indices, weights: Vector, work: _WorkOnColumns) -> None:
        self.window = task.windows["y"]
        self.kept = kept
        self.weights = weights
        self.work = work
        self.upload = task.backend.uploader(task.workspace)
        self.results: list[TileResult] = []

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        (Y,) = self.upload(blocks["y"])
        if len(self.kept) < len(Y):
            Y = Y[self.kept]
        Y = Y.astype(np.float64, copy=False)
        self._check(Y, offset, blocks["y"])
        self.results.append(self.work(Y))

    def _check(self, Y: Matrix, offset: int, stored: Array) -> None:
        """Refuse values that are not finite, or whose squares are not."""
        origin = Y[int(np.argmax(self.weights))]
        total = float(self.weights.sum())
        weights = to_device(self.weights, Y)
        with np.errstate(all="ignore"):
            shifted = Y - origin
            mean = Mean(total, origin, weights @ shifted / total).on_host()
            squares = to_host(weights @ np.square(shifted, out=shifted))
        if not np.isfinite(squares).all():
            counted = np.isin(np.arange(len(stored)), self.kept)
            self.rule.check("y", self.window, to_host(stored), (0, offset), counted)
        check_range("y", self.schema, squares, mean, first=self.window.corner[1] + offset)

    def result(self) -> tuple[TileResult, ...]:
        return tuple(self.results)
