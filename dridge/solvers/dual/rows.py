"""How a dual fit finds the rows that count, and brings their y and weights into this process."""

import numpy as np

from dridge.arrays import Vector
from dridge.design.reading import refuse_no_rows
from dridge.engine import Runner, Step
from dridge.engine.course import Course, reading
from dridge.scans.gather import LoadRows, Rows, plan_gathering
from dridge.solvers.dual.passes import FindMissingRows
from dridge.solvers.problem import Problem
from dridge.sources import open_source


class RowsPlan:
    def __init__(self, runner: Runner, problem: Problem) -> None:
        self.runner, self.problem, data = runner, problem, problem.data
        may_drop = data.drop_missing and data.X.may_hold_nan
        self.finding = runner.plan(FindMissingRows(data)) if may_drop else None
        self.need = self._loading(np.broadcast_to(0.0, data.X.shape[0])).need
        if self.finding is not None:
            self.need = self.finding.need & self.need

    def _loading(self, marks: Vector) -> Step:
        """The reading of y and the weights, with NaN `marks` for the rows that X drops."""
        data = self.problem.data.only("y", "sample_weight", "groups")
        if self.finding is not None:
            data = data.with_sources(X=open_source(marks, "X"))
        work = LoadRows(data, groups=self.problem.by_group, allow_empty=True)
        return plan_gathering(self.runner, work)

    def course(self) -> Course[Rows]:
        marks = np.zeros(0)
        if self.finding is not None:
            marks = np.where((yield from reading(self.finding)), np.nan, 0)
        rows: Rows = self._loading(marks).run()
        if not len(rows.kept):
            data = self.problem.data.only("X", "y", "sample_weight")
            refuse_no_rows(self.runner, data, rows.n_dropped)
        return rows
