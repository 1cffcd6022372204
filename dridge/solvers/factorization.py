"""The forms that X and y take on their way through a direct solver.

X becomes a `Factorization` of all the rows, and a `Training` for each split. Any `Targets` on the
same rows can then be projected through those. Each class names in `on_device` the attributes that
follow the targets to a GPU.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from dridge.core.arrays import Vector
from dridge.selection.choice import Curve
from dridge.selection.fold_errors import SplitTest, TestSet
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.stacked import DecompositionStack

#: X's factorization with some targets projected on it.
Projected: TypeAlias = Decomposition | DualDecomposition | DecompositionStack


class Factorization(Protocol):
    """What X alone decides of the decomposition of all of a part's rows."""

    def project(self, targets: Any, tolerance: float, /) -> Projected:
        """`targets` are the `whole` of some `Targets`."""


class SplitTargets(Protocol):
    """Some targets, as one split divides their rows."""

    @property
    def number(self) -> int: ...


class Training(Protocol):
    """X's training rows of one split, factorized, and its test rows in the same coordinates."""

    def hold_out(self, split: Any, /) -> TestSet:
        """The test set for the `SplitTargets` of this split."""

    def prepare(self, alphas: Vector) -> None:
        """Do once what each tile of targets would repeat."""


class Targets(Protocol):
    """Some of a part's targets, in the form that its solver works on."""

    @property
    def whole(self) -> Any:
        """Over all the rows: their statistics in the primal, and their values in the dual."""

    @property
    def width(self) -> int: ...

    def splits(self) -> Iterable[SplitTargets]:
        """For each split that has rows to test."""

    def leave_one_out(self, fits: Sequence[Any], grids: list[Vector]) -> list[Curve]:
        """The curve of each of their `Projected` fits."""


def held_out_sets(
    targets: Targets, trainings_of: Callable[[Any], Iterable[Training]]
) -> Iterator[SplitTest]:
    """The loop over the folds. `trainings_of` gives a split's training under each candidate."""
    for split in targets.splits():
        for candidate, training in enumerate(trainings_of(split)):
            test = training.hold_out(split)
            del training  # before the next is made
            yield SplitTest(candidate, split.number, test)
            del test
