"""The pass that finds the leave-one-out error at every alpha."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector, dense, spans, to_host
from dridge.design.reading import Tile
from dridge.engine import Executor, Task
from dridge.scans.fused import Reading, fuse, read_fused
from dridge.scans.gather import Rows
from dridge.scans.summarize import SummaryPlan
from dridge.selection.choice import Curve
from dridge.selection.leave_one_out import Press, by_refitting, of_outliers
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals
from dridge.solvers.primal.path_errors import AlongPath, PathOnDevice
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import Statistics, statistics_bytes

#: Rows that no formula serves are refitted without: this many, or more while rows × p³ is small.
_REFITS = 8
_REFIT_WORK = 10**8
#: The copies of the statistics that such rows take.
_OUTLIER_COPIES = 8

#: Some rows' numbers, X, Y and weights.
_SetAside = tuple[Indices, Matrix, Matrix, Vector]
#: The sums over most rows, and runs of the others.
_Result = tuple[Press, tuple[_SetAside, ...]]


class LeaveOneOut(AlongPath[_Result]):
    """It sets aside the rows whose leverage is within `_least_gap` of 1."""

    name = "leave-one-out"

    def identity(self, fit: Decomposition, alphas: Vector) -> object:
        return fit.basis.scale, alphas

    def start(self, task: Task, fit: Decomposition, alphas: Vector) -> None:
        self.path = PathOnDevice(fit, alphas, task)
        self.least_gap = _least_gap(fit, alphas)
        self.smallest = int(alphas.argmin())
        self.errors = task.backend.xp.zeros((len(alphas), len(fit.spectrum.residual)))
        self.scores = ScoreTotals()
        self.set_aside: tuple[_SetAside, ...] = ()

    def add(self, tile: Tile) -> None:
        path = self.path
        xp = path.xp
        u, unpenalised = path.coordinates.load(tile.X)
        squares = path.workspace.buffer(("centred", 0), u.shape, np.float64, xp)
        gaps = xp.dot(xp.multiply(u, u, out=squares), path.factors)
        gaps += unpenalised[:, None]
        weights = 1
        if tile.weights is not None:
            weights = xp.asarray(tile.weights)[:, None]
            gaps *= weights
        xp.subtract(1, gaps, out=gaps)

        is_close = gaps[:, self.smallest] < self.least_gap
        if is_close.any():
            rows = np.flatnonzero(to_host(is_close))
            X, Y = (dense(each[rows]).astype(np.float64) for each in (tile.X, tile.Y))
            self.set_aside += ((tile.rows[rows], X, Y, tile.weights_or_ones[rows]),)
            gaps[rows] = np.inf
        accumulator = None
        if self.kind and not is_close.all():
            others = np.flatnonzero(~to_host(is_close))
            accumulator = ScoreAccumulator(
                self.kind, tile.rows[others], tile.Y[others], tile.weights_or_ones[others], xp
            )
            divisors = gaps[others][:, :, None]

        gaps *= gaps
        scale = xp.divide(weights, gaps, out=gaps)
        for some, errors in path.errors(u, tile.Y):
            if accumulator:
                accumulator.add(errors[others] / divisors[:, some])
            errors *= errors
            self.errors[some] += xp.einsum("ia,iat->at", scale[:, some], errors)
        if accumulator:
            self.scores += accumulator.result()

    def result(self) -> _Result:
        return Press(to_host(self.errors), self.scores), self.set_aside

    @staticmethod
    def merge(a: _Result, b: _Result) -> _Result:
        return a[0] + b[0], a[1] + b[1]


class LeaveOneOutPlan:
    """The pass, and a TSQR of the other rows in case some have a leverage near 1."""

    def __init__(self, executor: Executor, problem: Problem) -> None:
        data = problem.data
        one = statistics_bytes(data.features.width, data.targets.width)
        self.executor = executor.holding(3 * one)  # the statistics and their decomposition
        self.step = self.executor.plan(LeaveOneOut(problem, problem.config.search.grid_length))
        exact = self.executor.with_precision("float64")
        self.others = SummaryPlan(exact, data, "tsqr", _OUTLIER_COPIES * one, allow_empty=True)
        self.memory = self.step.memory & self.others.memory

    def batch_size(self, n_candidates: int) -> int:
        """For how many candidates one pass has room."""
        reading = Reading(self.step, (), lambda found: found)
        return fuse([reading] * n_candidates, self.executor.held)[0]


def leave_one_out_curves(
    rows: Sequence["LeftOutRows"],
    fits: Sequence[Sequence[Decomposition]],
    grids: list[Vector],
    held: int,
) -> list[list[Curve]]:
    """For each set of `rows`, the curve of each of its `fits`, from as few passes as fit."""
    readings: list[Reading[Curve]] = []
    for own, own_fits in zip(rows, fits, strict=True):
        readings += map(own.reading, own_fits, grids)
    curves = read_fused(readings, held)
    return [curves[run] for run in spans(len(curves), len(grids))]


@dataclass
class LeftOutRows:
    """The rows of some targets, to be read again and left out one by one."""

    plan: LeaveOneOutPlan
    problem: Problem
    statistics: Statistics
    #: The rows that were set aside last, and the TSQR of the others. Candidates mostly share them.
    _last: tuple[Indices, Statistics] | None = None

    def reading(self, fit: Decomposition, alphas: Vector) -> Reading[Curve]:
        """More passes follow it if the alphas are too many more than were planned for."""
        fit = fit.on_host()  # each task is sent what it needs of it
        step = self.plan.executor.plan(LeaveOneOut(self.problem, len(alphas)))
        if not step.memory.fits:
            step = self.plan.step.of(LeaveOneOut(self.problem, self.plan.step.work.n_alphas))
        first, *others = (alphas[run] for run in spans(len(alphas), step.work.n_alphas))

        def finish(found: _Result) -> Curve:
            curve = self._curve(fit, first, found)
            for some in others:
                more = self._curve(fit, some, step.run(fit, some))
                curve = curve.with_points(len(curve.errors), more)
            return curve

        return Reading(step, (fit, first), finish, self.problem.subset)

    def _curve(self, fit: Decomposition, alphas: Vector, found: _Result) -> Curve:
        press, set_aside = found
        if set_aside:
            kept, X, Y, weights = map(np.concatenate, zip(*set_aside, strict=True))
            self.plan.executor.run_log.explain(
                f"{len(kept):,} rows have a leverage above {1 - _least_gap(fit, alphas):g}, so a "
                "TSQR of the others gives their leave-one-out errors."
            )
            press = self._with_outliers(press, fit, alphas, Rows(kept, X, Y, weights, None, 0))
        return press.curve(
            fit,
            alphas,
            self.problem.config.search.scoring,
            self.statistics.y_mean.weight,
            self.statistics.scatter.y_squares,
        )

    def _with_outliers(self, press: Press, fit: Decomposition, alphas: Vector, rows: Rows) -> Press:
        if self._last is None or not np.array_equal(self._last[0], rows.kept):
            self._last = rows.kept, self.plan.others.reading(self.problem.data, rows.kept).alone()
        _, others = self._last
        scoring = self.problem.config.search.scoring
        total = press + Press.of(of_outliers(fit, others, rows, alphas), rows, scoring)
        count, p = rows.X.shape
        is_affordable = count <= max(_REFITS, _REFIT_WORK // p**3)
        if total.relative_rounding(fit).max() > fit.accuracy.tolerance and is_affordable:
            return press + Press.of(by_refitting(fit, others, rows, alphas), rows, scoring)
        return total


def _least_gap(fit: Decomposition, alphas: Vector) -> float:
    """Dividing by 1 − h magnifies the error of h. Below this 1 − h, that would show."""
    accuracy = fit.accuracy
    ratios = accuracy.reach**2 / (fit.spectrum.singular_values**2 + alphas.min())
    blur = accuracy.noise * ratios.max(initial=1) ** (1 if accuracy.squared else 0.5)
    return np.clip(10 * blur / accuracy.tolerance, 1e-5, 1e-2)
