"""The criterion as far as an iteration knows it, and whether that settles its minimum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.linalg.probes import standard_error
from dridge.selection.grid import shared_curve
from dridge.selection.refining import best_points
from dridge.selection.search import Search
from dridge.solvers.krylov.estimates import Residuals, TestErrors, Traces
from dridge.solvers.krylov.grid import SearchGrid
from dridge.spectral.spectrum import reml_of, uneven_charge

#: A criterion that differs by less than this is as good.
_SLIGHT = 1e-3


class Curves(NamedTuple):
    """The criterion at every alpha of the grid."""

    errors: Matrix  # (a, t)
    converged: Mask
    #: What is minimised, as a logarithm or on a like scale: a difference of 0.001 is 0.1%.
    relative: Matrix
    noise: Matrix  #: what each probe alone would add to that
    by_reml: Mask  #: for each target or for all, whether its criterion is REML

    def best(self, among: Mask) -> Indices:
        """For each `relative` curve, the best of these alphas that has converged."""
        return best_points(np.where((among & self.converged)[:, None], self.relative, np.inf))


@dataclass
class Criterion:
    """It follows its three estimates, as the search records more in them."""

    search: Search
    grid: SearchGrid
    n_samples: int
    n_contrasts: int  #: the rows, less the unpenalised columns
    residuals: Residuals
    traces: Traces
    tests: TestErrors

    def gcv(self) -> Matrix:
        left = (self.n_contrasts - self.traces.mean)[:, None]
        return self.n_samples * self.residuals.rss / np.where(left > 0, left**2, np.nan)

    def curves(self) -> Curves:
        first = self._curves_of(self.search.criterion)
        if not (self.search.is_auto and first.converged.any()):
            return first
        # A smaller alpha has more degrees of freedom, so one that converges later changes nothing.
        is_unsound = self.traces.mean[first.best(self.grid.candidates)] > self.n_contrasts / 2
        if not is_unsound.any():
            return first
        reml = self._curves_of("reml")
        if is_unsound.all():
            return reml
        return Curves(
            np.where(is_unsound, reml.errors, first.errors),
            first.converged & reml.converged,
            np.where(is_unsound, reml.relative, first.relative),
            first.noise + reml.noise,
            is_unsound,
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def _curves_of(self, criterion: str | None) -> Curves:
        search = self.search
        traces = self.traces
        n = self.n_samples
        n_contrasts = self.n_contrasts
        converged = self.residuals.converged & traces.converged
        if criterion == "folds":
            converged = self.tests.converged
            noise = 0 * traces.samples
            errors = self.tests.pooled
            relative = np.log(self._to_minimise(errors))
            if search.scoring is not None:
                # A score may be flat for a long way before it improves, as squared errors are not.
                errors = self.tests.mean_loss
                perfect = 0 if search.scoring.name == "neg_mean_squared_error" else -1
                shortfall = np.log(self._to_minimise(np.maximum(errors - perfect, EPS)))
                relative = np.hstack([relative, shortfall])
        elif criterion == "reml":
            exact = traces.log_determinants(self.grid.nodes, traces.converged)
            hints = traces.log_determinants(self.grid.nodes, np.isfinite(traces.mean))
            converged &= np.isfinite(exact[:, 0])
            samples = np.where(np.isfinite(exact), exact, hints)
            noise = samples / n_contrasts
            log_determinant = samples.mean(axis=1)[:, None]
            errors = reml_of(self.residuals.total, log_determinant, n_contrasts, search.dispersion)
            relative = 2 / n_contrasts * self._to_minimise(errors)
        else:
            left = n_contrasts - traces.mean
            noise = 2 * traces.samples * (1 / left + (1 / search.evenness - 1) / n)[:, None]
            errors = self.gcv() * uneven_charge(n - left, n, search.evenness)[:, None]
            relative = np.log(self._to_minimise(errors))
        relative[relative == -np.inf] = 0  # a constant target has one criterion at every alpha
        return Curves(errors, converged, relative, noise, np.array([criterion == "reml"]))

    def _to_minimise(self, errors: Matrix) -> Matrix:
        return errors if self.search.per_target else shared_curve(errors)[:, None]

    def is_enclosed(self, n_columns: int, bulk: float, margin: float) -> bool:
        """Whether every minimum has converged down to `margin` times less, and no hint lies lower.

        A curve need go no further if it is flat over its lowest decade, far below the `bulk` of d².
        """
        curves = self.curves()
        chosen = self.grid.candidates
        if curves.by_reml.all() and n_columns < self.n_contrasts:
            chosen = chosen & (self.grid.alphas > 0)  # it is infinite at 0
        alphas = self.grid.alphas[chosen, None]
        relative = curves.relative[chosen]
        converged = curves.converged[chosen, None]
        if not converged.any():
            return False
        best = best_points(np.where(converged, relative, np.inf))
        position = np.arange(len(alphas))[:, None]
        gaps = ~converged & ((alphas >= alphas[best, 0] / margin) | (position == best + 1))
        last = np.flatnonzero(converged)[-1]
        above = np.flatnonzero(converged & (alphas >= 9.9 * alphas[last]))
        if alphas[last] <= bulk / 100 and len(above):
            gaps[last:, abs(relative[last] - relative[above[-1]]) <= _SLIGHT] = False
        is_lower = relative < relative[best, np.arange(len(best))] - _SLIGHT
        return not (gaps | is_lower).any()

    def risk_of_choice(self) -> float:
        """Above 1, the probes may have led to an alpha that is noticeably worse than the best.

        Their standard errors must then be so many times smaller.
        """
        curves = self.curves()
        known = curves.converged & self.grid.candidates
        if self.search.criterion == "folds" or not known.any():
            return 0.0
        # REML is a log-likelihood, in which a difference of 1 matters however many rows there are.
        allowed = min(5e-4, 2 / self.n_contrasts if curves.by_reml.all() else 1)
        worst = 0.0
        bests = curves.best(known)
        for best in np.unique(bests):
            relative = curves.relative[:, bests == best]
            lead: Vector = (relative[known] - relative[best]).min(axis=1)
            errors = standard_error(
                curves.noise[known] - curves.noise[best], self.traces.probes.total
            )
            worst = max(worst, (3 * errors / (lead + allowed)).max())
        return worst
