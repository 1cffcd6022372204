"""A fit to the training rows of each split: from the splits' summaries, or else one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Indices, Labels, Mask, spans
from dridge.core.collecting import Placer
from dridge.core.errors import collected_warnings
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.imputed import Imputed
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import for_summary
from dridge.fit.classes import find_classes
from dridge.fit.fit import solve_statistics
from dridge.fit.one_by_one import Mishaps, one_by_one
from dridge.results.members import Fits, fits_bytes
from dridge.results.solution import Solution
from dridge.scans.gather import Gather, plan_gathering
from dridge.scans.rowwise import executor_for
from dridge.scans.subsets import LEAST_BUDGET, Subset, SubsetReader
from dridge.selection.fold_errors import refuse_empty_training
from dridge.selection.folds import Folds
from dridge.selection.splitting import Splitting, find_folds
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.plans import solving_bytes
from dridge.solvers.problem import FitConfig

#: So many rows' folds are worked out at a time.
_ROWS = 2**20


@dataclass(frozen=True)
class RowSplits:
    """Splits of the rows that test none of them twice."""

    folds: Folds
    groups: Labels | None  #: of each row, if the folds go by them
    tested_by: Indices  #: for each row the split that tests it, or −1

    @classmethod
    def find(cls, data: Data, splitting: Splitting, config: FitConfig) -> "RowSplits":
        n = data.X.shape[0]
        require = MemoryEstimate.require
        with executor_for(data).with_at_least(LEAST_BUDGET) as executor:
            classes = find_classes(executor, data, config, require)[0] if config.labels else None
            folds = find_folds(executor, data, splitting, classes, require)
            groups = None
            if folds.groups is not None:
                groups = plan_gathering(executor, Gather(data.sources["groups"])).run()[:, 0]
            n_bytes = array_bytes(np.int16, tested_by=n)
            executor.estimate(f"Noting the folds of {n:,} rows", n_bytes).require()
        return cls(folds, groups, _tested_by(folds, n, groups))

    def training_rows(self, is_wanted: Mask) -> Iterator[Subset]:
        if not is_wanted.any():
            return
        rows = np.arange(len(self.tested_by))
        for number, (train, _) in enumerate(self.folds.splits_of(rows, self.groups)):
            if not train.any():
                refuse_empty_training(number)
            if is_wanted[number]:
                yield Subset(number, rows.repeat(train))


def fit_folds(data: Data, splits: RowSplits, config: FitConfig) -> Fits:
    """A member for each split."""
    p = data.features.width
    t = data.targets.width
    folds = splits.folds
    k = folds.n_splits
    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        held = fits_bytes(k, p, t) + getattr(splits.groups, "nbytes", 0) + splits.tested_by.nbytes
        executor.estimate(f"Keeping the fits of {k:,} splits", held).require()
        executor = executor.holding(held)
        fits = Placer(Fits.of_nothing(1, t, config.penalty(p)), k, None)
        is_left = np.ones(k, bool)
        for split, solution in _from_summaries(executor, data, folds, config):
            fits.put(np.array([split]), Fits.of(solution))
            is_left[split] = False

        mishaps = Mishaps("split", "split {}".format)
        reader = SubsetReader(executor, data.only("X", "y", "sample_weight"))
        for split, solution in one_by_one(reader, splits.training_rows(is_left), config, mishaps):
            fits.put(np.array([split]), Fits.of(solution))
    mishaps.tell(k)
    return fits.result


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
