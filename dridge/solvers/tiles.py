"""Targets that go through X's factorizations a tile at a time, and whose results are collected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.by_target import arrays_of, axes, mapped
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
    """For some targets. The `projections` and `curves` are one for each candidate, or none."""

    projections: tuple[Projections, ...]
    curves: tuple[Curve, ...]
    targets: tuple[Matrix, ...]  #: the arrays of their `whole` that have a target axis

    by_target = axes("projections", "curves", "targets")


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

    on_device = ("factorizations", "trainings")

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
        kept = mapped(lambda array, _: to_host(array), tile.whole) if self.keeps_targets else ()
        return TileResult(
            projections=tuple(map(Projections.of, fits)) if self.projects else (),
            curves=tuple(curves),
            targets=tuple(array for array, _ in arrays_of(kept)),
        )


@dataclass
class TargetTiles(ABC):
    """The targets of a part that are too many to be worked on at once."""

    problem: Problem
    one_target: Any  #: the `whole` of the first
    lacks_targets = True  #: whether the next sweep is also to gather `whole_of_all`

    @abstractmethod
    def first(self) -> Targets:
        """The first target, or the first tile."""

    @abstractmethod
    def sweep(self, work: TileWork, take: Callable[[TileResult], None]) -> None:
        """Hand `take` the result of the `work` on each tile in turn."""

    def collect(self, work: TileWork) -> TileResult:
        """The result of the `work` on all the targets, from one reading of them."""
        collector = Collector(self.problem.data.targets.width, self.problem.config.scratch)
        roundings = []

        def take(result: TileResult) -> None:
            collector.add(result)
            roundings.append([curve.rounding for curve in result.curves])

        self.sweep(replace(work, keeps_targets=self.lacks_targets), take)
        result = collector.result()
        if self.lacks_targets:
            arrays = iter(result.targets)
            self._whole_of_all = mapped(lambda *_: next(arrays), self.one_target)
            self.lacks_targets = False
        curves = tuple(
            replace(curve, rounding=np.max(of_tiles, axis=0))
            for curve, *of_tiles in zip(result.curves, *roundings, strict=True)
        )
        return replace(result, curves=curves, targets=())

    def whole_of_all(self) -> Any:
        if self.lacks_targets:
            self.collect(TileWork())
        return self._whole_of_all


def curve_bytes(problem: Problem, n_candidates: int) -> int:
    """Those of one target's curves."""
    n_curves = n_candidates + (problem.n_splits if problem.config.keeps_fold_errors else 0)
    return array_bytes(curves=(n_curves, problem.config.search.grid_length))


def result_bytes(problem: Problem, each: int, n_candidates: int) -> int:
    """The memory of the results, with `each` bytes for a target beside its curves."""
    config = problem.config
    t = problem.data.targets.width
    # On the automatic grid the curves are copied as the best alpha is put in.
    each += (2 if config.search.alphas is None else 1) * curve_bytes(problem, n_candidates)
    in_memory = array_bytes(figures=(25, n_candidates))
    if config.bands is not None:
        in_memory += array_bytes(figures=(8, 2 + config.bands.n_bands))
    if config.scratch is None:
        in_memory += each
    return t * in_memory + min(_WORKING_COPIES * t * each, _WORKING_BYTES + _WORKING_TARGETS * each)
