"""Targets in the dual, where they are held as they are: a value for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.engine import Executor, Step
from dridge.scans.gather import Rows
from dridge.selection.choice import Curve
from dridge.selection.fold_errors import TestSet, splits_of_rows
from dridge.selection.folds import Folds, Split, tested_rows
from dridge.selection.held_out import RowTest
from dridge.selection.leave_one_out import dual_leave_one_out
from dridge.selection.scored import RowSet, scored_rows
from dridge.selection.scoring import Scoring
from dridge.solvers.direct import Part
from dridge.solvers.problem import Problem
from dridge.solvers.sweep import SweptTiles, plan_target_sweep
from dridge.spectral.dual import DualDecomposition


@dataclass(frozen=True)
class RowTargets:
    """The `Targets` of the dual. It is also the `TargetReducer` for others on the same rows."""

    whole: Matrix  #: on the host or on the device
    rows: Rows  #: for their weights and groups
    folds: Folds | None
    scoring: Scoring | None

    @property
    def width(self) -> int:
        return self.whole.shape[1]

    @cached_property
    def on_host(self) -> Rows:
        return replace(self.rows, targets=to_host(self.whole))

    def splits(self) -> Iterator["RowSplit"]:
        for number, uses in splits_of_rows(self.folds, self.rows):
            yield RowSplit(number, uses, self)

    def leave_one_out(self, fits: Sequence[DualDecomposition], grids: list[Vector]) -> list[Curve]:
        return [
            dual_leave_one_out(fit, self.on_host, grid, self.scoring)
            for fit, grid in zip(fits, grids, strict=True)
        ]

    def targets(self, Y: Matrix) -> Self:
        return replace(self, whole=Y)


class RowSplit(NamedTuple):
    number: int
    uses: Split
    targets: RowTargets

    def scored(self, test: RowSet) -> TestSet:
        if self.targets.scoring is None:
            return test
        return scored_rows(self.targets.scoring, test, self.targets.on_host, tested_rows(self.uses))


@dataclass(frozen=True)
class DualTraining:
    """A `Training`."""

    test: RowTest
    tolerance: float

    on_device = ("test",)

    def hold_out(self, split: RowSplit) -> TestSet:
        return split.scored(self.test.hold_out(split.targets.whole, self.tolerance))

    def prepare(self, alphas: Vector) -> None:
        self.test.columns.prepare(alphas)


class RowsPart(Part):
    """A part that has the weights of its rows in memory. Given a `sweeping` pass, it has tiles."""

    def __init__(
        self, problem: Problem, rows: Rows, sweeping: Step | None, tolerance: float
    ) -> None:
        config = problem.config
        super().__init__(config, problem.data.targets, problem.n_splits, problem.subset, tolerance)
        self.problem = problem
        self.rows = rows
        without_x = replace(rows, X=rows.X[:, :0])
        targets = RowTargets(rows.targets, without_x, problem.folds, config.search.scoring)
        if sweeping is None:
            self.held_targets = targets
        else:
            self.tiles = SweptTiles(problem, rows.targets, sweeping, without_x, targets, targets)
            # With one candidate their projections say all that is wanted of them.
            self.tiles.lacks_targets = config.has_bands


def factored_bytes(problem: Problem, n: int, *, stable: bool) -> int:
    """U; and for each split its own, its test rows and their pairs."""
    k = problem.n_splits
    folds = problem.folds
    trained = float(k)  # the sum of (training rows / n)²
    tested = k / 4  # that of the products of the two shares
    if folds is not None and not folds.listed:
        trained = k - 1 if problem.by_group else (k - 1) ** 2 / k
        tested = 1
    n_matrices = 2 + 3 * trained + tested if stable else 1 + 2 * trained + tested
    return array_bytes(matrices=(n_matrices, n, n))


def plan_sweep(
    executor: Executor, problem: Problem, n: int, shared: int, n_candidates: int
) -> Step:
    n_vectors = 1 + n_candidates if problem.config.has_bands else 1
    output = array_bytes(results=(n_vectors, n))
    line = output + array_bytes(working=(6, n))
    return plan_target_sweep(executor, problem, n_candidates, line, output, shared)
