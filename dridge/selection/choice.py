"""From what is asked for to the grid, the criterion's curve on it, and the best alpha."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.core.by_target import axes, in_tiles, per_target
from dridge.core.errors import counted
from dridge.core.records import record
from dridge.selection.grid import shared_curve
from dridge.selection.refining import Minima, best_points, between_points, finer_grid, on_grid
from dridge.selection.removed_rows import without_false_perfection
from dridge.selection.search import Search
from dridge.selection.truncation import Components
from dridge.spectral.accuracy import Accuracy, ErrorEstimate
from dridge.spectral.spectrum import Spectrum


@record
class Curve:
    """A criterion at some alphas."""

    errors: Matrix  # (a, t)
    rounding: Vector  #: its estimated error at each
    fold_errors: NDArray[np.float64] | None = None  # (folds, a, t)

    by_target = axes("errors", "fold_errors")

    def with_points(self, at: int, more: "Curve") -> "Curve":
        """With `more` alphas, which go before the one `at` this place."""

        def insert(errors: Matrix, others: Matrix) -> Matrix:
            return np.insert(errors, [at], others, axis=-2)

        folds = None
        if self.fold_errors is not None:
            folds = per_target(insert, self.fold_errors, more.fold_errors)
        rounding = np.insert(self.rounding, at, more.rounding)
        return Curve(per_target(insert, self.errors, more.errors), rounding, folds)


#: Gives each part's curve at some alphas.
Criterion = Callable[[Vector], list[Curve]]


@record
class Selection:
    """How alpha was chosen among the path's."""

    criterion: str
    errors: Matrix  # (a, t)
    fold_errors: NDArray[np.float64] | None  # (folds, a, t); under "loo", each row's results
    per_target: bool
    on_edge: bool  #: whether a best alpha is the least or the largest of those given
    scoring: str | None = None  #: the name of the score that the errors are minus
    #: With an alpha for each target, which may lie between the path's: the criterion there.
    own_errors: Vector | None = None
    #: With an alpha for each target under cv="auto": 1 where REML took over from `criterion`.
    by_reml: Vector | None = None

    by_target = axes("errors", "fold_errors", "own_errors", "by_reml")

    @property
    def criteria(self) -> NDArray[np.str_]:
        """The criterion that decided for each target."""
        by_reml = np.zeros(self.errors.shape[1]) if self.by_reml is None else self.by_reml
        return np.where(by_reml == 1, "reml", self.criterion)

    @property
    def least_errors(self) -> Vector:
        """The criterion at each target's best alpha, or at the shared one as a single value."""
        if self.own_errors is not None:
            return self.own_errors
        least = per_target(np.fmin.reduce, self.errors)
        if self.per_target:
            return least
        if np.isnan(least).all():  # an iteration converged at no alpha
            return least[:1]
        return np.fmin.reduce(shared_curve(self.errors), keepdims=True)


@dataclass(frozen=True)
class Choice:
    grid: Vector
    alpha: Vector  # (t,)
    #: The least alpha whose results must be accurate: of those given, or else of those chosen.
    least: float
    selection: Selection | None = None
    criterion_error: ErrorEstimate = ErrorEstimate(0.0)  # noqa: RUF009
    _: KW_ONLY
    #: The criterion at each target's alpha: its own, or with a shared alpha the mean over all.
    errors: Vector = field(default_factory=lambda: np.zeros(0))
    rounding: Vector = field(default_factory=lambda: np.zeros(0))  #: that of the `errors`
    components: Components | None = None  #: for PCR, in place of an alpha

    def error_estimate(self, spectrum: Spectrum, accuracy: Accuracy) -> ErrorEstimate:
        return max(ErrorEstimate(accuracy.worst_at(spectrum, self.least)), self.criterion_error)


def given_choices(searches: list[Search], spectra: list[Spectrum]) -> list[Choice]:
    """For each part, where no criterion is to choose alpha."""
    truncation = searches[0].truncation
    components = None if truncation is None else truncation.choose(spectra)
    choices = []
    for search, spectrum in zip(searches, spectra, strict=True):
        given = search.alphas if components is None else components.alpha(spectrum)
        alpha = np.full(len(spectrum.residual), given)
        choices.append(Choice(np.unique(alpha), alpha, alpha.min(), components=components))
    return choices


def check_rows(n: int, n_unpenalised: int) -> None:
    if n <= max(n_unpenalised, 1):
        raise ValueError(
            f"Choosing alpha needs more rows than unpenalised coefficients, and at least two, but "
            f"the data has {counted(n, 'sample')}. Add rows, or fit Ridge with a given alpha."
        )


def choose(
    search: Search,
    spectra: list[Spectrum],
    grid: Vector,
    curves: list[Curve],
    evaluate: Criterion | None,
) -> list[Choice]:
    """Choose alpha on one grid, for parts that each have their own spectrum and curve.

    GCV and REML need only the `spectra`, and the other criteria only the `curves` on the `grid`.
    With `evaluate`, the curves get a point at a shared alpha that lies between those of the grid.
    """
    choices = _by_criterion(search, spectra, grid, curves, evaluate)
    if not search.is_auto or search.criterion == "reml":
        return choices

    unsound = [
        spectrum.fits_most_rows(choice.alpha)
        for spectrum, choice in zip(spectra, choices, strict=True)
    ]
    if not any(each.any() for each in unsound):
        return choices
    spectra = [without_false_perfection(each, grid) for each in spectra]
    by_reml = _by_criterion(replace(search, criterion="reml"), spectra, grid, [], None)
    if not search.per_target:
        return by_reml
    return list(map(partial(_mixed, search), choices, by_reml, unsound))


def mean_error(search: Search, choices: list[Choice]) -> float:
    """The criterion at the chosen alphas, averaged over the targets of all parts."""
    if not search.per_target:
        return float(choices[0].errors[0])
    return float(shared_curve(*(choice.errors[None] for choice in choices))[0])


def _by_criterion(
    search: Search,
    spectra: list[Spectrum],
    grid: Vector,
    curves: list[Curve],
    evaluate: Criterion | None,
) -> list[Choice]:
    def by_formula(alphas: Vector) -> list[Curve]:
        return [Curve(_formula(search, each, alphas), np.zeros(len(alphas))) for each in spectra]

    def mean(curves: list[Curve]) -> Matrix:
        return shared_curve(*(curve.errors for curve in curves))[:, None]

    if not search.reads_rows:
        evaluate = by_formula
        curves = by_formula(grid)
    if search.per_target:
        return [
            _choice(search, grid, curve, _own_minima(search, spectrum, grid, curve.errors))
            for spectrum, curve in zip_longest(spectra, curves)
        ]
    found = _minima(search, grid, mean(curves), lambda alphas: mean(by_formula(alphas)))
    if evaluate is not None and found.alpha not in grid:
        (at,) = grid.searchsorted(found.alpha)
        grid = np.insert(grid, at, found.alpha)
        curves = [a.with_points(at, b) for a, b in zip(curves, evaluate(found.alpha), strict=True)]
        found = on_grid(grid, mean(curves))
    return [_choice(search, grid, curve, found) for curve in curves]


def _formula(search: Search, spectrum: Spectrum, alphas: Vector) -> Matrix:
    if search.criterion == "reml":
        return spectrum.reml(alphas, search.dispersion)
    return spectrum.gcv(alphas, search.evenness)


def _minima(
    search: Search, grid: Vector, errors: Matrix, evaluate: Callable[[Vector], Matrix]
) -> Minima:
    """Those of some curves. If they are a formula's, `evaluate` gives them at other alphas."""
    coarse = on_grid(grid, errors)
    if not search.refines:
        return coarse
    if search.reads_rows:
        return between_points(grid, errors)
    best = best_points(errors)
    is_inside = (best > 0) & (best < len(grid) - 1)
    if not is_inside.any():
        return coarse
    finer = finer_grid(grid, best[is_inside])
    return Minima(*np.where(is_inside, between_points(finer, evaluate(finer)), coarse))


def _own_minima(search: Search, spectrum: Spectrum, grid: Vector, errors: Matrix) -> Minima:
    found = [
        _minima(search, grid, curves, partial(_formula, search, tile))
        for tile, curves in in_tiles(spectrum, errors)
    ]
    return Minima(*np.hstack(found))


def _mixed(search: Search, first: Choice, by_reml: Choice, is_reml: Mask) -> Choice:
    """The `first` criterion's choice for each target, except where REML takes over."""
    assert first.selection is not None
    assert by_reml.selection is not None
    alpha = np.where(is_reml, by_reml.alpha, first.alpha)
    errors = np.where(is_reml, by_reml.errors, first.errors)
    selection = replace(
        first.selection,
        errors=per_target(np.where, is_reml, by_reml.selection.errors, first.selection.errors),
        own_errors=errors,
        by_reml=is_reml.astype(np.float64),
        on_edge=is_on_edge(search, alpha),
    )
    return replace(
        first,
        alpha=alpha,
        least=alpha.min() if search.alphas is None else first.least,
        selection=selection,
        criterion_error=(by_reml if is_reml.all() else first).criterion_error,
        errors=errors,
    )


def _choice(search: Search, grid: Vector, curve: Curve, found: Minima) -> Choice:
    t = curve.errors.shape[1]
    alpha = np.full(t, found.alpha)
    errors = np.full(t, found.error)
    order = grid.argsort()
    rounding = np.interp(alpha, grid[order], curve.rounding[order])
    # The results at all the given alphas must be accurate, or else only those at the chosen ones.
    is_automatic = search.alphas is None
    least = (alpha if is_automatic else grid).min()
    error_estimate = ErrorEstimate((rounding if is_automatic else curve.rounding).max())
    if search.criterion == "loo":
        cause = "leave-one-out meets a row that is far out, or far heavier than others"
        error_estimate = ErrorEstimate(error_estimate.error, cause)
    selection = Selection(
        str(search.criterion),
        curve.errors,
        curve.fold_errors,
        search.per_target,
        is_on_edge(search, alpha),
        scoring=search.score_name,
        own_errors=errors if search.per_target else None,
    )
    return Choice(grid, alpha, least, selection, error_estimate, errors=errors, rounding=rounding)


def is_on_edge(search: Search, alpha: Vector) -> bool:
    """Whether a better alpha than these may lie beyond the given ones."""
    return search.alphas is not None and any(count_on_edges(search.alphas, alpha))


def count_on_edges(grid: Vector, alpha: Vector) -> tuple[int, int]:
    """How many targets have the least alpha of the grid, and the largest. Nothing lies beyond 0."""
    low = grid.min()
    high = grid.max()
    if low == high:
        return 0, 0
    return int(((alpha == low) & (low > 0)).sum()), int((alpha == high).sum())


def edge_note(grid: Vector, alpha: Vector, per_target: bool) -> str:
    """On a choice among given alphas that is `on_edge`."""
    counts = zip(count_on_edges(grid, alpha), ("least", "largest"), strict=True)
    ends = " and ".join(f"the {end} for {count:,}" for count, end in counts if count)
    whose = f" It is {ends} of the {len(alpha):,} targets." if per_target and len(alpha) > 1 else ""
    return (
        f"The best alpha is on the edge of the given alphas ({grid.min():.3g} to {grid.max():.3g}),"
        f" so a better one may lie beyond.{whose} Widen them, or pass alphas=None."
    )
