"""The pass along the columns of y, in which each tile of targets is worked on by itself."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from dask.base import tokenize

from dridge.arrays import Array, Indices, Matrix, Vector, beside, is_on_gpu, to_host
from dridge.backends import Backend
from dridge.design.rows import RowRule
from dridge.engine import Cost, Pass, Step, Task
from dridge.engine.shared_paths import workers_can_write
from dridge.scans.gather import Rows
from dridge.solvers.problem import Problem
from dridge.solvers.targets.base import Asked, Found
from dridge.solvers.targets.collecting import spilled
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range

#: So many targets multiply at BLAS's full speed.
_WIDTH = 512


class Factored(Protocol):
    """What X decides. It is made on the host, from where it can be sent anywhere."""

    def beside(self, other: object) -> "Factored":
        """A copy whose large matrices are on the side where `other` is."""

    def prepare(self, alphas: Vector) -> None:
        """Do once what each tile would repeat."""

    def found(self, asked: Asked, Y: Matrix) -> Found:
        """From the float64 values of some targets in the rows that count."""


class _Question:
    """What is asked of each tile. The first on a GPU brings the factors there for the rest."""

    def __init__(self, factored: Factored, asked: Asked, scratch: str | None) -> None:
        self.factored, self.asked, self.is_moved = factored, asked, False
        self.scratch = scratch

    def __call__(self, Y: Matrix) -> Found:
        if is_on_gpu(Y) and not self.is_moved:
            self.factored, self.is_moved = _prepared(self.factored.beside(Y), self.asked), True
        projections, curve = self.factored.found(self.asked, Y)
        if curve is not None:
            errors, rounding, folds = curve
            curve = spilled(errors, self.scratch), rounding, spilled(folds, self.scratch)
        return spilled(projections, self.scratch), curve


def _prepared(factored: Factored, asked: Asked) -> Factored:
    if asked.alphas is not None:
        factored.prepare(asked.alphas)
    return factored


def sweep_targets(
    step: Step, rows: Rows, factored: Factored, asked: Asked, take: Callable[[Found], None]
) -> None:
    """Run a planned `SweepTargets`."""
    if step.runner.backend.device == "cpu":
        _prepared(factored, asked)
    assert isinstance(step.work, SweepTargets)
    client, scratch = step.runner.resources.client, step.work.scratch
    if client is not None and scratch is not None and not workers_can_write(client, scratch):
        scratch = None  # the results then come here, and `take` writes them
    step.stream(take, rows.kept, rows.weights, _Question(factored, asked, scratch))


class SweepTargets(Pass):
    """It is streamed: each result is a tuple of what was found of successive tiles.

    For each target the work takes `line` bytes and gives `output`. It holds `shared` bytes.
    """

    name, axis = "targets", 1

    def __init__(self, problem: Problem, line: int, output: int, shared: int) -> None:
        data, n = problem.data, problem.data.X.shape[0]
        super().__init__({"y": data.sources["y"]})
        self.rule, self.schema = RowRule(data.only("y")), data.targets.for_tasks()
        self.scratch, self._splits = problem.request.scratch, tokenize(problem.folds)
        self.rule.drop_missing = False  # the rows that count are known, and have no gaps
        self._cost = Cost(
            line + 24 * n, _WIDTH, shared=shared, output=output, work=16 * line, streamed=True
        )

    def cost(self, backend: Backend) -> Cost:
        return self._cost

    def identity(self, *arguments: Any) -> object:
        return arguments[2].asked, self._splits

    def start(self, task: Task, kept: Indices, weights: Vector, question: _Question) -> None:
        self.window, self.kept, self.weights = task.windows["y"], kept, weights
        self.question, self.upload = question, task.backend.uploader(task.workspace)
        self.results: list[Found] = []

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, block = tile[0], tile[1]["y"]
        (Y,) = self.upload(block)
        Y = (Y if len(self.kept) == len(Y) else Y[self.kept]).astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            origin, total = Y[int(np.argmax(self.weights))], float(self.weights.sum())
            weights = beside(self.weights, Y)
            mean = Mean(total, origin, weights @ (shifted := Y - origin) / total).on_host()
            squares = to_host(weights @ np.square(shifted, out=shifted))
        del shifted
        if not np.isfinite(squares).all():
            counted = np.isin(np.arange(len(block)), self.kept)
            self.rule.check("y", self.window, to_host(block), (0, offset), counted)
        check_range("y", self.schema, squares, mean, first=self.window.corner[1] + offset)
        self.results.append(self.question(Y))

    def result(self) -> tuple[Any, ...]:
        return tuple(self.results)
