"""A fit to the training rows of each split: from the splits' summaries, or else one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Indices, Labels, Mask, spans
from dridge.core.collecting import Placer
from dridge.core.errors import collected_warnings
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import for_summary
from dridge.fit.classes import find_classes
from dridge.fit.fit import solve_statistics
from dridge.fit.one_by_one import Mishaps, one_by_one
from dridge.results.members import Fits, fits_bytes
from dridge.results.solution import Solution
from dridge.scans.gather import Gather, plan_gathering
from dridge.scans.rowwise import executor_for
from dridge.scans.subsets import BUDGET_FOR_FEW_ROWS, Subset, SubsetReader
from dridge.selection.fold_errors import refuse_empty_training
from dridge.selection.folds import Folds
from dridge.selection.splitting import Splitting, find_folds
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.plans import solving_bytes
from dridge.solvers.problem import FitConfig

#: So many rows' folds are worked out at a time.
_ROWS = 2**17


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
        with executor_for(data).with_at_least(BUDGET_FOR_FEW_ROWS) as executor:
            classes = find_classes(executor, data, config, require) if config.labels else None
            folds = find_folds(executor, data, splitting, classes, require)
            groups = None
            if folds.groups is not None:
                groups = plan_gathering(executor, Gather(data.sources["groups"])).run()[:, 0]
            n_bytes = array_bytes(np.int16, tested_by=n)
            executor.estimate(f"Noting the folds of {n:,} rows", n_bytes).require()
        return cls(folds, groups, _tested_by(folds, n, groups))

    def training_rows(self, is_wanted: Mask) -> Iterator[Subset]:
        n = len(self.tested_by)
        for table in self.folds.tables():
            for number, uses in enumerate(table.train, table.first):
                if is_wanted[number]:
                    rows = np.concatenate(
                        [
                            some.repeat(uses[table.segments(units)])
                            for some, units in _units(self.folds, n, self.groups)
                        ]
                    )
                    if not len(rows):
                        refuse_empty_training(number)
                    yield Subset(number, rows)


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
        reader.require_positions(data.X.shape[0] if is_left.any() else 0)
        for split, solution in one_by_one(reader, splits.training_rows(is_left), config, mishaps):
            fits.put(np.array([split]), Fits.of(solution))
    mishaps.tell(k)
    return fits.result


def _units(folds: Folds, n: int, groups: Labels | None) -> Iterator[tuple[Indices, Indices]]:
    """Runs of the rows, with their units."""
    for some in spans(n, _ROWS):
        rows = np.arange(some.start, some.stop)
        yield rows, folds.units(rows, None if groups is None else groups[some])


def _tested_by(folds: Folds, n: int, groups: Labels | None) -> Indices:
    tested_by = np.full(n, -1, np.min_scalar_type(-folds.n_splits))
    for rows, units in _units(folds, n, groups):
        for table in folds.tables():
            segments = table.segments(units)
            n_tests = table.test.sum(axis=0)[segments]
            is_repeated = n_tests + (tested_by[rows] >= 0) > 1
            if is_repeated.any():
                raise ValueError(
                    f"cv tests row {rows[is_repeated][0]:,} more than once, so it has no one "
                    "prediction. Use splits whose test rows do not overlap, such as KFold."
                )
            split_of_segment = table.first + table.test.argmax(axis=0)
            tested_by[rows[n_tests > 0]] = split_of_segment[segments[n_tests > 0]]
    return tested_by


def _from_summaries(
    executor: Executor, data: Data, folds: Folds, config: FitConfig
) -> Iterator[tuple[int, Solution]]:
    """The splits whose summaries are sure to give what their rows would."""
    n, p = data.X.shape
    t = data.targets.width
    needs_rows = data.keeps_gaps or config.search.reads_rows
    if p > n or needs_rows or config.solver not in ("auto", "gram", "tsqr"):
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
