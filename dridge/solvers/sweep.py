"""The pass along the columns of y, in which each tile of targets is worked on by itself."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from dask.base import tokenize

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Matrix, Vector, is_on_gpu, to_device, to_host
from dridge.core.collecting import spilled
from dridge.core.memory import array_bytes
from dridge.design.rows import RowRule
from dridge.engine import Cost, Executor, Pass, Step, Task
from dridge.engine.shared_paths import workers_can_write
from dridge.scans.gather import Rows
from dridge.solvers.factorization import Targets
from dridge.solvers.problem import Problem
from dridge.solvers.tiles import TargetTiles, TileResult, TileWork, curve_bytes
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


def _moved(thing: Any, other: object) -> Any:
    """`thing` on the side where `other` is.

    An object is copied, and only the attributes that its class lists in `on_device` are moved.
    """
    if isinstance(thing, np.ndarray) or is_on_gpu(thing):
        return to_device(thing, other)
    if isinstance(thing, list):
        return [_moved(each, other) for each in thing]
    if isinstance(thing, dict):
        return {key: _moved(each, other) for key, each in thing.items()}
    moved = copy.copy(thing)
    for name in getattr(thing, "on_device", ()):
        vars(moved)[name] = _moved(getattr(thing, name), other)
    return moved


@dataclass(eq=False)
class _WorkOnColumns:
    """The work on each tile. The first tile on a GPU brings X's matrices there for the rest."""

    reducer: TargetReducer
    work: TileWork
    scratch: str | None
    is_moved = False

    def __call__(self, Y: Matrix) -> TileResult:
        if is_on_gpu(Y) and not self.is_moved:
            work = _moved(self.work, Y)
            work.prepare()
            self.work = work
            self.reducer = _moved(self.reducer, Y)
            self.is_moved = True
        return spilled(self.work(self.reducer.targets(Y)), self.scratch)


@dataclass
class SweptTiles(TargetTiles):
    """Tiles that tasks read for themselves, and take to what is in memory of X."""

    step: "Step[SweepTargets]"
    rows: Rows
    reducer: TargetReducer
    first_target: Targets

    def first(self) -> Targets:
        return self.first_target

    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        step = self.step
        executor = step.executor
        if executor.backend.device == "cpu":
            work.prepare()
        client = executor.resources.client
        scratch = self.problem.config.scratch
        if client is not None and scratch is not None and not workers_can_write(client, scratch):
            scratch = None  # the results then come here, and `take` writes them
        if self.problem.subset is not None:  # it may have been planned for another part
            step = executor.plan(SweepTargets(self.problem, step.work.own_cost))
        on_columns = _WorkOnColumns(self.reducer, work, scratch)
        step.stream(take, self.rows.kept, self.rows.weights, on_columns)


def plan_target_sweep(
    executor: Executor, problem: Problem, n_candidates: int, line: int, output: int, shared: int
) -> "Step[SweepTargets]":
    """Beside its curves, the work takes `line` bytes for each target and gives `output`.

    It holds `shared` bytes, which on threads are the very ones that this process has.
    """
    curves = curve_bytes(problem, n_candidates) if problem.config.search.reads_rows else 0
    line += 4 * curves
    cost = Cost(
        line + array_bytes(column=(3, problem.data.X.shape[0])),
        _WIDTH,
        shared=shared,
        output=output + curves + array_bytes(figures=(12.5, n_candidates)),
        work=_WORK_PER_BYTE * line,
        streamed=True,
    )
    held = 0 if executor.resources.client is None else shared
    return executor.holding(held).plan(SweepTargets(problem, cost))


class SweepTargets(Pass[tuple[TileResult, ...], tuple[TileResult, ...]]):
    """It is streamed: each result is a tuple of what was found of successive tiles."""

    name = "targets"
    axis = 1
    total: tuple[TileResult, ...] = ()

    def __init__(self, problem: Problem, cost: Cost) -> None:
        data = problem.data
        super().__init__({"y": data.sources["y"]})
        self.rule = RowRule(data.only("y"))
        self.rule.drop_missing = False  # the rows that count are known, and have no gaps
        self.schema = data.targets.for_tasks()
        self.own_cost = cost
        self._splits = tokenize(problem.folds)

    def cost(self, backend: Backend) -> Cost:
        return self.own_cost

    def identity(self, kept: Indices, weights: Vector, on_columns: _WorkOnColumns) -> object:
        work = on_columns.work
        return work.projects, work.grids, work.keeps_targets, self._splits

    def start(self, task: Task, kept: Indices, weights: Vector, work: _WorkOnColumns) -> None:
        self.window = task.windows["y"]
        self.kept = kept
        self.weights = weights
        self.work = work
        self.upload = task.backend.uploader(task.workspace)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        (Y,) = self.upload(blocks["y"])
        if len(self.kept) < len(Y):
            Y = Y[self.kept]
        Y = Y.astype(np.float64, copy=False)
        self._check(Y, offset, blocks["y"])
        self.total += (self.work(Y),)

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
