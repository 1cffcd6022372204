"""A fit to the training rows of each split: from the splits' summaries, or else one by one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Indices, Labels, Mask, spans
from dridge.core.errors import collected_warnings
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import for_summary
from dridge.fit.classes import find_classes
from dridge.fit.fit import solve_statistics
from dridge.fit.members import Members
from dridge.results.members import Fits, fits_bytes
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
    n, p = data.X.shape
    k = splits.folds.n_splits
    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        held = fits_bytes(k, p, data.targets.width)
        held += getattr(splits.groups, "nbytes", 0) + splits.tested_by.nbytes
        executor.estimate(f"Keeping the fits of {k:,} splits", held).require()
        executor = executor.holding(held)
        reader = SubsetReader(executor, data.only("X", "y", "sample_weight"))
        members = Members(reader, config, k, "split", "split {}".format)
        _fit_summaries(executor, data, splits.folds, members)
        members.one_by_one(splits.training_rows(members.is_left), np.full(k, n))
    members.report()
    return members.fits.result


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


def _fit_summaries(executor: Executor, data: Data, folds: Folds, members: Members) -> None:
    """Fit the splits whose summaries are sure to give what their rows would."""
    config = members.config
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
        with suppress(ValueError), collected_warnings() as warnings:
            solution = solve_statistics(train, config)
            if not warnings:
                members.put([number], Fits.of(solution))
