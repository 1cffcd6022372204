"""GCV, REML and held-out errors by elimination, which takes a factorization for each alpha."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.core.by_target import axes
from dridge.elimination.dependence import are_unsettled
from dridge.elimination.system import Elimination, Factorized, by_band
from dridge.linalg.roots import root_of_gram, whiten
from dridge.selection.grid import even_grid
from dridge.selection.unestimable import UnestimableError
from dridge.spectral.bands import BandSystem, Point
from dridge.spectral.spectrum import reml_of, uneven_charge
from dridge.summaries.statistics import Statistics

#: The step in log α of a central difference.
STEP = 1e-4
#: At an alpha of so many times its squares, a band's df tells what is left of those squares.
_FAR = 1e4


class EliminatedBands(BandSystem):
    """`band_of` is as in `Bands`, and `unit` is the ridge where every band has an alpha of 1."""

    target_arrays = ("targets", "y_squares")

    def __init__(self, elimination: Elimination, band_of: Indices, unit: Vector) -> None:
        self.elimination = elimination
        self.band_of = np.append(band_of, -1)
        self.n_bands = max(int(band_of.max()) + 1, 1)
        self.unit = unit
        self.n_samples = elimination.statistics.n_samples
        self.n_contrasts = self.n_samples - elimination.n_unpenalised
        self.y_squares = elimination.yy
        self.targets = np.arange(len(elimination.yy))
        self.noise = elimination.rounding.noise

    @classmethod
    def of_one_alpha(cls, elimination: Elimination, unit: Vector) -> "EliminatedBands":
        return cls(elimination, np.where(unit[:-1] > 0, 0, -1), unit)

    def prepare_search(self) -> None:
        elimination = self.elimination
        largest = elimination.counts.largest
        if self.unit[largest.start] and elimination.may_factor:
            elimination.counts.group(elimination.unit[largest], elimination.spare_bytes)

    @cached_property
    def scaled_squares(self) -> Vector:
        """Of each penalised column, and 0 for the others."""
        return self.elimination.left_squares / np.where(self.unit > 0, self.unit, np.inf)

    @cached_property
    def sizes(self) -> Vector:  # type: ignore[override]
        whole = self._by_band(self.scaled_squares)
        if self.elimination.n_unpenalised <= self.elimination.penalty.fit_intercept:
            return whole
        alphas = _FAR * np.where(whole > 0, whole, 1.0)
        left = alphas * self._df(self.factorized(alphas)).mean(axis=1)
        return np.where((left > 1e-7 * whole) & (whole > 0), left, 0.0)

    def _by_band(self, values: Vector) -> Vector:
        return by_band(values, self.band_of, self.n_bands)

    def _of_targets(self, values: Matrix) -> Matrix:
        return np.transpose([self._by_band(each) for each in values.T])

    def _df(self, factorized: Factorized) -> Matrix:
        return factorized.df(self.band_of, self.n_bands)

    def ridge(self, alphas: Vector) -> Vector:
        return self.unit * alphas[self.band_of]

    def factorized(self, alphas: Vector) -> Factorized:
        for_inverse = self.elimination.penalises_levels
        return self.elimination.at(self.ridge(alphas), for_inverse=for_inverse)

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        try:
            return self._at(alphas, slopes=slopes)
        except np.linalg.LinAlgError:
            return None

    def _at(self, alphas: Vector, *, slopes: bool) -> Point:
        factorized = self.factorized(alphas)
        fit = factorized.fit(self.targets)
        pull = factorized.ridge[:, None] * fit
        total = factorized.total(fit, self.targets)
        penalties = self._of_targets(pull * fit)
        draws = self._df(factorized)
        df = draws.mean(axis=1)
        df_error = draws.std(axis=1) / np.sqrt(max(draws.shape[1] - 1, 1))
        log_determinant = factorized.log_determinant()
        found = None
        if slopes:
            of_rss = 2 * self._of_targets(pull * factorized.solve(pull))
            del factorized
            # By symmetry, all the df fall with one band's alpha as that band's df do with all.
            lower, higher = (self._df(self.factorized(alphas * np.exp(s))) for s in (-STEP, STEP))
            found = of_rss, (lower - higher).mean(axis=1) / (2 * STEP)
        rss = total - penalties.sum(axis=0)
        residual_df = self.n_contrasts - df.sum()
        return Point(total, penalties, log_determinant, df, rss, residual_df, found, df_error)

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        factorized = self.factorized(alphas)
        fit = factorized.fit(self.targets)
        pull = factorized.ridge[:, None] * fit
        found = np.diag(self._of_targets(pull * fit) @ weights)
        for band in range(self.n_bands):
            moved = factorized.solve(pull * (self.band_of == band)[:, None])
            found[band] -= self._of_targets(pull * moved) @ weights
        return found


@dataclass(frozen=True)
class AlphaByAlpha:
    """It stands in for a `Spectrum` where alpha is chosen. It is NaN where A is singular."""

    system: EliminatedBands  #: with one band
    targets: Indices
    points: dict[float, Point | None] = field(default_factory=dict)

    by_target = axes("targets")
    removed = None
    has_few_spare_rows = False

    @classmethod
    def of(cls, elimination: Elimination, unit: Vector) -> "AlphaByAlpha":
        return cls(EliminatedBands.of_one_alpha(elimination, unit), np.arange(len(elimination.yy)))

    @property
    def n_samples(self) -> int:
        return self.system.n_samples

    @property
    def n_unpenalised(self) -> int:
        return self.system.elimination.n_unpenalised

    def _along(self, alphas: Vector, value: Callable[[Point], Vector | float]) -> Matrix:
        """Shape (a, t)."""
        found = np.full((len(alphas), len(self.system.targets)), np.nan)
        for row, alpha in zip(found, alphas, strict=True):
            if alpha not in self.points:
                self.points[alpha] = self.system.at(np.array([alpha]), slopes=False)
            point = self.points[alpha]
            if point is not None:
                row[:] = value(point)
        return found[:, self.targets]

    def df(self, alphas: Vector) -> Vector:
        """That of the penalised columns."""
        return self._along(alphas, lambda point: point.df[0])[:, 0]

    def rss(self, alphas: Vector) -> Matrix:
        return self._along(alphas, lambda point: np.maximum(point.rss, 0))

    def at_own(self, alpha: Vector) -> tuple[Vector, Vector]:
        """The `df` and the RSS of each target at its own alpha, for which it alone is solved."""
        if not np.ptp(alpha):
            return self.df(alpha[:1]).repeat(len(alpha)), self.rss(alpha[:1])[0]
        df, rss = np.full((2, len(alpha)), np.nan)
        system = copy.copy(self.system)
        for each in np.unique(alpha):
            is_own = alpha == each
            system.targets = self.targets[is_own]
            point = system.at(np.array([each]), slopes=False)
            if point is not None:
                df[is_own] = point.df[0]
                rss[is_own] = np.maximum(point.rss, 0)
        return df, rss

    def fits_most_rows(self, alpha: Vector) -> Mask:
        half = self.system.n_contrasts / 2
        if np.count_nonzero(self.system.unit) <= half:
            return np.zeros(len(alpha), bool)
        return self.at_own(alpha)[0] > half

    def gcv(self, alphas: Vector, evenness: float = 1.0) -> Matrix:
        n = self.n_samples
        trace = self.n_unpenalised + self.df(alphas)[:, None]
        residual_df = np.where(trace < n, n - trace, np.nan)
        return n * self.rss(alphas) / residual_df**2 * uneven_charge(trace, n, evenness)

    def reml(self, alphas: Vector, dispersion: float | None = None) -> Matrix:
        count = self.system.n_contrasts

        def of_point(point: Point) -> Vector:
            with np.errstate(divide="ignore", invalid="ignore"):
                return reml_of(np.maximum(point.total, 0), point.log_determinant, count, dispersion)

        return self._along(alphas, of_point)

    def largest_square(self) -> float:
        """A bound on the largest d²."""
        elimination = self.system.elimination
        squares = self.system.scaled_squares
        of_factors = sum(squares[factor].max() for factor in elimination.counts.factors)
        return float(2 * of_factors + squares[elimination.numbers].sum())

    def _least_square_of_numbers(self) -> float:
        """About the least d² where numbers are nearly dependent, on each other or on a factor."""
        elimination = self.system.elimination
        unit = self.system.unit
        numbers = elimination.numbers
        norms = elimination.norms
        largest = 0.0
        for factor in elimination.counts.factors[:-1]:
            weights = elimination.counts.weights[factor, None]
            means = elimination.xx[factor] / np.where(weights > 0, weights, np.inf)
            within = elimination.xx[numbers] - means.T @ elimination.xx[factor]
            directions = whiten(
                root_of_gram(within, norms, elimination.rounding, len(norms)), norms
            )
            # Each direction moves the fit by 1, at the cost of its own penalty and the levels'.
            penalty = np.diag(unit[numbers]) + means.T * unit[factor] @ means
            largest = max(largest, float(np.sum(directions * (penalty @ directions))))
        return 1 / largest if largest else np.inf

    def automatic_grid(self, dispersion: float | None = None) -> Vector:
        """As wide as a spectrum's, with bounds from the columns' squares in place of d²."""
        system = self.system
        squares = system.scaled_squares
        if not squares.any():
            return np.ones(1)
        highest = 1e4 * self.largest_square()
        lowest = 1e-3 * min(squares[squares > 0].min(), self._least_square_of_numbers())
        # The estimate of Hoerl, Kennard and Baldwin says whether the best alpha may lie lower.
        for _ in range(3):
            point = system.at(np.array([lowest]), slopes=False)
            if point is None:
                break
            signal = point.penalties[0] * point.residual_df
            rss = (
                point.rss
                if dispersion is None
                else np.full_like(signal, dispersion * point.residual_df)
            )
            wanted = lowest * point.df[0] * rss[signal > 0] / signal[signal > 0] / 100
            if wanted.min(initial=lowest) >= lowest:
                break
            lowest = max(wanted.min(), lowest / 1000)
        return even_grid(np.log10(lowest), np.log10(highest))


class HeldOutCounts:
    """A `TestSet` of rows that are known by a sparse summary."""

    def __init__(self, train: Elimination, unit: Vector, test: Statistics) -> None:
        self.train = train
        self.unit = unit
        self.test = test
        self.n_samples = test.n_samples
        self._errors: dict[float, float] = {}
        self._refuse_unestimable()

    def _refuse_unestimable(self) -> None:
        train = self.train
        vector, sizes = train.at(self.unit * train.squares.max(initial=1)).null_vector
        coef = vector[:-1, None]
        intercept = np.zeros(1)
        if train.penalty.fit_intercept:
            means = train.statistics.x_mean.value
            intercept = vector[-1:] - means[train.numbers] @ coef[train.numbers]
        mean = self.test.x_mean
        squares = self.test.sparse_gram.squares_of(coef)
        squares += mean.weight * (intercept + mean.value @ coef) ** 2
        if are_unsettled(squares, 1e-6 * mean.weight * np.square(vector * sizes).max()).any():
            raise UnestimableError(self._lacking(vector * sizes))

    def _lacking(self, shares: Vector) -> int:
        """The place among the unpenalised columns of one that the test rows need in vain."""
        train = self.train
        is_new = (train.squares[:-1] == 0) & (self.test.scatter.x_squares > 0)
        scores = np.where(is_new, np.inf, abs(shares[:-1]))
        return int(np.argmax(scores[~train.is_penalised[:-1]]))

    def squared_errors(self, alphas: Vector) -> Matrix:
        test = self.test
        gram = test.sparse_gram
        targets = np.arange(test.n_targets)
        errors = np.full((len(alphas), len(targets)), np.nan)
        for row, alpha in zip(errors, alphas, strict=True):
            try:
                factorized = self.train.at(alpha * self.unit)
                fit = factorized.fit(targets)
            except np.linalg.LinAlgError:
                continue
            self._errors[alpha] = factorized.error_estimate(fit, targets).error
            coef, intercept = factorized.coefficients(fit, targets)
            gap = test.y_mean.value - intercept - coef @ test.x_mean.value
            along = np.einsum("ji,ij->j", coef, gram.xy)
            row[:] = gram.yy - 2 * along + gram.squares_of(coef.T) + gram.weight * gap**2
        self.train.forget()
        return np.maximum(errors, 0)

    def rounding(self, alphas: Vector) -> Vector:
        """Of alphas that `squared_errors` has been asked for."""
        return np.array([self._errors.get(alpha, np.inf) for alpha in alphas])
