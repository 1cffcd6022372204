"""The pass that finds the leave-one-out error at every alpha."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Matrix, Vector, dense, spans, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Step, Task
from dridge.engine.layouts import tile_lines
from dridge.scans.coordinates import Coordinates
from dridge.scans.fused import Reading, TargetSubset, fuse, read_fused
from dridge.scans.summarize import SummaryPlan
from dridge.selection.choice import Curve
from dridge.selection.leave_one_out import as_curve, press_by_refitting, press_of_outliers
from dridge.selection.removed_rows import refuse_collapse
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals, Scoring
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import Statistics, statistics_bytes

#: Residuals are formed for about this many pairs of alpha and target at a time.
PAIRS = 256
#: Rows that no formula serves are refitted without: this many, or more while rows × p³ is small.
_REFITS = 8
_REFIT_WORK = 10**8
#: The copies of the statistics that such rows take.
_OUTLIER_COPIES = 8

#: Some rows' X, Y, weights and numbers.
_SetAside = tuple[Matrix, Matrix, Vector, Indices]
#: Σ w e² for each alpha and target, the rows left out of it, and a scoring's totals of the rest.
_Result = tuple[Matrix, tuple[_SetAside, ...], ScoreTotals]


def path_errors(u: Array, y: Array, factors: Array, projections: Array, task: Task) -> Array:
    """y less its fit at each of some alphas. Shape (rows, a, t), valid until the next call."""
    xp = task.backend.xp
    rank, count = factors.shape
    t = y.shape[1]
    shrunk = factors[:, :, None] * projections[:, None, :]
    errors = task.workspace.buffer("errors", (len(u), count * t), np.float64, xp)
    errors = xp.dot(u, shrunk.reshape(rank, count * t), out=errors).reshape(len(u), count, t)
    return xp.subtract(y[:, None, :], errors, out=errors)


class LeaveOneOut(RowPass[_Result, _Result]):
    name = "leave-one-out"
    takes_sparse = True

    def __init__(self, data: Data, n_alphas: int, scoring: Scoring | None) -> None:
        super().__init__(data)
        self.kind = None if scoring is None else scoring.tallies
        t = data.targets.width
        self.fixed, self.row_bytes = (
            0 if scoring is None else scoring.tally_bytes(n, n_alphas, t) for n in (0, 1)
        )
        self.p = data.features.width
        self.t = data.targets.width
        self.n_alphas = n_alphas

    def cost(self, backend: Backend) -> Cost:
        p = self.p
        t = self.t
        n_alphas = self.n_alphas
        pairs = min(max(PAIRS, t), n_alphas * t)
        kept = self.row_bytes - self.fixed
        copies = 1 if self.kind is None else 8
        line = array_bytes(x=(2, p), y=t, leverages=(2, n_alphas), errors=(copies, pairs))
        task = array_bytes(
            basis=(2, p, p), targets=(2, p, t), shrunk=(p, PAIRS), filters=(2, p, n_alphas)
        )
        sums = array_bytes(errors=(n_alphas, t))
        return Cost(
            line + 2 * kept,
            tile_lines(backend, p + t),
            result=sums + self.fixed,
            task=task + 3 * self.fixed,
            shared=2 * statistics_bytes(p, t) + kept * self.sources["X"].shape[0],
            work=sums,
        )

    def identity(self, fit: Decomposition, alphas: Vector, least_gap: float) -> object:
        return fit.basis.scale, alphas

    def start(self, task: Task, fit: Decomposition, alphas: Vector, least_gap: float) -> None:
        xp = task.backend.xp
        spectrum = fit.spectrum
        self.xp = xp
        self.workspace = task.workspace
        self.least_gap = least_gap
        self.coordinates = Coordinates(fit, task.backend, task.workspace)
        self.factors = xp.asarray(np.ascontiguousarray(spectrum.filter_factors(alphas).T))
        self.projections = xp.asarray(spectrum.projections)
        self.smallest = int(np.argmin(alphas))
        self.total = xp.zeros((len(alphas), self.t))
        self.set_aside: list[_SetAside] = []
        self.task = task
        self.tally = ScoreTotals()

    def add(self, tile: Tile) -> None:
        xp = self.xp
        factors = self.factors
        t = self.t
        u, unpenalised = self.coordinates.load(tile.X)
        y = self.coordinates.unexplained(tile.Y)
        squares = self.workspace.buffer(("centred", 0), u.shape, np.float64, xp)
        gaps = xp.dot(xp.multiply(u, u, out=squares), factors)
        gaps += unpenalised[:, None]
        if tile.weights is not None:
            weights = xp.asarray(tile.weights)[:, None]
            gaps *= weights
        xp.subtract(1, gaps, out=gaps)
        is_close = gaps[:, self.smallest] < self.least_gap
        if is_close.any():
            rows = np.flatnonzero(to_host(is_close))
            X, Y = (dense(each[rows]).astype(np.float64) for each in (tile.X, tile.Y))
            self.set_aside.append((X, Y, tile.weights_or_ones[rows], tile.rows[rows]))
            gaps[rows] = np.inf
        accumulator = None
        others = np.flatnonzero(~to_host(is_close)) if self.kind else ()
        if self.kind is not None and len(others):
            given = tile.rows[others], tile.Y[others], tile.weights_or_ones[others]
            accumulator = ScoreAccumulator(self.kind, *given, xp)
            divisors = gaps[others][:, :, None]
        gaps *= gaps
        scale = xp.divide(1 if tile.weights is None else weights, gaps, out=gaps)
        for some in spans(len(self.total), max(PAIRS // t, 1)):
            errors = path_errors(u, y, factors[:, some], self.projections, self.task)
            if accumulator is not None:
                accumulator.add(errors[others] / divisors[:, some])
            errors *= errors
            self.total[some] += xp.einsum("ia,iat->at", scale[:, some], errors)
        if accumulator is not None:
            self.tally += accumulator.result()

    def result(self) -> _Result:
        return to_host(self.total), tuple(self.set_aside), self.tally

    @staticmethod
    def merge(a: _Result, b: _Result) -> _Result:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]


class LeaveOneOutPlan:
    """The pass, and a TSQR of the other rows in case some have a leverage near 1."""

    def __init__(
        self, executor: Executor, data: Data, n_alphas: int, scoring: Scoring | None
    ) -> None:
        one = statistics_bytes(data.features.width, data.targets.width)
        self.executor = executor.holding(3 * one)  # the statistics and their decomposition
        self.n_alphas = n_alphas
        self.scoring = scoring
        self.step = self.executor.plan(LeaveOneOut(data, n_alphas, scoring))
        exact = self.executor.with_precision("float64")
        self.others = SummaryPlan(exact, data, "tsqr", _OUTLIER_COPIES * one, allow_empty=True)
        self.memory = self.step.memory & self.others.memory

    def batch_size(self, data: Data, n_candidates: int) -> int:
        """For how many candidates one pass has room."""
        work = LeaveOneOut(data, self.n_alphas, self.scoring)
        reading = Reading(self.step.of(work), (), lambda found: found)
        return fuse([reading] * n_candidates, self.executor.held)[0]


def leave_one_out_curves(
    rows: Sequence["LeftOutRows"],
    fits: Sequence[Sequence[Decomposition]],
    grids: list[Vector],
    held: int,
) -> list[list[Curve]]:
    """For each set of `rows`, the curve of each of its `fits`, from as few passes as fit."""
    runs = [
        [own.readings(fit, grid) for fit, grid in zip(own_fits, grids, strict=True)]
        for own, own_fits in zip(rows, fits, strict=True)
    ]
    found = iter(read_fused([each for own in runs for run in own for each in run], held))
    return [[_end_to_end([next(found) for _ in run]) for run in own] for own in runs]


def _end_to_end(curves: list[Curve]) -> Curve:
    if len(curves) == 1:
        return curves[0]
    errors, rounding, stored = zip(*curves, strict=True)
    results = None if stored[0] is None else np.concatenate(stored, axis=1)
    return Curve(np.concatenate(errors), np.concatenate(rounding), results)


class LeftOutRows:
    """The rows of some targets, to be read again and left out one by one."""

    def __init__(
        self, plan: LeaveOneOutPlan, data: Data, statistics: Statistics, subset: TargetSubset | None
    ) -> None:
        self.plan = plan
        self.scoring = plan.scoring
        self.data = data
        self.statistics = statistics
        self.subset = subset
        self._last_others: tuple[Indices, Statistics] | None = None

    def readings(self, fit: Decomposition, alphas: Vector) -> list[Reading[Curve]]:
        """One for all the alphas, unless they are too many more than were planned for."""
        plan = self.plan
        fit = fit.on_host()  # each task is sent what it needs of it
        if len(alphas) != plan.n_alphas:  # the automatic grid was planned for at a guess
            step = plan.executor.plan(LeaveOneOut(self.data, len(alphas), self.scoring))
            if step.memory.fits:
                return [self._reading(step, fit, alphas)]
        step = plan.step.of(LeaveOneOut(self.data, plan.n_alphas, self.scoring))
        return [self._reading(step, fit, alphas[run]) for run in spans(len(alphas), plan.n_alphas)]

    def _reading(self, step: Step, fit: Decomposition, alphas: Vector) -> Reading[Curve]:
        # Dividing by 1 − h magnifies the error of h. Rows where that would show are set aside.
        accuracy = fit.accuracy
        ratios = accuracy.reach**2 * fit.spectrum.inverses(alphas.min(keepdims=True))
        blur = accuracy.noise * ratios.max(initial=1) ** (1 if accuracy.squared else 0.5)
        least_gap = float(np.clip(10 * blur / accuracy.tolerance, 1e-5, 1e-2))
        finish = partial(self._curve, fit, alphas, least_gap)
        return Reading(step, (fit, alphas, least_gap), finish, self.subset)

    def _curve(self, fit: Decomposition, alphas: Vector, least_gap: float, found: _Result) -> Curve:
        """The mean of w e² over the leave-one-out residuals, or minus their score."""
        total, set_aside, tally = found
        n = fit.spectrum.n_samples
        scoring = self.scoring
        statistics = self.statistics
        curve = Curve(total / n, np.zeros(len(alphas)))
        if set_aside:
            curve, more = self._with_outliers(fit, alphas, total, set_aside, least_gap)
            tally += more
        refuse_collapse(fit.spectrum, alphas, curve.errors)
        if scoring is None:
            return curve
        if scoring.tallies is None:
            sums = curve.errors * n, statistics.y_mean.weight, statistics.scatter.y_squares
            return Curve(scoring.of_sums(*sums), curve.rounding)
        losses = scoring.of_tally(tally, statistics.n_targets)
        return Curve(losses, curve.rounding, scoring.results(tally))

    def _others(self, rows: Indices) -> Statistics:
        """The TSQR of all but these rows. Candidates mostly set the same ones aside."""
        if self._last_others is None or not np.array_equal(self._last_others[0], rows):
            self._last_others = rows, self.plan.others.reading(self.data, rows).alone()
        return self._last_others[1]

    def _with_outliers(
        self,
        fit: Decomposition,
        alphas: Vector,
        total: Matrix,
        set_aside: Sequence[_SetAside],
        least_gap: float,
    ) -> tuple[Curve, ScoreTotals]:
        n = fit.spectrum.n_samples
        accuracy = fit.accuracy
        X, Y, weights, rows = (np.concatenate(each) for each in zip(*set_aside, strict=True))
        self.plan.executor.run_log.explain(
            f"{len(rows):,} rows have a leverage above {1 - least_gap:g}, so a TSQR of the "
            "others gives their leave-one-out errors."
        )
        given = (fit, self._others(rows), X, Y, weights)
        kind = None if self.scoring is None else self.scoring.tallies

        def attempt(press: Callable[..., tuple[Matrix, Matrix]]) -> tuple[Curve, ScoreTotals]:
            accumulator = None if kind is None else ScoreAccumulator(kind, rows, Y, weights)
            own, doubts = press(alphas, None if accumulator is None else accumulator.add_weighted)
            tally = ScoreTotals() if accumulator is None else accumulator.result()
            return as_curve(total + own, doubts, n, accuracy), tally

        curve, tally = attempt(partial(press_of_outliers, *given, rows))
        is_affordable = len(rows) <= max(_REFITS, _REFIT_WORK // X.shape[1] ** 3)
        if curve.rounding.max() > accuracy.tolerance and is_affordable:
            return attempt(partial(press_by_refitting, *given))
        return curve, tally
