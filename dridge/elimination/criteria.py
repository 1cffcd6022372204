"""GCV, REML and held-out errors by elimination, which takes a factorization for each alpha."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import eye_array

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.core.by_target import axes
from dridge.elimination.dependence import are_unsettled
from dridge.elimination.system import Elimination, Factorized
from dridge.linalg.roots import root_of_gram, whiten
from dridge.selection.grid import even_grid
from dridge.selection.unestimable import UnestimableError
from dridge.spectral.bands import BandSystem, Point
from dridge.spectral.spectrum import reml_of, uneven_charge
from dridge.spectral.sums import column_dots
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
        self.n_bands = n_bands = max(int(band_of.max()), 0) + 1
        #: A row for each band, which is 1 for its columns. The last column of `eye` has no 1.
        self.bands = eye_array(n_bands, n_bands + 1, format="csc")[:, self.band_of]
        self.unit = unit
        self.n_samples = elimination.statistics.n_samples
        self.n_unpenalised = elimination.fixed_df + elimination.penalty.fit_intercept
        self.n_contrasts = self.n_samples - self.n_unpenalised
        self.y_squares = elimination.yy
        self.targets = np.arange(len(elimination.yy))
        self.noise = elimination.rounding.noise
        self._points: dict[tuple[bytes, bytes], Point] = {}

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
        whole = self.bands @ self.scaled_squares
        if self.elimination.fixed_df <= 0:
            return whole
        alphas = _FAR * np.where(whole > 0, whole, 1.0)
        left = alphas * self._df(alphas)
        return np.where((left > 1e-7 * whole) & (whole > 0), left, 0.0)

    def ridge(self, alphas: Vector) -> Vector:
        return self.unit * alphas[self.band_of]

    def _factorized(self, alphas: Vector) -> Factorized:
        for_inverse = self.elimination.penalises_levels
        return self.elimination.at(self.ridge(alphas), for_inverse=for_inverse)

    def _draws_of_df(self, factorized: Factorized) -> Matrix:
        """Shape (bands, draws), as in `Schur`."""
        of_levels = factorized.levels.df(self.band_of, self.n_bands)
        return of_levels + self.bands @ factorized.df_of_numbers()[:, None]

    def _df(self, alphas: Vector) -> Vector:
        return self._draws_of_df(self._factorized(alphas)).mean(axis=1)

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        try:
            return self._at(alphas, self.targets, slopes=slopes)
        except np.linalg.LinAlgError:
            return None

    def _at(self, alphas: Vector, targets: Indices, *, slopes: bool) -> Point:
        factorized = self._factorized(alphas)
        fit = factorized.fit(targets)
        pull = factorized.ridge[:, None] * fit
        total = factorized.total(fit, targets)
        penalties = self.bands @ (pull * fit)
        draws = self._draws_of_df(factorized)
        df = draws.mean(axis=1)
        df_error = draws.std(axis=1) / np.sqrt(max(draws.shape[1] - 1, 1))
        log_determinant = factorized.log_determinant()
        found = None
        if slopes:
            of_rss = 2 * (self.bands @ (pull * factorized.solve(pull)))
            del factorized
            # By symmetry, all the df fall with one band's alpha as that band's df do with all.
            fall = self._df(alphas * np.exp(-STEP)) - self._df(alphas * np.exp(STEP))
            found = of_rss, fall / (2 * STEP)
        rss = total - penalties.sum(axis=0)
        residual_df = self.n_contrasts - df.sum()
        return Point(total, penalties, log_determinant, df, rss, residual_df, found, df_error)

    def point(self, alphas: Vector, targets: Indices) -> Point:
        """The fit, remembered, with no negative sum of squares. NaN where A is singular."""
        key = alphas.tobytes(), targets.tobytes()
        if key not in self._points:
            try:
                point = self._at(alphas, targets, slopes=False)
            except np.linalg.LinAlgError:
                nan = np.full((len(alphas), len(targets)), np.nan)
                point = Point(nan[0], nan, np.nan, nan[:, 0], nan[0], np.nan, None)
            point.total[point.total < 0] = 0
            point.rss[point.rss < 0] = 0
            self._points[key] = point
        return self._points[key]

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        factorized = self._factorized(alphas)
        fit = factorized.fit(self.targets)
        pull = factorized.ridge[:, None] * fit
        found = np.diag(self.bands @ (pull * fit) @ weights)
        for row, alone in zip(found, np.diag(alphas), strict=True):
            moved = factorized.solve(self.ridge(alone)[:, None] * fit)
            row -= self.bands @ (pull * moved) @ weights
        return found


def targets_by_alphas(alphas: Matrix) -> Iterator[tuple[Vector, Indices]]:
    """Each distinct row, with the targets that have it."""
    for each in np.unique(alphas, axis=0):
        yield each, np.flatnonzero((alphas == each).all(axis=1))


@dataclass(frozen=True)
class AlphaByAlpha:
    """Stands in for a `Spectrum` where alpha is chosen. Its curves are NaN where A is singular."""

    system: EliminatedBands  #: with one band
    targets: Indices

    by_target = axes("targets")
    removed = None
    has_few_spare_rows = False

    @classmethod
    def of(cls, elimination: Elimination, unit: Vector) -> "AlphaByAlpha":
        system = EliminatedBands(elimination, np.where(unit[:-1] > 0, 0, -1), unit)
        return cls(system, system.targets)

    @property
    def n_samples(self) -> int:
        return self.system.n_samples

    @property
    def n_unpenalised(self) -> int:
        return self.system.n_unpenalised

    def _points(self, alphas: Vector) -> list[Point]:
        return [self.system.point(alpha, self.targets) for alpha in alphas[:, None]]

    def df(self, alphas: Vector) -> Vector:
        """The degrees of freedom at each alpha, not counting the intercept."""
        of_penalised = np.concatenate([point.df for point in self._points(alphas)])
        return self.system.elimination.fixed_df + of_penalised

    def rss(self, alphas: Vector) -> Matrix:
        return np.array([point.rss for point in self._points(alphas)])

    def at_own(self, alpha: Vector) -> tuple[Vector, Vector]:
        """The penalised columns' df and the RSS of each target, at its own `alpha`."""
        df = np.empty(len(alpha))
        rss = np.empty(len(alpha))
        for each, own in targets_by_alphas(alpha[:, None]):
            point = self.system.point(each, self.targets[own])
            df[own] = point.df
            rss[own] = point.rss
        return df, rss

    def fits_most_rows(self, alpha: Vector) -> Mask:
        half = self.system.n_contrasts / 2
        if np.count_nonzero(self.system.unit) <= half:
            return np.zeros(len(alpha), bool)
        return self.at_own(alpha)[0] > half

    def gcv(self, alphas: Vector, evenness: float = 1.0) -> Matrix:
        n = self.n_samples
        left = np.array([[point.residual_df] for point in self._points(alphas)])
        charge = uneven_charge(n - left, n, evenness)
        return n * self.rss(alphas) / np.where(left > 0, left, np.nan) ** 2 * charge

    def reml(self, alphas: Vector, dispersion: float | None = None) -> Matrix:
        points = self._points(alphas)
        total = np.array([point.total for point in points])
        log_determinant = np.array([[point.log_determinant] for point in points])
        with np.errstate(divide="ignore", invalid="ignore"):
            return reml_of(total, log_determinant, self.system.n_contrasts, dispersion)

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
        """A grid as wide as a spectrum's, with bounds from the columns' squares in place of d²."""
        squares = self.system.scaled_squares
        if not squares.any():
            return np.ones(1)
        highest = 1e4 * self.largest_square()
        lowest = 1e-3 * min(squares[squares > 0].min(), self._least_square_of_numbers())
        # The estimate of Hoerl, Kennard and Baldwin says whether the best alpha may lie lower.
        for _ in range(3):
            point = self.system.point(np.array([lowest]), self.targets)
            signal = point.penalties[0] * point.residual_df
            rss = point.rss if dispersion is None else dispersion * point.residual_df
            wanted = lowest * point.df[0] * rss / np.where(signal > 0, signal, np.nan) / 100
            if not (wanted < lowest).any():
                break
            lowest = max(np.nanmin(wanted), lowest / 1000)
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
        intercept = train.centring @ vector
        mean = self.test.x_mean
        squares = self.test.sparse_gram.squares_of(coef)
        squares += mean.weight * (intercept + mean.value @ coef) ** 2
        shares = abs(vector * sizes)
        if are_unsettled(squares, 1e-6 * mean.weight * shares.max() ** 2).any():
            # Name an unpenalised column that the test rows need in vain.
            is_new = (train.squares[:-1] == 0) & (self.test.scatter.x_squares > 0)
            scores = np.where(is_new, np.inf, shares[:-1])
            raise UnestimableError(int(np.argmax(scores[~train.is_penalised[:-1]])))

    def squared_errors(self, alphas: Vector) -> Matrix:
        test = self.test
        gram = test.sparse_gram
        targets = np.arange(test.n_targets)
        errors = np.full((len(alphas), len(targets)), np.nan)
        for row, alpha in zip(errors, alphas, strict=True):
            solved = self.train.solve(alpha * self.unit, targets)
            if solved is None:
                continue
            coef, intercept, self._errors[alpha], _ = solved
            gap = test.y_mean.value - intercept - coef @ test.x_mean.value
            along = column_dots(coef.T, gram.xy)
            row[:] = gram.yy - 2 * along + gram.squares_of(coef.T) + gram.weight * gap**2
        self.train.forget()
        return np.maximum(errors, 0)

    def rounding(self, alphas: Vector) -> Vector:
        """Of alphas that `squared_errors` has been asked for."""
        return np.array([self._errors.get(alpha, np.inf) for alpha in alphas])
