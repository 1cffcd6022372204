"""What every fitted kernel model has: its attributes, its predictions and its score."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dridge.arrays import Matrix, Vector
from dridge.design.data import Data
from dridge.estimators.base import Regressor, like_y, per_row
from dridge.estimators.new_levels import blank_unseen, spans_with_unseen
from dridge.scans.filled import means_and_stds
from dridge.scans.rowwise import RowFunction, map_rows
from dridge.solvers.kernel.predict import KernelPrediction, KernelPredictionWithStd
from dridge.solvers.kernel.solution import KernelSolution


class NotFactoredError(ValueError, AttributeError):
    """A result that the model's solver does not give. `hasattr` takes it for absence."""

    def __init__(self, what: str, fit: KernelSolution) -> None:
        name = fit.expansion.kernel.name
        if fit.solver != "cg":
            why = "is not positive semi-definite, so it is no covariance"
            if name == "precomputed" and fit.log_likelihood is not None:
                why = "gives no k(x, x) of new rows"
            super().__init__(f'{what} has no meaning here: the "{name}" kernel {why}.')
            return
        super().__init__(
            f'{what} needs a factor of the kernel matrix, which solver="cg" does not make. Fit '
            'with solver="exact", or with solver="nystrom" for an approximation.'
        )


def _without_origin(fit: KernelSolution) -> tuple[Matrix, Matrix, Vector]:
    """The rows, coefficients and intercept for the kernel as the user knows it, not shifted."""
    kernel, rows, coef = fit.expansion.kernel, fit.expansion.rows, fit.expansion.coef
    if kernel.name != "linear" or kernel.origin is None:
        return rows, coef, fit.expansion.intercept
    intercept = fit.expansion.intercept - kernel.origin @ ((rows - kernel.origin).T @ coef)
    if fit.solver == "nystrom":  # the others' coefficients sum to 0, and so need no such row
        rows, coef = np.vstack([rows, kernel.origin]), np.vstack([coef, -coef.sum(axis=0)])
    return rows, coef, intercept


class KernelRegressor(Regressor):
    _solution: KernelSolution
    kernel: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _attributes(self, solution: KernelSolution) -> dict[str, Any]:
        (rows, coef, intercept), targets = _without_origin(solution), solution.targets
        return {
            **super()._attributes(solution),
            "X_fit_": rows,
            "dual_coef_": like_y(coef, targets),
            "intercept_": like_y(intercept, targets) if solution.fit_intercept else 0.0,
            "signal_variance_": like_y(solution.signal_variance, targets),
            "noise_variance_": like_y(solution.signal_variance * solution.alpha, targets),
        }

    @property
    def log_marginal_likelihood_(self) -> float:
        """The log density of y under the Gaussian process, summed over the targets."""
        check_is_fitted(self)
        if self._solution.log_likelihood is None:
            raise NotFactoredError("log_marginal_likelihood_", self._solution)
        return float(self._solution.log_likelihood.sum())

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """Predict for each row of X: lazily for zarr, paths and Dask input, and else at once.

        With `return_std`, also returns the posterior standard deviation of the function at each
        row. It includes the intercept's share and leaves out the noise.
        """
        data = self._open_like_training(X)
        fit, targets = self._solution, self._solution.targets
        if not return_std:
            return per_row(map_rows(data, KernelPrediction(fit.expansion)), data, targets)
        if fit.posterior is None:
            raise NotFactoredError("return_std", fit)
        t = targets.width
        both = means_and_stds(data, KernelPredictionWithStd(fit))
        stds = blank_unseen(both[:, t:], data, spans_with_unseen(data))
        return per_row(both[:, :t], data, targets), per_row(stds, data, targets)

    def _predictor(self, data: Data, targets: slice) -> tuple[Data, RowFunction]:
        whole = self._solution.expansion
        coef, intercept = np.ascontiguousarray(whole.coef[:, targets]), whole.intercept[targets]
        return data, KernelPrediction(dataclasses.replace(whole, coef=coef, intercept=intercept))

    def _n_terms(self) -> int:
        return len(self._solution.expansion.rows)
