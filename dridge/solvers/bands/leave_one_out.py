"""Leave-one-out for many candidates, in one reading of the rows if the budget holds them all."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from dridge.arrays import Indices, Vector
from dridge.backends import Backend
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Runner, Step, Task
from dridge.engine.course import Course
from dridge.selection.choice import Curve
from dridge.solvers.bands.base import Curves
from dridge.solvers.primal.leave_one_out import LeaveOneOut, LeaveOneOutPlan
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import Statistics


class _ForEachCandidate(RowPass):
    """`count` copies of one pass, each with arguments of its own."""

    def __init__(self, data: Data, work: LeaveOneOut, count: int) -> None:
        super().__init__(data)
        self.work, self.count = work, count
        self.name, self.takes_sparse = work.name, work.takes_sparse

    def cost(self, backend: Backend) -> Cost:
        one, names = self.work.cost(backend), ("result", "task", "shared", "work")
        return replace(one, **{name: self.count * getattr(one, name) for name in names})

    def identity(self, *arguments: Any) -> object:
        return [(own[0].basis.scale, self.work.identity(*own)) for own in arguments]

    def start(self, task: Task, *arguments: tuple[Any, ...]) -> None:
        self.passes = [copy.copy(self.work) for _ in arguments]
        for each, own in zip(self.passes, arguments, strict=True):
            each.start(task, *own)

    def add(self, tile: Tile) -> None:
        for each in self.passes:
            each.add(tile)

    def result(self) -> tuple[Any, ...]:
        return tuple(each.result() for each in self.passes)

    @staticmethod
    def merge(a: Any, b: Any) -> Any:
        return tuple(map(LeaveOneOut.merge, a, b))


class _Remembered:
    """Candidates mostly set the same rows aside, so the TSQR of the others is not repeated."""

    def __init__(self, others: Any) -> None:
        self._run = lru_cache(1)(lambda rows: others.run(list(rows)))

    def run(self, rows: Indices) -> Statistics:
        return self._run(tuple(rows))


class SharedLeaveOneOut:
    def __init__(self, runner: Runner, data: Data, n_alphas: int) -> None:
        self.data, self.plan = data, LeaveOneOutPlan(runner, data, n_alphas, None)
        self.plan.others = _Remembered(self.plan.others)  # type: ignore[assignment]
        self.need = self.plan.need

    def _step(self, count: int, n_alphas: int) -> Step:
        work = LeaveOneOut(self.data, n_alphas, None)
        return self.plan.runner.plan(_ForEachCandidate(self.data, work, count))

    def curves(
        self, whole: Statistics, fits: Iterator[tuple[Decomposition, Vector]], count: int
    ) -> Curves:
        """`fits` yields `count` candidates' decompositions and grids."""
        while count > 1 and not self._step(count, self.plan.n_alphas).need.is_met:
            count = count * 2 // 3
        while some := list(islice(fits, count)):
            step = self._step(len(some), max(len(grid) for _, grid in some))
            courses = [self.plan.course(whole, fit, grid) for fit, grid in some]
            if step.need.is_met:
                found, n_dropped = step.run(*(next(course).arguments for course in courses))
                answers: list[Any] = [[(each, n_dropped)] for each in found]
            else:  # the automatic grids are longer than was planned for
                answers = [None] * len(some)
            for (_, grid), course, answer in zip(some, courses, answers, strict=True):
                yield grid, _resumed(course, answer)


def _resumed(course: Course[Curve], answer: Any) -> Curve:
    try:
        while True:
            answer = [course.send(answer).alone()]
    except StopIteration as end:
        return end.value
