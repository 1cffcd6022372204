"""The methods of a ridge model that follow from its decomposition."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Input
from dridge.core.errors import check_choice
from dridge.core.on_demand import da
from dridge.design.clusters import cluster_inputs
from dridge.design.data import Data
from dridge.engine import Executor
from dridge.estimators.base import LinearModel, LinearRegressor, per_row
from dridge.estimators.coef_table import check_level, coef_table
from dridge.estimators.new_levels import (
    blank_unestimated,
    blank_unseen,
    spans_with_unseen,
    with_unseen_slopes,
)
from dridge.estimators.offsets import plus_offset
from dridge.results.solution import Solution
from dridge.results.uncertainty import coef_errors, uncertainty_of, with_basis
from dridge.scans.filled import means_and_stds
from dridge.scans.influence import Leverage, PredictionWithStd
from dridge.scans.predict import Prediction
from dridge.scans.rowwise import RowFunction, map_rows
from dridge.spectral.covariance import KINDS, covariance_bytes, covariance_of

if TYPE_CHECKING:
    import pandas as pd


class Uncertain(LinearModel):
    """A model whose coefficients have a posterior that is normal, or is taken to be."""

    def _linear_with_stds(self, data: Data) -> tuple[Array | da.Array, Array | da.Array]:
        solution = self._solution
        coef, intercept = self._coefficients()
        unseen = spans_with_unseen(data)

        def function(part: Solution, own: Indices | slice) -> RowFunction:
            mean = Prediction(coef if part is solution else coef[own], intercept[own])
            uncertainty = uncertainty_of(part, "return_std")
            variances = uncertainty.row_variances(part.alpha, unseen, _most_rows(data))
            return PredictionWithStd(variances, uncertainty.dispersion(), mean)

        both = means_and_stds(data, self._of_plain_fits(function))
        both = blank_unestimated(both, data, solution)
        stds = both[:, len(coef) :]
        if unseen:
            left_out = solution.left_out()
            without_prior = tuple(span for span in unseen if left_out[:, slice(*span)].any())
            stds = blank_unseen(stds, data, without_prior)
        return both[:, : len(coef)], with_unseen_slopes(stds, data, solution)

    def coef_covariance(self, kind: str = "posterior") -> np.ndarray:
        """The covariance of the coefficients, in the data's units. It takes alpha as known.

        Parameters
        ----------
        kind : {"posterior", "sampling"}
            "posterior" is σ²A⁻¹, with A the penalised Gram matrix and σ² `noise_variance_`: the
            uncertainty if the penalty is a true prior. "sampling" is σ²A⁻¹XᵀWXA⁻¹: how the
            estimate varies with the noise, which ignores its bias.

        Returns
        -------
        ndarray of shape (n_features, n_features), or (n_targets, n_features, n_features)
            One that exceeds the memory budget is refused. `coef_std` needs no such matrix.
        """
        check_choice("kind", kind, KINDS)
        t, p = self._solution.coef.shape
        work = f"The {p:,} × {p:,} covariance" + (f" of each of {t:,} targets" if t > 1 else "")

        def of_part(part: Solution) -> np.ndarray:
            fit = with_basis(part, "coef_covariance")
            count = t if part is self._solution else 2 * t
            n_bytes = covariance_bytes(fit, count if t > 1 else 0)
            memory = Executor.start(here=True).estimate(work, n_bytes)
            memory.require("coef_std gives standard errors without it.")
            covariance = covariance_of(fit)
            if len(part.alpha) == 1:
                found = covariance.matrix(part.alpha[0], kind)[None]
            else:
                found = np.empty((len(part.alpha), p, p))
                for alpha in np.unique(part.alpha):
                    found[part.alpha == alpha] = covariance.matrix(alpha, kind)
            with np.errstate(invalid="ignore"):  # no noise, times an infinite variance
                found *= uncertainty_of(part, "coef_covariance").dispersion()[:, None, None]
            return found

        found = self._solution.of_plain_fits(of_part)
        for covariance, left_out in zip(found, self._solution.left_out(), strict=True):
            covariance[left_out] = np.nan
            covariance[:, left_out] = np.nan
        return found[0] if t == 1 else found

    def coef_std(self, kind: str = "posterior") -> np.ndarray:
        """The standard error of each coefficient, shaped like `coef_`.

        It is the root of the diagonal of `coef_covariance(kind)`, found without that matrix.
        It is 0 for a reference level, and NaN where the chosen alpha leaves a column out.
        """
        check_choice("kind", kind, KINDS)
        columns = np.arange(self._solution.features.width)
        found = coef_errors(self._solution, columns, kind, "coef_std")
        return found[0] if len(found) == 1 else found

    def _coef_table(
        self,
        X: Input,
        rows: dict[str, Input],
        robust: bool,
        cluster: Input,
        level: float,
        levels: bool,
    ) -> pd.DataFrame:
        """`rows` has the inputs beside X, by role."""
        solution = self._solution
        check_choice("robust", robust, (False, True))
        check_choice("levels", levels, (False, True))
        check_level(level)
        data = None
        by = cluster_inputs(cluster, X)
        if robust or by:
            if X is None or (rows["y"] is None and self.formula is None):
                raise ValueError(
                    "Robust and clustered errors need the residuals. Pass the X, y and any weights "
                    "that the model was fitted to, as in coef_table(X, y, robust=True)."
                )
            data = self._as_fitted(self._open_like_training(X, **rows, by=by))
        return coef_table(solution, data, list(by), level, levels)

    def _as_fitted(self, data: Data) -> Data:
        """With y and the weights as the fit saw them."""
        return data


class Posterior(Uncertain, LinearRegressor):
    def predict(self, X: Input, *, return_std: bool = False) -> Any:
        """Predict for each row of X: lazily for zarr, paths and Dask input, and else at once.

        With `return_std`, also returns the posterior standard deviation of each fitted mean. It
        includes the intercept's share and an unseen level's variance, leaves out the noise, and
        takes alpha as known. It is NaN for a row whose missing values were filled in.
        """
        if not return_std:
            return super().predict(X)
        data = self._open_like_training(X)
        means, stds = self._linear_with_stds(data)
        both = plus_offset(means, data), stds
        return tuple(per_row(each, data, self._solution.targets) for each in both)

    def coef_table(
        self,
        X: Input = None,
        y: Input = None,
        sample_weight: Input = None,
        *,
        robust: bool = False,
        cluster: Input = None,
        level: float = 0.95,
        levels: bool = False,
    ) -> pd.DataFrame:
        """The coefficients with their standard errors, t tests and confidence intervals.

        With neither `robust` nor `cluster` it reads no data, and `std` is `coef_std()`. Either of
        them takes one pass over the X, y and weights that the model was fitted to. Under a penalty
        they give the sandwich around the ridge estimate, which ignores its bias.

        Parameters
        ----------
        robust : bool
            Whether the errors allow for unequal noise, as HC1 does.
        cluster : array-like of shape (n_samples,), or two of them, optional
            A label for each row, or the name of a column of X. The errors are then CR1, and allow
            for any correlation within a cluster. An unpenalised factor that is nested in the
            clusters counts as no parameters.
        level : float
            The coverage of the intervals.
        levels : bool
            Whether to list the levels of the factors that were eliminated.

        Returns
        -------
        pandas.DataFrame
            Indexed by the coefficients' names, with the columns `coef`, `std`, `t`, `p`, `low` and
            `high`. With several targets, each has a run of rows, named in the column `target`.
        """
        rows = {"y": y, "sample_weight": sample_weight}
        return self._coef_table(X, rows, robust, cluster, level, levels)

    def leverage(self, X: Input, sample_weight: Input = None) -> Any:
        """The hat matrix's diagonal for training rows, and the same form w·xᵀA⁻¹x for others.

        It is lazy like `predict`, and has a target axis only where each target has its own alpha
        or its own rows.
        """
        data = self._open_like_training(X, sample_weight=sample_weight)
        solution = self._solution
        each = self._has_alpha_per_target(solution)

        def function(part: Solution, own: Indices | slice) -> RowFunction:
            alpha = np.array(part.alpha[: None if each else 1])
            uncertainty = uncertainty_of(part, "leverage")
            return Leverage(
                uncertainty.row_variances(alpha, spans_with_unseen(data), _most_rows(data))
            )

        if each:
            return per_row(map_rows(data, self._of_plain_fits(function)), data, solution.targets)
        # Targets that share their bands' alphas are one part, which has one leverage.
        whole = solution if solution.bands is None else solution.plain_fits[0][0]
        return per_row(map_rows(data, function(whole, slice(None))), data, Schema(1, 1))

    def loo_residuals(self, X: Input, y: Input = None, sample_weight: Input = None) -> Any:
        """For each training row, y less its prediction by the fit to all the other rows.

        Pass the data and weights that the model was fitted to. It is lazy like `predict`.
        """
        data = self._open_like_training(X, y=y, sample_weight=sample_weight, for_each_row=True)

        def function(part: Solution, own: Indices | slice) -> RowFunction:
            return uncertainty_of(part, "loo_residuals").loo_residuals(_most_rows(data))

        values = map_rows(data, self._of_plain_fits(function), blank=slice(None))
        return per_row(values, data, self._solution.targets)


def _most_rows(data: Data) -> int:
    return data.X.shape[0] if data.X.counted else sys.maxsize
