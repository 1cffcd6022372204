"""The pass that predicts each split's test rows along the path, for scores that need the rows."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector, spans, to_host
from dridge.core.memory import array_bytes
from dridge.design.reading import RowPass, Tile, rows_of
from dridge.engine import Cost, Executor, Step, Task, largest_batch
from dridge.engine.layouts import tile_lines
from dridge.scans.coordinates import Coordinates
from dridge.selection.fold_errors import TestSet
from dridge.selection.folds import Folds
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals
from dridge.solvers.primal.leave_one_out import PAIRS, path_errors
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.statistics import statistics_bytes

Trainings = dict[int, Decomposition]  #: by the number of their split, in order
_Totals = tuple[ScoreTotals, ...]


class PredictFolds(RowPass[_Totals, _Totals]):
    """Gives a `ScoreTotals` for each of up to `count` splits."""

    name = "held-out predictions"
    takes_sparse = True

    def __init__(self, problem: Problem, count: int) -> None:
        super().__init__(problem.data, groups=problem.by_group)
        search = problem.config.search
        data = problem.data
        assert search.scoring is not None
        assert problem.folds is not None
        self.count = count
        self.kind = str(search.scoring.tallies)
        self.p = data.features.width
        self.t = data.targets.width
        self.n_alphas = search.grid_length
        self.fixed, one = (search.scoring.tally_bytes(n, self.n_alphas, self.t) for n in (0, 1))
        # Splits may overlap, and each keeps its own rows.
        self.row_bytes = (one - self.fixed) * (count if problem.folds.listed else 1)
        self.folds_bytes = problem.folds.nbytes

    def cost(self, backend: Backend) -> Cost:
        p = self.p
        t = self.t
        count = self.count
        n = self.sources["X"].shape[0]
        pairs = max(PAIRS, t)
        of_split = array_bytes(basis=(2, p, p), targets=(p, t), filters=(p, self.n_alphas))
        return Cost(
            array_bytes(x=(3, p), y=(3, t), errors=(6, pairs)) + 2 * self.row_bytes,
            tile_lines(backend, p + t),
            result=count * self.fixed,
            task=count * of_split + array_bytes(shrunk=(p, pairs)) + 3 * self.fixed,
            shared=2 * count * statistics_bytes(p, t) + self.folds_bytes + n * self.row_bytes,
            work=array_bytes(errors=(self.n_alphas, t)),
        )

    def identity(self, folds: Folds, trainings: Trainings, alphas: Vector) -> object:
        listed = [each.segment_of_unit for each in folds.listed]
        scales = {number: fit.basis.scale for number, fit in trainings.items()}
        return listed, folds.unit_of_group, folds.edges, scales, alphas

    def start(self, task: Task, folds: Folds, trainings: Trainings, alphas: Vector) -> None:
        self.task = task
        self.folds = folds
        xp = task.backend.xp
        self.fits = {
            number: (
                Coordinates(fit, task.backend, task.workspace),
                xp.asarray(np.ascontiguousarray(fit.spectrum.filter_factors(alphas).T)),
                xp.asarray(fit.spectrum.projections),
            )
            for number, fit in trainings.items()
        }
        self.tallies = dict.fromkeys(trainings, ScoreTotals())

    def add(self, tile: Tile) -> None:
        task = self.task
        numbers = tile.rows
        weights = tile.weights_or_ones
        splits = self.folds.splits_of(
            numbers, None if tile.groups is None else to_host(tile.groups)
        )
        for number, (_, test) in enumerate(islice(splits, max(self.fits) + 1)):
            if number not in self.fits or not test.any():
                continue
            rows = np.repeat(np.arange(len(tile)), test)
            coordinates, factors, projections = self.fits[number]
            Y = rows_of(tile.Y, rows)
            u, _ = coordinates.load(rows_of(tile.X, rows))
            y = coordinates.unexplained(Y)
            accumulator = ScoreAccumulator(
                self.kind, numbers[rows], Y, weights[rows], task.backend.xp
            )
            for some in spans(factors.shape[1], max(PAIRS // self.t, 1)):
                accumulator.add(path_errors(u, y, factors[:, some], projections, task))
            self.tallies[number] += accumulator.result()

    def result(self) -> _Totals:
        return tuple(self.tallies.values())

    @staticmethod
    def merge(a: _Totals, b: _Totals) -> _Totals:
        return tuple(x + y for x, y in zip(a, b, strict=True))


def plan_fold_scores(executor: Executor, problem: Problem) -> Step[PredictFolds]:
    """One more pass, or one for as many splits as fit the budget."""
    return largest_batch(
        lambda count: executor.plan(PredictFolds(problem, count)), problem.n_splits
    )


class FoldScores:
    """Makes test sets that are scored on their rows, all those that wait in one pass."""

    def __init__(self, planned: Step[PredictFolds], problem: Problem) -> None:
        self.count = planned.work.count  #: no more test sets than this may wait
        self._step = planned.of(PredictFolds(problem, self.count))
        self._problem = problem
        self._waiting: Trainings = {}
        self._losses: dict[int, Matrix] = {}

    def hold_out(self, number: int, fit: Decomposition) -> TestSet:
        """`fit` is to the training rows of the split of this `number`."""
        self._waiting[number] = fit.on_host()
        return _ScoredByPass(self, number, fit.spectrum, fit.accuracy)

    def losses(self, number: int, alphas: Vector) -> Matrix:
        if number in self._waiting:
            problem = self._problem
            scoring = problem.config.search.scoring
            assert scoring is not None
            tallies = self._step.run(problem.folds, self._waiting, alphas)
            for each, tally in zip(self._waiting, tallies, strict=True):
                self._losses[each] = scoring.of_tally(tally, problem.data.targets.width)
            self._waiting = {}
        return self._losses.pop(number)


@dataclass(frozen=True)
class _ScoredByPass:
    """Like the test sets of `selection.scored`, it poses as a single row."""

    scores: FoldScores
    number: int
    spectrum: Spectrum
    accuracy: Accuracy

    n_samples = 1

    def squared_errors(self, alphas: Vector) -> Matrix:
        return self.scores.losses(self.number, alphas)

    def rounding(self, alphas: Vector) -> Vector:
        return self.accuracy.worst(self.spectrum, alphas)
