"""The pass that predicts each split's test rows along the path, for scores that need the rows."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import add

from dridge.core.arrays import Matrix, Vector, to_host
from dridge.design.reading import Tile
from dridge.engine import Executor, Step, Task, largest_batch
from dridge.selection.fold_errors import TestSet
from dridge.selection.folds import Folds, tested_rows
from dridge.selection.scored import Scored
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals
from dridge.solvers.primal.path_errors import AlongPath, PathOnDevice
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition

Trainings = dict[int, Decomposition]  #: by the number of their split, in order
_Totals = tuple[ScoreTotals, ...]


class PredictFolds(AlongPath[_Totals]):
    """Gives a `ScoreTotals` for each split that it has a fit for."""

    name = "held-out predictions"

    def identity(self, folds: Folds, trainings: Trainings, alphas: Vector) -> object:
        listed = [each.segment_of_unit for each in folds.listed]
        scales = {number: fit.basis.scale for number, fit in trainings.items()}
        return listed, folds.unit_of_group, folds.edges, scales, alphas

    def start(self, task: Task, folds: Folds, trainings: Trainings, alphas: Vector) -> None:
        self.folds = folds
        self.paths = {number: PathOnDevice(fit, alphas, task) for number, fit in trainings.items()}
        self.totals = dict.fromkeys(trainings, ScoreTotals())

    def add(self, tile: Tile) -> None:
        numbers = tile.rows
        weights = tile.weights_or_ones
        splits = self.folds.splits_of(
            numbers, None if tile.groups is None else to_host(tile.groups)
        )
        for number, split in enumerate(islice(splits, max(self.paths) + 1)):
            if number not in self.paths or not split[1].any():
                continue
            path = self.paths[number]
            rows = tested_rows(split)
            Y = tile.Y[rows]
            u, _ = path.coordinates.load(tile.X[rows])
            accumulator = ScoreAccumulator(self.kind, numbers[rows], Y, weights[rows], path.xp)
            for _, errors in path.errors(u, Y):
                accumulator.add(errors)
            self.totals[number] += accumulator.result()

    def result(self) -> _Totals:
        return tuple(self.totals.values())

    @staticmethod
    def merge(a: _Totals, b: _Totals) -> _Totals:
        return tuple(map(add, a, b))


def plan_fold_scores(executor: Executor, problem: Problem) -> Step[PredictFolds]:
    """One more pass, or one for as many splits as fit the budget."""
    work = partial(PredictFolds, problem, problem.config.search.grid_length)
    return largest_batch(lambda count: executor.plan(work(count)), problem.n_splits)


@dataclass
class FoldScores:
    """Makes test sets that are scored on their rows, all those that wait in one pass."""

    planned: Step[PredictFolds]  #: for any part
    problem: Problem
    _waiting: Trainings = field(default_factory=dict)
    _totals: dict[int, ScoreTotals] = field(default_factory=dict)

    def hold_out(self, number: int, fit: Decomposition) -> TestSet:
        """`fit` is to the training rows of the split of this `number`."""
        self._waiting[number] = fit.on_host()
        return Scored(1, partial(self.losses, number), partial(fit.accuracy.worst, fit.spectrum))

    def losses(self, number: int, alphas: Vector) -> Matrix:
        problem = self.problem
        if number in self._waiting:
            step = self.planned.of(PredictFolds(problem, len(alphas)))
            found = step.run(problem.folds, self._waiting, alphas)
            self._totals.update(zip(self._waiting, found, strict=True))
            self._waiting = {}
        scoring = problem.config.search.scoring
        assert scoring is not None
        return scoring.of_totals(self._totals.pop(number), problem.data.targets.width)
