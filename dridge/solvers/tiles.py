"""Targets that go through X's factorizations a tile at a time, and whose results are collected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import axes
from dridge.core.collecting import Collector
from dridge.core.memory import MB, array_bytes
from dridge.core.records import record
from dridge.selection.choice import Curve
from dridge.selection.fold_errors import cross_validate
from dridge.solvers.factorization import Factorization, Targets, Training, held_out_sets
from dridge.solvers.problem import Problem
from dridge.solvers.projections import Projections

#: What is worked out from the results takes a few copies of them all, or else a few tiles' room.
_WORKING_COPIES = 8
_WORKING_BYTES = 16 * MB
_WORKING_TARGETS = 512


@record
class TileResult:
    """For some targets. Each of its first four tuples has an item for each candidate, or none."""

    projections: tuple[Projections, ...]
    errors: tuple[Matrix, ...]
    fold_errors: tuple[Matrix | None, ...]
    roundings: tuple[Vector, ...]
    targets: tuple[object, ...]  #: what they gave `to_keep`

    by_target = axes("projections", "errors", "fold_errors", "targets")

    @property
    def curves(self) -> list[Curve]:
        return list(map(Curve, self.errors, self.roundings, self.fold_errors))


@dataclass(frozen=True)
class TileWork:
    """What is to be found of each tile. It is made on the host, and can be sent anywhere."""

    factorizations: Sequence[Factorization] = ()  #: one for each candidate
    #: By the number of their split, one for each candidate.
    trainings: Mapping[int, Sequence[Training]] = field(default_factory=dict)
    n_splits: int = 0
    by_split: bool = False  #: as for `cross_validate`
    tolerance: float = 0.0
    projects: bool = False
    grids: list[Vector] | None = None  #: where each candidate's curve is wanted
    keeps_targets: bool = False

    def to_device(self, other: object) -> "TileWork":
        """A copy whose large matrices are on the side where `other` is."""
        factorizations = [each.to_device(other) for each in self.factorizations]
        trainings = {
            number: [each.to_device(other) for each in own]
            for number, own in self.trainings.items()
        }
        return replace(self, factorizations=factorizations, trainings=trainings)

    def prepare(self) -> None:
        """Do once what each tile would repeat."""
        if self.grids is not None:
            for own in self.trainings.values():
                for training, grid in zip(own, self.grids, strict=True):
                    training.prepare(grid)

    def __call__(self, tile: Targets) -> TileResult:
        fits = []
        if self.projects or not self.n_splits:
            fits = [each.project(tile.whole, self.tolerance) for each in self.factorizations]
        curves = []
        if self.grids is not None and self.n_splits:
            tests = held_out_sets(tile, lambda split: self.trainings[split.number])
            curves = cross_validate(
                tests, self.grids, tile.width, self.n_splits, by_split=self.by_split
            )
        elif self.grids is not None:
            curves = tile.leave_one_out(fits, self.grids)
        return TileResult(
            projections=tuple(map(Projections.of, fits)) if self.projects else (),
            errors=tuple(curve.errors for curve in curves),
            fold_errors=tuple(curve.fold_errors for curve in curves),
            roundings=tuple(curve.rounding for curve in curves),
            targets=tile.to_keep() if self.keeps_targets else (),
        )


class TargetTiles(ABC):
    """The targets of a part that are too many to be worked on at once."""

    def __init__(self, problem: Problem, one_target: Any, *, keeps_targets: bool) -> None:
        """With `keeps_targets`, the first sweep also gathers `whole_of_all`."""
        self.problem = problem
        self.one_target = one_target  #: the `whole` of the first
        self._lacks_targets = keeps_targets
        self._whole_of_all: object = None

    @abstractmethod
    def first(self) -> Targets:
        """The first target, or the first tile."""

    @abstractmethod
    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        """Hand `take` the result of the `work` on each tile in turn."""

    @abstractmethod
    def joined(self, kept: tuple[Any, ...]) -> object:
        """The `whole` of all the targets, from what each tile gave `to_keep`."""

    def collect(self, work: TileWork) -> TileResult:
        """The result of the `work` on all the targets, from one reading of them."""
        collector = Collector(self.problem.data.targets.width, self.problem.config.scratch)
        roundings = []

        def take(result: TileResult) -> None:
            collector.add(result)
            roundings.append(result.roundings)

        self.sweep(replace(work, keeps_targets=self._lacks_targets), take)
        result = collector.result()
        if self._lacks_targets:
            self._whole_of_all = self.joined(result.targets)
            self._lacks_targets = False
        worst = tuple(np.max(each, axis=0) for each in zip(*roundings, strict=True))
        return replace(result, roundings=worst, targets=())

    def whole_of_all(self) -> object:
        if self._lacks_targets:
            self.collect(TileWork())
        return self._whole_of_all


def swept_curve_bytes(problem: Problem, n_candidates: int) -> int:
    """Those of one target's curves, if a sweep finds them."""
    return _curve_bytes(problem, n_candidates) if problem.config.search.reads_rows else 0


def _curve_bytes(problem: Problem, n_candidates: int) -> int:
    n_curves = n_candidates + problem.n_kept_splits
    return array_bytes(curves=(n_curves, problem.config.search.grid_length))


def result_bytes(problem: Problem, each: int, n_candidates: int) -> int:
    """The memory of the results, with `each` bytes for a target beside its curves."""
    t = problem.data.targets.width
    curves = _curve_bytes(problem, n_candidates)
    if problem.config.search.alphas is None:  # they are copied as the best alpha is put in
        curves *= 2
    vectors = array_bytes(figures=(25, n_candidates))
    if problem.config.bands is not None:
        vectors += array_bytes(figures=(8, 2 + len(problem.config.bands.bands.names)))
    in_memory = vectors + each + curves if problem.config.scratch is None else vectors
    working = min(
        _WORKING_COPIES * t * (each + curves), _WORKING_BYTES + _WORKING_TARGETS * (each + curves)
    )
    return t * in_memory + working
