"""The cross-validated error along the path, from the held-out set of each split."""

from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, Protocol

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.scans.gather import Rows
from dridge.selection.choice import Curve
from dridge.selection.folds import Folds, Split


class TestSet(Protocol):
    @property
    def n_samples(self) -> int: ...

    def squared_errors(self, alphas: Vector) -> Matrix:
        """Σ w e² over its rows. Shape (a, t)."""

    def rounding(self, alphas: Vector) -> Vector:
        """The estimated error of the fit to its training set."""


#: The number of a split, the targets that it is for, and its test set.
Part = tuple[int, slice, TestSet]


class FoldErrors:
    """A criterion. `parts` omits the splits with nothing to test; they are kept if `keep`."""

    def __init__(
        self, parts: Callable[[], Iterable[Part]], n_splits: int, t: int, *, keep: bool
    ) -> None:
        self._parts, self._shape, self._keep = parts, (n_splits, t), keep
        self._kept: list[Part] = []

    def __call__(self, alphas: Vector) -> Curve:
        (n_splits, t), kept, rounding = self._shape, [], np.zeros(len(alphas))
        sums, counts = np.zeros((n_splits, len(alphas), t)), np.zeros(n_splits)
        for number, targets, held_out in self._kept or self._parts():
            sums[number, :, targets] = held_out.squared_errors(alphas)
            counts[number] = held_out.n_samples
            rounding = np.maximum(rounding, held_out.rounding(alphas))
            if self._keep:
                kept.append((number, targets, held_out))
        self._kept = kept
        if not counts.any():
            refuse_no_tests()
        errors = sums.sum(axis=0) / counts.sum()
        sums /= np.where(counts > 0, counts, np.nan)[:, None, None]
        return Curve(errors, rounding, sums)


def splits_of_rows(folds: Folds | None, rows: Rows) -> Iterator[tuple[int, Split]]:
    """Each split that tests any of these rows, with its number."""
    for number, split in enumerate(folds.splits_of(rows.kept, rows.groups) if folds else ()):
        if not split[0].any():
            refuse_empty_training(number)
        if split[1].any():
            yield number, split


def refuse_no_tests() -> NoReturn:
    raise ValueError(
        "No split of cv has a test row with a positive weight, or the two that R² and "
        'correlation need. To score single rows together, use cv="loo".'
    )


def refuse_empty_training(number: int) -> NoReturn:
    raise ValueError(
        f"Split {number} of cv has no training row with a positive weight, or none that has "
        "all of its lags. Use other splits, such as a shuffled KFold."
    )
