"""What an iteration knows so far at each alpha: RSS, the traces, and each split's test error.

Alphas descend, and so converge in about their order. A value that has not converged is only a
hint of where to look. One that has not been tried is NaN.
"""

import numpy as np
from scipy.interpolate import make_interp_spline

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.linalg.lanczos import SolutionSums
from dridge.selection.scoring import ScoreTotals, Scoring

#: The bound on the relative error at which RSS and the traces have converged. The errors
#: themselves are far smaller, and so below what the probes leave.
_RSS_ERROR = 5e-4
_TRACE_ERROR = 1e-3
#: The share of RSS that rounding may be, as it is a difference.
_RSS_ROUNDING = 1e-3


class Residuals:
    """RSS, and RSS plus the penalty, of the fit to all the rows. Shapes (alphas, t)."""

    def __init__(self, alphas: Vector, squares: Vector) -> None:
        self.alphas = alphas
        self.squares = squares
        self.rss, self.total, self.error = np.full((3, len(alphas), len(squares)), np.nan)
        self.converged: Mask = np.zeros(len(alphas), bool)
        self.cancelled: Mask = np.zeros(len(alphas), bool)  #: where RSS is lost in rounding

    def record(self, which: Indices, sums: SolutionSums) -> None:
        total = self.squares - sums.fit
        rss = total - self.alphas[which, None] * sums.norm
        lost = np.any(sums.rounding + 8 * EPS * self.squares > _RSS_ROUNDING * rss, axis=1)
        self.cancelled[which] = lost
        self.converged[which] = (sums.error <= _RSS_ERROR * rss).all(axis=1) & ~lost
        self.rss[which], self.total[which] = np.where(lost[:, None], np.nan, [rss, total])
        self.error[which] = sums.error

    @property
    def is_rough(self) -> Mask:
        """Whether RSS is known to a percent."""
        return (self.error <= 0.01 * self.rss).all(axis=1) | self.cancelled


class Traces:
    """Each probe's estimate of Σ d²/(d² + α), the hat matrix's trace on `n_contrasts` directions.

    A probe v of the columns gives vᵀA(A + αI)⁻¹v. One of the rows is fitted as a target is.
    """

    def __init__(self, alphas: Vector, n_contrasts: int, floor: float, *, of_rows: bool) -> None:
        self.alphas = alphas
        self.n_contrasts = n_contrasts
        self.floor = floor
        self.of_rows = of_rows
        self.squares = np.zeros(0)
        self._values = np.zeros((len(alphas), 0))
        self.done: Mask = np.zeros((len(alphas), 0), bool)

    def add(self, squares: Vector) -> slice:
        """Make room for probes of these squared norms."""
        count = len(self.squares)
        shape = (len(self.alphas), len(squares))
        self.squares = np.append(self.squares, squares)
        self._values = np.hstack([self._values, np.full(shape, np.nan)])
        self.done = np.hstack([self.done, np.zeros(shape, bool)])
        return slice(count, len(self.squares))

    def record(self, which: Indices, probes: slice, sums: SolutionSums) -> None:
        alphas = self.alphas[which, None]
        squares = self.squares[probes]
        values = sums.fit
        errors = sums.error + sums.rounding + 8 * EPS * squares * self.of_rows
        if not self.of_rows:
            values = squares - alphas * values
            errors = np.maximum(alphas, self.floor) * errors
        left = (squares.mean() if self.of_rows else self.n_contrasts) - values.mean(axis=1)
        allowed = _TRACE_ERROR * np.minimum(values.mean(axis=1), left)
        self._values[which, probes] = values
        self.done[which, probes] = (errors.mean(axis=1) <= allowed)[:, None]

    @property
    def converged(self) -> Mask:
        """Where all the probes that were tried have."""
        return self.done[:, 0] & (self.done | np.isnan(self._values)).all(axis=1)

    @property
    def samples(self) -> Matrix:
        """Shape (alphas, probes). A probe that was not tried at an alpha has the others' mean."""
        tried = ~np.isnan(self._values)
        values = np.nan_to_num(self._values)
        squares = self.squares * tried if self.of_rows else self.n_contrasts * tried
        with np.errstate(invalid="ignore"):
            share = (values.sum(axis=1) / squares.sum(axis=1))[:, None]
        # Dividing by the probes' own norms keeps the estimate between 0 and `n_contrasts`.
        return self.n_contrasts * share + (values - share * squares)

    def log_determinants(self, nodes: Indices) -> Matrix:
        """Σ log(1 + d²/α), which is the trace's integral over log α from infinity down.

        It is NaN below the `nodes`, which are evenly spaced, from far above the largest d².
        """
        samples = self.samples
        found = np.full(self._values.shape, np.nan)
        if len(nodes) > 1:
            depths = -np.log(self.alphas[nodes])
            within = self.alphas >= self.alphas[nodes[-1]]
            spline = make_interp_spline(depths, samples[nodes], k=min(len(nodes) - 1, 5))
            found[within] = samples[nodes[0]] + spline.antiderivative()(
                -np.log(self.alphas[within])
            )
        return found


class TestErrors:
    """Σ w e² over each split's test rows, and minus any score. Shapes (splits, alphas, t)."""

    def __init__(
        self, n_alphas: int, squares: Matrix, n_tested: Vector, tol: float, scoring: Scoring | None
    ) -> None:
        self.n_tested = n_tested
        self._squares = squares
        self.scoring = scoring
        self.sums, self._losses = np.full((2, len(n_tested), n_alphas, squares.shape[1]), np.nan)
        #: Of the tallies that it takes. Those for a correlation have what R² needs too.
        self.kind = None if scoring is None else scoring.tallies or "correlation"
        self._scored = [i for i, n in enumerate(n_tested) if scoring and scoring.is_defined(n)]
        self.converged: Mask = np.zeros(n_alphas, bool)
        # The aim is errors within 10⁴ tol, as for coefficients.
        self._allowed = (1e3 * max(tol, 1e-12)) ** 2

    def record(self, which: Indices, sums: Matrix, tallies: tuple[ScoreTotals, ...]) -> None:
        self.sums[:, which] = sums
        scoring = self.scoring
        t = sums.shape[2]
        for i in self._scored:
            assert scoring is not None
            if scoring.tallies is None and (found := tallies[i].agreement) is not None:
                losses = scoring.of_sums(sums[i], found.weights[0], found.squares[0, :t])
            else:
                losses = scoring.of_tally(tallies[i], t)
            self._losses[i, which] = losses

    def is_accurate(self, which: Indices, errors: Matrix) -> Mask:
        """Whether solutions with these `errors`, of shape (alphas, splits · t), are good enough."""
        known = np.nan_to_num(self.sums[:, which].sum(axis=0), nan=np.inf)
        scale = np.clip(known[:, None], 1e-6 * self._squares, self._squares)
        return (errors <= self._allowed * scale.reshape(errors.shape)).all(axis=1)

    @property
    def pooled(self) -> Matrix:
        return self.sums.sum(axis=0) / self.n_tested.sum()

    @property
    def criterion(self) -> Matrix:
        return self.pooled if self.scoring is None else self._losses[self._scored].mean(axis=0)

    @property
    def of_each(self) -> Matrix:
        if self.scoring is not None:
            return self._losses
        return self.sums / np.where(self.n_tested > 0, self.n_tested, np.nan)[:, None, None]
