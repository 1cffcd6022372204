"""The pass that predicts each split's test rows along the path, for scores that need the rows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from dridge.arrays import Vector, spans, to_host
from dridge.backends import Backend
from dridge.design.reading import RowPass, Tile, rows_of
from dridge.engine import Cost, Runner, Step, Task, first_that_fits
from dridge.engine.layouts import tile_lines
from dridge.scans.coordinates import Coordinates
from dridge.selection.choice import Curve
from dridge.selection.fold_errors import refuse_no_tests
from dridge.selection.folds import Folds
from dridge.selection.scoring import Tallier, Tally
from dridge.solvers.primal.leave_one_out import PAIRS, path_errors
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import statistics_bytes

Trainings = dict[int, Decomposition]  #: by the number of their split, in order


class PredictFolds(RowPass):
    """Gives a `Tally` for each of up to `count` splits."""

    name, takes_sparse = "held-out predictions", True

    def __init__(self, problem: Problem, count: int) -> None:
        super().__init__(problem.data, groups=problem.by_group)
        search, data = problem.request.search, problem.data
        assert search.scoring is not None
        assert problem.folds is not None
        self.count, self.kind = count, str(search.scoring.tallies)
        self.p, self.t, self.n_alphas = data.features.width, data.targets.width, search.grid_length
        self.fixed, one = (search.scoring.tally_bytes(n, self.n_alphas, self.t) for n in (0, 1))
        # Splits may overlap, and each keeps its own rows.
        self.row_bytes = (one - self.fixed) * (count if problem.folds.listed else 1)
        self.folds_bytes = problem.folds.nbytes

    def cost(self, backend: Backend) -> Cost:
        p, t, count, n = self.p, self.t, self.count, self.sources["X"].shape[0]
        return Cost(
            8 * (3 * p + 3 * t + 6 * max(PAIRS, t)) + 2 * self.row_bytes,
            tile_lines(backend, p + t),
            result=count * self.fixed,
            task=8 * p * (count * (2 * p + t + self.n_alphas) + max(PAIRS, t)) + 3 * self.fixed,
            shared=2 * count * statistics_bytes(p, t) + self.folds_bytes + n * self.row_bytes,
            work=8 * self.n_alphas * t,
        )

    def identity(self, *arguments: Any) -> object:
        folds, trainings, alphas = arguments
        listed = [each.cell_of_unit for each in folds.listed]
        return listed, folds.unit_of_group, folds.edges, list(trainings), alphas

    def start(self, task: Task, folds: Folds, trainings: Trainings, alphas: Vector) -> None:
        self.task, self.folds, xp = task, folds, task.backend.xp
        self.fits = {
            number: (
                Coordinates(fit, task.backend, task.workspace),
                xp.asarray(np.ascontiguousarray(fit.spectrum.filter_factors(alphas).T)),
                xp.asarray(fit.spectrum.projections),
            )
            for number, fit in trainings.items()
        }
        self.tallies = dict.fromkeys(trainings, Tally())

    def add(self, tile: Tile) -> None:
        task, numbers, weights = self.task, tile.rows, tile.weights_or_ones
        splits = self.folds.splits_of(
            numbers, None if tile.groups is None else to_host(tile.groups)
        )
        for number, (_, test) in enumerate(islice(splits, max(self.fits) + 1)):
            if number not in self.fits or not test.any():
                continue
            rows = np.repeat(np.arange(len(tile)), test)
            (coordinates, factors, projections), Y = self.fits[number], rows_of(tile.Y, rows)
            u, _ = coordinates.load(rows_of(tile.X, rows))
            y = coordinates.unexplained(Y)
            tallier = Tallier(self.kind, numbers[rows], Y, weights[rows], task.backend.xp)
            for some in spans(factors.shape[1], max(PAIRS // self.t, 1)):
                tallier.add(path_errors(u, y, factors[:, some], projections, task))
            self.tallies[number] += tallier.result()

    def result(self) -> tuple[Tally, ...]:
        return tuple(self.tallies.values())

    @staticmethod
    def merge(a: tuple[Tally, ...], b: tuple[Tally, ...]) -> tuple[Tally, ...]:
        return tuple(x + y for x, y in zip(a, b, strict=True))


class FoldScores:
    """A criterion that takes one more pass, or one for as many splits as fit the budget."""

    def __init__(self, runner: Runner, problem: Problem) -> None:
        self.problem, self.step = problem, first_that_fits(self._steps(runner, problem))
        self.need = self.step.need

    @staticmethod
    def _steps(runner: Runner, problem: Problem) -> Iterator[Step]:
        count = problem.n_splits
        while count:
            yield runner.plan(PredictFolds(problem, count))
            count //= 2

    def __call__(self, trainings: Iterable[tuple[int, Decomposition]], alphas: Vector) -> Curve:
        problem, work, waiting = self.problem, self.step.work, iter(trainings)
        scoring, t = problem.request.search.scoring, problem.data.targets.width
        assert scoring is not None
        assert isinstance(work, PredictFolds)
        losses = np.full((problem.n_splits, len(alphas), t), np.nan)
        rounding, tested = np.zeros(len(alphas)), list[int]()
        while some := dict(islice(waiting, work.count)):
            tallies, _ = self.step.run(problem.folds, some, alphas)
            for (number, fit), tally in zip(some.items(), tallies, strict=True):
                losses[number] = scoring.of_tally(tally, t)
                rounding = np.maximum(rounding, fit.accuracy.worst(fit.spectrum, alphas))
            tested += some
            del some, tallies, fit, tally
        if not tested:
            refuse_no_tests()
        return Curve(losses[tested].mean(axis=0), rounding, losses)
