"""A fit to the training rows of each split: from the splits' summaries, or else one by one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Indices, Labels, spans
from dridge.core.collecting import Placer
from dridge.core.errors import collected_warnings
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.imputed import Imputed
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import for_summary
from dridge.fit.fit import solve_statistics
from dridge.fit.one_by_one import Mishaps, one_by_one
from dridge.results.members import Fits, fits_bytes
from dridge.results.solution import Solution
from dridge.scans.gather import Gather, plan_gathering
from dridge.scans.subsets import Subset, SubsetReader
from dridge.selection.fold_errors import refuse_empty_training
from dridge.selection.folds import Folds
from dridge.selection.splitting import Splitting, find_folds
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.plans import solving_bytes
from dridge.solvers.problem import FitConfig

#: So many rows' folds are worked out at a time.
_ROWS = 2**20


def fit_folds(data: Data, splitting: Splitting, config: FitConfig) -> tuple[Fits, Indices]:
    """A member for each split, and the split that tests each row, or −1."""
    p = data.features.width
    t = data.targets.width
    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        folds = find_folds(executor, data, splitting, None, MemoryEstimate.require)
        k = folds.n_splits
        groups = None
        if folds.groups is not None:
            groups = plan_gathering(executor, Gather(data.sources["groups"])).run()[:, 0]
        held = fits_bytes(k, p, t) + array_bytes(np.int16, tested_by=data.X.shape[0])
        executor.estimate(f"Keeping the fits of {k:,} splits", held).require()
        executor = executor.holding(held + getattr(groups, "nbytes", 0))
        tested_by = _tested_by(folds, data.X.shape[0], groups)

        fits = Placer(Fits.of_nothing(1, t, config.penalty(p)), k, None)
        is_left = np.ones(k, bool)
        for split, solution in _from_summaries(executor, data, folds, config):
            fits.put(np.array([split]), Fits.of(solution))
            is_left[split] = False

        mishaps = Mishaps("split", "split {}".format)
        reader = SubsetReader(executor, data.only("X", "y", "sample_weight"))
        subsets = _training_rows(folds, data.X.shape[0], groups, is_left) if is_left.any() else ()
        for split, solution in one_by_one(reader, subsets, config, mishaps):
            fits.put(np.array([split]), Fits.of(solution))
    mishaps.tell(k)
    return fits.result, tested_by


def _tested_by(folds: Folds, n: int, groups: Labels | None) -> Indices:
    tested_by = np.full(n, -1, np.min_scalar_type(-folds.n_splits))
    for some in spans(n, _ROWS):
        units = folds.units(
            np.arange(some.start, some.stop), None if groups is None else groups[some]
        )
        for table in folds.tables():
            segments = table.segments(units)
            n_tests = table.test.sum(axis=0)[segments] + (tested_by[some] >= 0)
            if n_tests.max() > 1:
                raise ValueError(
                    f"cv tests row {some.start + n_tests.argmax():,} more than once, so it has no "
                    "one prediction. Use splits whose test rows do not overlap, such as KFold."
                )
            is_tested = table.test.sum(axis=0)[segments] > 0
            tested_by[some][is_tested] = (
                table.first + table.test.argmax(axis=0)[segments[is_tested]]
            )
    return tested_by


def _from_summaries(
    executor: Executor, data: Data, folds: Folds, config: FitConfig
) -> Iterator[tuple[int, Solution]]:
    """The splits whose summaries are sure to give what their rows would."""
    n, p = data.X.shape
    t = data.targets.width
    has_gaps = isinstance(data.X, Imputed) or (data.per_target and t > 1)
    if (
        p > n
        or has_gaps
        or config.search.reads_rows
        or config.solver not in ("auto", "gram", "tsqr")
    ):
        return
    solver = "tsqr" if config.solver == "tsqr" else "gram"
    plan = FoldPlan(executor, data, folds, solver, solving_bytes(config, p, t, by_cholesky=False))
    if not plan.memory.fits:
        return
    _, splits = plan.reading(data).alone()
    for number, train, _ in splits():
        train = replace(train, features=data.features, targets=data.targets)
        if for_summary(config, train, has_validation=False) is not config:
            continue  # its weights are uneven, and call for leave-one-out
        try:
            with collected_warnings() as warnings:
                solution = solve_statistics(train, config)
        except ValueError:
            continue
        if not warnings:
            yield number, solution


def _training_rows(
    folds: Folds, n: int, groups: Labels | None, is_left: Indices
) -> Iterator[Subset]:
    rows = np.arange(n)
    for number, (train, _) in enumerate(folds.splits_of(rows, groups)):
        if is_left[number]:
            if not train.any():
                refuse_empty_training(number)
            yield Subset(number, rows.repeat(train))
