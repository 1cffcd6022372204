"""Cross-validation: the error along the path, averaged over the test sets of the splits."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn, Protocol

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.scans.gather import Rows
from dridge.selection.choice import Curve
from dridge.selection.folds import Folds, Split


class TestSet(Protocol):
    """Rows that a fit has not seen, in that fit's coordinates."""

    @property
    def n_samples(self) -> int: ...

    def squared_errors(self, alphas: Vector, /) -> Matrix:
        """Σ w e² over its rows. Shape (a, t)."""

    def rounding(self, alphas: Vector, /) -> Vector:
        """The estimated error of the fit to its training set."""


class SplitTest(NamedTuple):
    """The test set of one split under one candidate."""

    candidate: int
    split: int
    test: TestSet


def cross_validate(
    tests: Iterable[SplitTest], grids: list[Vector], t: int, n_splits: int, *, by_split: bool
) -> list[Curve]:
    """Each candidate's curve on its own grid. With `by_split`, each split's errors are kept too.

    `tests` omits the splits that have nothing to test.
    """
    n_kept = n_splits if by_split else 1
    sums = [np.zeros((n_kept, len(grid), t)) for grid in grids]
    roundings = [np.zeros(len(grid)) for grid in grids]
    counts = np.zeros(n_splits)
    for candidate, split, test in tests:
        if test.n_samples:
            grid = grids[candidate]
            sums[candidate][split if by_split else 0] += test.squared_errors(grid)
            roundings[candidate] = np.maximum(roundings[candidate], test.rounding(grid))
            counts[split] = test.n_samples
        del test  # before the next is made
    if not counts.any():
        refuse_no_tests()

    curves = []
    for own, rounding in zip(sums, roundings, strict=True):
        errors = own.sum(axis=0) / counts.sum()
        if by_split:
            own /= np.where(counts > 0, counts, np.nan)[:, None, None]
        curves.append(Curve(errors, rounding, own if by_split else None))
    return curves


def splits_of_rows(folds: Folds | None, rows: Rows) -> Iterator[tuple[int, Split]]:
    """Each split that tests any of these rows, with its number."""
    if folds is None:
        return
    for number, (train, test) in enumerate(folds.splits_of(rows.kept, rows.groups)):
        if not train.any():
            refuse_empty_training(number)
        if test.any():
            yield number, (train, test)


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
