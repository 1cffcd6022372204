"""Fits a classifier, and then the temperature that makes a softmax of its scores a probability.

The temperature is the likeliest one for the scores of rows that were held out. It is one number,
so a sample of the rows settles it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.errors import collected_warnings
from dridge.core.hashing import hashed
from dridge.core.memory import array_bytes, count_within
from dridge.design.classes import numbers_behind
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Task
from dridge.engine.layouts import tile_lines
from dridge.fit.fit import fit_with_fallback
from dridge.fit.preparing import prepare, require_with_fit
from dridge.fit.remarks import with_account, with_remarks
from dridge.fit.remote import solve_somewhere
from dridge.results.solution import Classes, Solution
from dridge.results.uncertainty import uncertainty_of
from dridge.scans.predict import Prediction
from dridge.scans.rowwise import RowFunction
from dridge.selection.folds import Folds
from dridge.selection.search import Search
from dridge.selection.split_rows import SplitRows, rows_of_splits
from dridge.solvers.problem import FitConfig, Problem

#: The sample has about so many scores, within these bounds on its rows.
_SCORES = 3_000_000
_USUAL_ROWS = 1000
_MOST_ROWS = 50_000
#: A small budget may take it down to so many.
_LEAST_ROWS = 200
#: The arrays of the sample's size that finding the temperature holds.
_COPIES = 8
#: Where neither `cv` nor the fit gives held-out scores, so many folds do.
_FOLDS = 5
#: The logarithms of the highest temperature and of the lowest.
_HOTTEST = 10.0
_COLDEST = -15.0

#: Of some rows: their scores, their targets of ±1, and their weights.
_Sample = tuple[Matrix, Matrix, Vector]


def fit_calibrated(data: Data, config: FitConfig) -> Solution:
    """The solution that `fit` gives, with the temperature of its classes."""
    with Executor.start(data.sources.values(), settings=(config.settings, "calibrate")) as executor:
        problem, coding = prepare(executor, data, config)
        assert coding is not None
        least = array_bytes(scores=(2 * _COPIES, _LEAST_ROWS, coding.schema.width))
        require_with_fit(executor, problem.data, config, executor.estimate("Calibrating", least))
        solution = solve_somewhere(executor, problem, fit_with_fallback)
        executor.run_log.tie_to(problem.folds)
        pieces = list(_sample(executor, problem, solution))
    scores, targets, weights = map(np.concatenate, zip(*pieces, strict=True))
    temperature = _temperature(scores, targets, weights, multilabel=coding.multilabel)
    solution = replace(solution, classes=Classes(coding.classes, coding.multilabel, temperature))
    return with_remarks(with_account(solution, data, executor, None), config)


def _sample(executor: Executor, problem: Problem, solution: Solution) -> Iterator[_Sample]:
    """Folds are refitted until they have given enough rows. Without them, each row is left out."""
    data = problem.data
    t = data.targets.width
    usual = int(np.clip(_SCORES // t, _USUAL_ROWS, _MOST_ROWS))
    affordable = count_within(executor.spare // 2, scores=(_COPIES, t))
    wanted = max(min(usual, affordable), _LEAST_ROWS)
    folds = problem.folds
    if folds is None and solution.keeps_basis:
        residuals = uncertainty_of(solution, "calibrate").loo_residuals(wanted)
        work = _ScoreSample(data, residuals, None, wanted / solution.n_samples)
        yield from executor.plan(work).run()
        return

    if folds is None:
        data = data.with_row_count()
        folds = Folds.of_rows(hashed(np.arange(data.X.shape[0]), seed=1) % _FOLDS, _FOLDS)
    config = replace(problem.config, search=Search(solution.alpha), splitting=None, scratch=None)
    share = folds.n_splits * wanted / solution.n_samples
    n_scored = 0
    for rows in rows_of_splits(folds):
        with collected_warnings():  # the fit to all the rows has given them
            refit = Problem(replace(data, reweighting=rows), config)
            own = solve_somewhere(executor, refit, fit_with_fallback)
        prediction = Prediction(np.asarray(own.coef), own.intercept)
        work = _ScoreSample(data, prediction, rows, share)
        for scores, targets, weights in executor.plan(work).run():
            n_scored += len(scores)
            yield scores, targets, weights
        if n_scored >= 0.9 * wanted:  # a sample may fall a little short by chance
            return


class _ScoreSample(RowPass[tuple[_Sample, ...], tuple[_Sample, ...]]):
    """Scores a `share` of the rows that a split tests, or else of all the rows.

    With a split its `function` gives the scores, and without one the residuals.
    """

    name = "calibration"
    total: tuple[_Sample, ...] = ()

    def __init__(
        self, data: Data, function: RowFunction, split: SplitRows | None, share: float
    ) -> None:
        numbers = numbers_behind(data.sources["y"])  # only the sample's targets are spelled out
        super().__init__(data if numbers is None else data.with_sources(y=numbers), groups=True)
        self.has_numbers = numbers is not None
        self.function = function
        self.split = split
        self.share = min(share, 1.0)
        self.takes_sparse = function.takes_sparse

    def cost(self, backend: Backend) -> Cost:
        function = self.function
        n, p = self.sources["X"].shape
        kept = int(self.share * array_bytes(scores_and_targets=(2, function.width + 1))) + 1
        line = function.line_bytes + array_bytes(x=p, values=(3, function.width))
        tile = tile_lines(backend, p)
        return Cost(
            line, tile, task=function.task_bytes, output=kept, finish=_COPIES // 2 * n * kept
        )

    def start(self, task: Task) -> None:
        self.xp = task.backend.xp
        self.apply = self.function.start(task)

    def add(self, tile: Tile) -> None:
        tile = tile.narrowed(np.flatnonzero(hashed(tile.rows) <= self.share * 2.0**64))
        if self.split is not None:
            tile = self.split.tested(tile)
        if not len(tile):
            return
        targets = tile.Y
        if self.has_numbers:
            targets = self.xp.where(targets == self.xp.arange(self.function.width), 1.0, -1.0)
        values = self.apply(tile.X, targets, tile.weights)
        scores = targets - values if self.split is None else values
        self.total += ((to_host(scores), to_host(targets).copy(), tile.weights_or_ones),)


def _temperature(scores: Matrix, targets: Matrix, weights: Vector, *, multilabel: bool) -> float:
    """The labels are smoothed a little, or a sample with no mistake would make it 0."""
    if multilabel or scores.shape[1] == 1:  # each score is of one class against another of 0
        weights = weights.repeat(scores.shape[1])
        scores = np.column_stack([np.zeros(scores.size), scores.ravel()])
        targets = np.column_stack([-targets.ravel(), targets.ravel()])
    is_known = np.isfinite(scores).all(axis=1)
    scores = scores[is_known]
    scores -= scores.max(axis=1, keepdims=True)
    weights = weights[is_known]
    smoothing = 2 / (max(len(weights), weights.sum()) + 2)
    observed = (1 - smoothing) * scores[targets[is_known] > 0] + smoothing * scores.mean(axis=1)

    @cache
    def slope(log_temperature: float) -> float:
        """The derivative of the log-likelihood by 1 / temperature. It rises with temperature."""
        odds = np.exp(scores * np.exp(-log_temperature))
        expected = np.einsum("ij,ij->i", odds, scores) / odds.sum(axis=1)
        return float(weights @ (observed - expected))

    # From 1, towards the side that the root is on.
    step = -1.0 if slope(0.0) > 0 else 1.0
    end = step
    while slope(end) * step < 0:
        if not _COLDEST < end < _HOTTEST:
            return float(np.exp(end))
        end += step
    return float(np.exp(brentq(slope, end - step, end, xtol=1e-6)))
