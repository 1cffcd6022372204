"""What every fitted kernel model has: its attributes, its predictions and its score."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dridge.core.arrays import Indices, Input, Matrix
from dridge.core.by_target import in_memory, per_target, take
from dridge.design.data import Data
from dridge.estimators.base import Regressor, like_y, per_row
from dridge.estimators.new_levels import blank_unseen, spans_with_unseen
from dridge.results.kernel import Expansion, KernelFit
from dridge.results.solution import Solution
from dridge.scans.filled import means_and_stds
from dridge.scans.rowwise import RowFunction
from dridge.solvers.kernel.predict import (
    KernelPrediction,
    KernelPredictionWithStd,
    predict_by_kernel,
)


class NotFactoredError(ValueError, AttributeError):
    """A result that the model's solver does not give. `hasattr` takes it for absence."""


def _why_not_given(fit: KernelFit, solver: str) -> str:
    """The rest of a sentence that starts with the name of a result."""
    kernel = fit.expansion.kernel
    if solver == "cg":
        return (
            'needs a factor of the kernel matrix, which solver="cg" does not make. Fit with '
            'solver="exact", or with solver="nystrom" for an approximation.'
        )
    if solver == "nystrom" and not kernel.may_be_indefinite:
        return (
            "needs sums that were left out when this model was saved or pickled: its targets "
            "differ in few rows, which those sums would give away. Fit it again."
        )
    why = "is not positive semi-definite, so it is no covariance"
    if kernel.name == "precomputed" and fit.log_likelihood is not None:
        why = "gives no k(x, x) of new rows"
    return f'has no meaning here: the "{kernel.name}" kernel {why}.'


def _without_origin(expansion: Expansion, solver: str) -> Expansion:
    """For the kernel as the user knows it, not shifted."""
    origin = expansion.kernel.origin
    if expansion.kernel.name != "linear" or origin is None:
        return expansion
    expansion = dataclasses.replace(expansion, intercept=expansion.intercept_about(0.0))
    if solver != "nystrom":  # its coefficients sum to 0, and so need no row for the origin
        return expansion
    coef = per_target(_with_minus_sum, expansion.coef)
    return dataclasses.replace(expansion, rows=np.vstack([expansion.rows, origin]), coef=coef)


def _with_minus_sum(coef: Matrix) -> Matrix:
    return np.vstack([coef, -coef.sum(axis=0)])


class KernelRegressor(Regressor):
    kernel: str | Callable[..., ArrayLike]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @property
    def _kernel_fit(self) -> KernelFit:
        assert self._solution.kernel is not None
        return self._solution.kernel

    def _attributes(self, solution: Solution) -> dict[str, object]:
        fit = solution.kernel
        assert fit is not None
        expansion = _without_origin(fit.expansion, solution.solver)
        targets = solution.targets
        has_intercept = solution.penalty.fit_intercept
        return {
            **super()._attributes(solution),
            "X_fit_": expansion.rows,
            "dual_coef_": like_y(expansion.coef, targets),
            "intercept_": like_y(expansion.intercept, targets) if has_intercept else 0.0,
            "signal_variance_": like_y(fit.signal_variance, targets),
            "noise_variance_": like_y(fit.signal_variance * solution.alpha, targets),
        }

    @property
    def log_marginal_likelihood_(self) -> float:
        """The log density of y under the Gaussian process, summed over the targets."""
        check_is_fitted(self)
        fit = self._kernel_fit
        if fit.log_likelihood is None:
            why = _why_not_given(fit, self._solution.solver)
            raise NotFactoredError(f"log_marginal_likelihood_ {why}")
        return float(fit.log_likelihood[self._solution.sample_counts > 0].sum())

    def predict(self, X: Input, *, return_std: bool = False) -> Any:
        """Predict for each row of X: lazily for zarr, paths and Dask input, and else at once.

        With `return_std`, also returns the posterior standard deviation of the function at each
        row. It includes the intercept's share and leaves out the noise.
        """
        data = self._open_like_training(X)
        targets = self._solution.targets
        if not return_std:
            return per_row(predict_by_kernel(data, self._kernel_fit.expansion), data, targets)

        def function(part: Solution, own: Indices | slice) -> RowFunction:
            fit = part.kernel
            assert fit is not None
            if fit.posterior is None:
                raise NotFactoredError(f"return_std {_why_not_given(fit, part.solver)}")
            return KernelPredictionWithStd(in_memory(fit), part.alpha)

        t = targets.width
        both = means_and_stds(data, self._of_plain_fits(function))
        stds = blank_unseen(both[:, t:], data, spans_with_unseen(data))
        return per_row(both[:, :t], data, targets), per_row(stds, data, targets)

    def _predictor(self, data: Data, targets: slice) -> tuple[Data, RowFunction]:
        return data, KernelPrediction(take(self._kernel_fit.expansion, targets))

    def _n_terms(self) -> int:
        return len(self._kernel_fit.expansion.rows)
