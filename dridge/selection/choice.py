"""From what is asked for to the grid, the criterion's curve on it, and the best alpha."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dridge.arrays import Matrix, Vector
from dridge.by_target import axes, per_target
from dridge.engine.course import Course, asking, complete
from dridge.errors import advice, warn
from dridge.records import record
from dridge.selection.grid import automatic_grid, between_points, common_grid, shared_curve
from dridge.selection.scoring import Scoring
from dridge.spectral.accuracy import Accuracy, Doubt
from dridge.spectral.components import Truncation
from dridge.spectral.spectrum import Spectrum

#: The length that the automatic grid is planned for, before the spectrum is known.
_USUAL_GRID = 100


@dataclass(frozen=True)
class Search:
    """How alpha is given or chosen."""

    #: With a criterion, the candidates, or None for the automatic grid. Without one, the alpha
    #: of all targets or of each.
    alphas: Vector | None
    criterion: str | None = None  #: "gcv", "reml", "loo" or "folds"
    per_target: bool = False
    #: For PCR, in place of the others: the filter that gives the coefficients.
    truncation: Truncation | None = None
    #: Whether the decomposition goes on to a fit with no negative coefficient.
    positive: bool = False
    scoring: Scoring | None = None  #: of the held-out rows, in place of their squared error

    @property
    def needs_spectrum(self) -> bool:
        return self.criterion is not None or self.truncation is not None or self.positive

    @property
    def one_alpha(self) -> float | None:
        """The alpha of all targets, if that is given."""
        if self.needs_spectrum or self.alphas is None or (self.alphas != self.alphas[0]).any():
            return None
        return float(self.alphas[0])

    @property
    def grid_length(self) -> int:
        if self.criterion is None:
            return 1
        return _USUAL_GRID if self.alphas is None else len(self.alphas)

    def curve_bytes(self, t: int, n_splits: int = 0) -> int:
        """The memory of the criterion's curves, and of making them."""
        return 8 * self.grid_length * (t * (4 + 2 * n_splits) + 4)

    def early_doubt(self, spectrum: Spectrum, accuracy: Accuracy) -> Doubt:
        """The rounding error that is known before a criterion is spent on the decomposition."""
        if self.alphas is not None:
            return Doubt(accuracy.worst(spectrum, self.alphas.min(keepdims=True))[0])
        if self.truncation is not None and self.truncation.stops_short(spectrum):
            return Doubt(0.0)
        # The automatic grid would not reach down to a direction that y has and X seems to lack.
        hidden = accuracy.leftover > 0
        if spectrum.removed is not None:
            hidden &= ~spectrum.removed.targets
        return Doubt(np.inf if accuracy.squared and hidden.any() else 0.0)


class Curve(NamedTuple):
    """A criterion at some alphas."""

    errors: Matrix  # (a, t)
    rounding: Vector  #: its estimated error at each
    fold_errors: NDArray[np.float64] | None = None  # (folds, a, t)


#: One that reads the data gives a course.
Criterion = Callable[[Vector], Curve | Course[Curve]]


@record
class Selection:
    """How alpha was chosen among the path's."""

    criterion: str
    errors: Matrix  # (a, t)
    fold_errors: NDArray[np.float64] | None  # (folds, a, t); under "loo", each row's results
    per_target: bool
    on_edge: bool  #: whether a best alpha is the least or the largest of those given
    scoring: str | None = None  #: the name of the score that the errors are minus

    by_target = axes("errors", "fold_errors")

    @property
    def least_errors(self) -> Vector:
        """The criterion at each target's best alpha, or at the shared one as a single value."""
        errors = self.errors if self.per_target else shared_curve(self.errors)[:, None]
        return per_target(np.fmin.reduce, errors)


@dataclass(frozen=True)
class Choice:
    grid: Vector
    alpha: Vector  # (t,)
    #: The least alpha whose results must be accurate: of those given, or else of those chosen.
    least: float
    selection: Selection | None = None
    criterion_doubt: Doubt = Doubt(0.0)  # noqa: RUF009

    def doubt(self, spectrum: Spectrum, accuracy: Accuracy) -> Doubt:
        return max(Doubt(accuracy.worst(spectrum, np.array([self.least]))[0]), self.criterion_doubt)


class Choosing(NamedTuple):
    """What a course asks for when it comes to choose alpha: the arguments of `choose`."""

    search: Search
    spectrum: Spectrum
    criterion: Criterion | None
    least: float

    def alone(self) -> Choice:
        return choose(*self)


def choosing(
    search: Search, spectrum: Spectrum, criterion: Criterion | None, least: float = 0.0
) -> Course[Choice]:
    if search.criterion is None:
        return choose(search, spectrum)
    check_rows(spectrum.n_samples, spectrum.n_free)
    return (yield from asking(Choosing(search, spectrum, criterion, least)))


def choose(
    search: Search, spectrum: Spectrum, criterion: Criterion | None = None, least: float = 0.0
) -> Choice:
    """Choose alpha. A `criterion` is given where the spectrum alone does not yield it.

    The automatic grid leaves out the alphas below `least`.
    """
    if search.criterion is None:
        given = search.alphas if search.truncation is None else search.truncation.alpha(spectrum)
        assert given is not None
        alpha = np.broadcast_to(given, len(spectrum.residual)).copy()
        return Choice(np.unique(alpha), alpha, float(alpha.min()))
    check_rows(spectrum.n_samples, spectrum.n_free)

    def evaluate(alphas: Vector) -> list[Curve]:
        assert criterion is not None
        found = criterion(alphas)
        return [found if isinstance(found, Curve) else complete(found)]

    return choose_together(search, [spectrum], evaluate, least)[0]


def check_rows(n: int, n_free: int) -> None:
    if n <= max(n_free, 1):
        raise ValueError(
            f"Choosing alpha needs more rows than unpenalised coefficients, and at least two, but "
            f"the data has {n:,} sample{'s' * (n != 1)}. Add rows, or fit Ridge with a given alpha."
        )


def choose_together(
    search: Search,
    spectra: list[Spectrum],
    criteria: Callable[[Vector], list[Curve]],
    least: float = 0.0,
) -> list[Choice]:
    """Choose on one grid for sets of targets that each have their own spectrum and curve."""
    formula = {"gcv": Spectrum.gcv, "reml": Spectrum.reml}.get(search.criterion or "")

    def evaluate(alphas: Vector) -> list[Curve]:
        if formula is None:
            return criteria(alphas)
        return [Curve(formula(each, alphas), np.zeros(len(alphas))) for each in spectra]

    def mean(curves: list[Curve]) -> Vector:
        return shared_curve(*(curve.errors for curve in curves))

    grid = search.alphas
    if grid is None:
        grid = common_grid([automatic_grid(each) for each in spectra])
        grid = grid[grid >= min(least, grid[-1])]
    curves = evaluate(grid)
    shared = None if search.per_target else mean(curves)
    refines = search.criterion != "loo" and (search.scoring is None or search.scoring.is_smooth)
    if shared is not None and search.alphas is None and refines:
        cheap = None if formula is None else lambda alphas: mean(evaluate(alphas))
        if (extra := between_points(grid, shared, cheap)) is not None:
            at, more = int(np.searchsorted(grid, extra)), evaluate(np.array([extra]))
            grid, shared = np.insert(grid, at, extra), np.insert(shared, at, mean(more))
            curves = [_inserted(a, at, b) for a, b in zip(curves, more, strict=True)]
    return [_choice(search, grid, curve, shared) for curve in curves]


def _inserted(curve: Curve, at: int, point: Curve) -> Curve:
    def insert(errors: Matrix, more: Matrix) -> Matrix:
        return np.insert(errors, [at], more, axis=-2)

    folds = None
    if curve.fold_errors is not None:
        folds = per_target(insert, curve.fold_errors, point.fold_errors)
    rounding = np.insert(curve.rounding, at, point.rounding)
    return Curve(per_target(insert, curve.errors, point.errors), rounding, folds)


def _choice(search: Search, grid: Vector, curve: Curve, shared: Vector | None) -> Choice:
    errors, rounding, folds = curve
    best = per_target(
        lambda tile: np.argmin(np.where(np.isnan(tile), np.inf, tile), axis=0),
        errors if shared is None else shared[:, None],
    )
    alpha = np.broadcast_to(grid[best], errors.shape[1]).copy()
    on_edge = search.alphas is not None and any(count_on_edges(grid, alpha))
    checked = best if search.alphas is None else slice(None)
    doubt = Doubt(rounding[checked].max())
    if search.criterion == "loo":
        doubt = Doubt(
            doubt.error, "leave-one-out meets a row that is far out, or far heavier than others"
        )
    assert search.criterion is not None
    scoring = None if search.scoring is None else search.scoring.name
    selection = Selection(search.criterion, errors, folds, search.per_target, on_edge, scoring)
    return Choice(grid, alpha, float(grid[checked].min()), selection, doubt)


def count_on_edges(grid: Vector, alpha: Vector) -> tuple[int, int]:
    """How many targets have the least alpha of the grid, and the largest. Nothing lies beyond 0."""
    low, high = grid.min(), grid.max()
    if low == high:
        return 0, 0
    return int(((alpha == low) & (low > 0)).sum()), int((alpha == high).sum())


def edge_note(grid: Vector, alpha: Vector, per_target: bool) -> str:
    """On a choice among given alphas that is `on_edge`."""
    counts = zip(count_on_edges(grid, alpha), ("least", "largest"), strict=True)
    tally = " and ".join(f"the {end} for {count:,}" for count, end in counts if count)
    whose = f" It is {tally} of the {len(alpha):,} targets." * (per_target and len(alpha) > 1)
    return (
        f"The best alpha is on the edge of the given alphas ({grid.min():.3g} to {grid.max():.3g}),"
        f" so a better one may lie beyond.{whose} Widen them, or pass alphas=None."
    )


def warn_if_rows_leak(spectrum: Spectrum) -> None:
    if spectrum.removed is not None:
        warn(
            "Leave-one-out is too hopeful here, and favours an alpha near 0: some rows follow from "
            "the others in both X and y, as after removing a trend or seasonal means, or where "
            "rows repeat. " + advice("Use {cv}, which allows for that, or folds.", cv="gcv"),
            UserWarning,
        )
