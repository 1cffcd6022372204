"""What an iteration knows so far at each alpha: RSS, the traces, and each split's test error.

Alphas descend, and so converge in about their order. A value that has not converged is only a
hint of where to look. One that has not been tried is NaN.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.linalg.lanczos import SolutionSums
from dridge.linalg.probes import Probes
from dridge.selection.fold_errors import refuse_no_tests
from dridge.selection.scoring import ScoreTotals
from dridge.solvers.problem import FitConfig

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


@dataclass
class Traces:
    """Each probe's estimate of Σ d²/(d² + α), the hat matrix's trace on `n_contrasts` directions.

    A probe v of the columns gives vᵀA(A + αI)⁻¹v. One of the rows is fitted as a target is.
    """

    alphas: Vector
    n_contrasts: int
    probes: Probes
    of_rows: bool
    floor: float  #: as in `ShiftedLanczos`

    def __post_init__(self) -> None:
        self._ceilings = np.zeros(0)  #: the most that each probe could give
        self._values = np.zeros((len(self.alphas), 0))
        self.done: Mask = self._values.astype(bool)

    @property
    def count(self) -> int:
        return len(self._ceilings)

    def add(self, ceilings: Vector) -> None:
        """Make room for further probes."""
        further = ((0, 0), (0, len(ceilings)))
        self._ceilings = np.append(self._ceilings, ceilings)
        self._values = np.pad(self._values, further, constant_values=np.nan)
        self.done = np.pad(self.done, further)

    def record(self, which: Indices, probes: slice, sums: SolutionSums) -> None:
        ceilings = self._ceilings[probes]
        errors = sums.error + sums.rounding
        if self.of_rows:
            values = sums.fit
            errors += 8 * EPS * ceilings
        else:
            values = self.probes.length - self.alphas[which, None] * sums.fit
            errors *= np.maximum(self.alphas[which, None], self.floor)
        trace = values.mean(axis=1)
        allowed = _TRACE_ERROR * np.minimum(trace, ceilings.mean() - trace)
        self._values[which, probes] = values
        self.done[which, probes] = (errors.mean(axis=1) <= allowed)[:, None]

    @property
    def has_begun(self) -> Mask:
        """Where the first probes have converged."""
        return self.done[:, 0]

    @property
    def converged(self) -> Mask:
        """Where all the probes that were tried have."""
        return self.has_begun & (self.done | np.isnan(self._values)).all(axis=1)

    @property
    def samples(self) -> Matrix:
        """Shape (alphas, probes). A probe that was not tried at an alpha has the others' mean."""
        values = np.nan_to_num(self._values)
        ceilings = np.where(np.isnan(self._values), 0, self._ceilings)
        with np.errstate(invalid="ignore"):
            share = (values.sum(axis=1) / ceilings.sum(axis=1))[:, None]
        # Dividing by the probes' own ceilings keeps the estimate between 0 and `n_contrasts`.
        return self.n_contrasts * share + (values - share * ceilings)

    @property
    def mean(self) -> Vector:
        return self.samples.mean(axis=1)

    def log_determinants(self, nodes: Indices, is_known: Mask) -> Matrix:
        """Σ log(1 + d²/α), which is the trace's integral over log α from infinity down.

        The `nodes` are evenly spaced, from far above the largest d². It is NaN beyond those down
        to which the trace `is_known`.
        """
        nodes = nodes[np.logical_and.accumulate(is_known[nodes])]
        found = np.full_like(self._values, np.nan)
        if len(nodes) > 1:
            within = self.alphas >= self.alphas[nodes[-1]]
            depths = -np.log(self.alphas[within])
            samples = self.samples[nodes]
            spline = make_interp_spline(depths[nodes], samples, k=min(len(nodes) - 1, 5))
            found[within] = samples[0] + spline.antiderivative()(depths)
        return found


class TestErrors:
    """Σ w e² over each split's test rows, and minus any score. Shapes (splits, alphas, t)."""

    def __init__(self, n_alphas: int, squares: Matrix, n_tested: Vector, config: FitConfig) -> None:
        self.n_tested = n_tested
        self._squares = squares
        self.scoring = scoring = config.search.scoring
        self.sums, self._losses = np.full((2, len(n_tested), n_alphas, squares.shape[1]), np.nan)
        #: Of the totals that it takes. Those for a correlation have what R² needs too.
        self.kind = None if scoring is None else scoring.totals_kind or "correlation"
        self._scored = [i for i, n in enumerate(n_tested) if scoring and scoring.is_defined(n)]
        if len(n_tested) and not (self._scored if scoring else n_tested.any()):
            refuse_no_tests()
        self.converged: Mask = np.zeros(n_alphas, bool)
        # The aim is errors within 10⁴ tol, as for coefficients.
        self._allowed = (1e3 * max(config.tol, 1e-12)) ** 2

    def record(self, which: Indices, sums: Matrix, totals: tuple[ScoreTotals, ...]) -> None:
        self.sums[:, which] = sums
        scoring = self.scoring
        t = sums.shape[2]
        for i in self._scored:
            assert scoring is not None
            found = totals[i].moments
            if scoring.totals_kind is None and found is not None:
                losses = scoring.of_sums(sums[i], found.weight[0], found.yy[:t, 0])
            else:
                losses = scoring.of_totals(totals[i], t)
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
    def mean_loss(self) -> Matrix:
        return self._losses[self._scored].mean(axis=0)

    @property
    def of_each(self) -> Matrix:
        if self.scoring is not None:
            return self._losses
        return self.sums / np.where(self.n_tested > 0, self.n_tested, np.nan)[:, None, None]
