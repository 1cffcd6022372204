"""Poisson, gamma and binomial regression with a ridge penalty."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location
from dridge.core.errors import check_choice, warn
from dridge.core.families import FAMILIES, Family
from dridge.design.data import Data
from dridge.estimators import parameters
from dridge.estimators.banded import bands_of
from dridge.estimators.base import only_init, per_row
from dridge.estimators.new_levels import blank_unestimated, refuse_unestimated
from dridge.estimators.parameters import CrossValidation, PenaltyFactor, Seed, Standardize
from dridge.estimators.posterior import Uncertain
from dridge.estimators.ridge import Spectral
from dridge.glm.deviance import Means, SumDeviances
from dridge.glm.fit import fit_glm
from dridge.results.solution import Solution
from dridge.scans.predict import predictor
from dridge.scans.rowwise import executor_for, map_rows
from dridge.scans.score import mean_score
from dridge.selection.bands import BandSearch
from dridge.selection.search import Search
from dridge.selection.splitting import criterion_of
from dridge.solvers.problem import TOL, FitConfig

if TYPE_CHECKING:
    import pandas as pd

#: The default limit on Newton's steps.
MAX_STEPS = 100
#: The optimiser of the bands' alphas is not held to less.
_LEAST_BAND_TOL = 1e-7


class Generalised(Spectral, Uncertain):
    """What the regressors and the classifiers of this kind share."""

    _has_link = True
    penalty_matrix: ArrayLike | sparray | spmatrix | None

    def _family(self) -> Family:
        raise NotImplementedError

    def _fit_rows(self, data: Data, config: FitConfig) -> Solution:
        return fit_glm(self._family(), data, config)

    def _choosing_config(self, features: Schema, targets: Schema) -> FitConfig:
        alphas = parameters.given_alphas(self)
        criterion = criterion_of(self.cv)
        if criterion not in ("reml", "folds"):
            raise ValueError(
                f'cv must be "reml", a number of folds, a splitter or a list of splits; got '
                f"{self.cv!r}. The other criteria are for squared errors."
            )
        labels = True if features.formula and features.formula.has_bands else self.bands
        if labels is not None and (alphas is not None or self.penalty_matrix is not None):
            raise ValueError(
                "With bands, each band's alpha is optimised freely, so there is no use for alphas "
                "or a penalty_matrix. Leave out those, or bands."
            )
        config = parameters.linear_config(self, Search(alphas, criterion), features)
        if config.solver == "cg" and (labels is not None or targets.width > 1):
            raise ValueError(
                'solver="cg" chooses one alpha for one column of y. For bands or several columns, '
                'use solver="auto".'
            )
        if labels is None:
            return config
        bands = bands_of(labels, features, config.factors)
        return replace(config, bands=BandSearch(bands, None), tol=max(config.tol, _LEAST_BAND_TOL))

    def _attributes(self, solution: Solution) -> dict[str, object]:
        assert solution.glm is not None
        attributes = super()._attributes(solution)
        tuning = solution.glm.tuning
        if tuning is None:
            return attributes
        attributes["criterion_"] = tuning.criterion
        attributes["alpha_"] = float(tuning.alpha[0]) if tuning.bands is None else tuning.alpha
        if tuning.bands is not None:
            attributes["band_names_"] = np.fromiter(tuning.bands.names, object)
        if tuning.error is not None:
            attributes["best_score_"] = -tuning.error
        return attributes

    def coef_table(
        self,
        X: Input = None,
        y: Input = None,
        sample_weight: Input = None,
        *,
        offset: Input = None,
        robust: bool = False,
        cluster: Input = None,
        level: float = 0.95,
        levels: bool = False,
    ) -> pd.DataFrame:
        """As `Ridge.coef_table`, on the scale of the link. Robust errors need the fit's `offset`.

        Where the family fixes the dispersion, the tests and intervals are from the normal
        distribution, unless the errors are clustered.
        """
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        return self._coef_table(X, rows, robust, cluster, level, levels)


class _GLMRegressor(RegressorMixin, Generalised):
    family: str

    def _family(self) -> Family:
        check_choice("family", self.family, tuple(FAMILIES))
        return FAMILIES[self.family]

    def predict(self, X: Input, *, offset: Input = None, return_std: bool = False) -> Any:
        """The mean of y for each row: lazily for zarr, paths and Dask input, and else at once.

        Without an `offset` it is 0. With `return_std`, also returns the posterior standard
        deviation on the scale of the link: that of the mean's logarithm, or of its logit.
        """
        data = self._open_like_training(X, offset=offset).with_row_count()
        solution = self._solution
        inputs, linear = predictor(data.only("X"), *self._copied_coefficients())
        if "offset" in data.sources:  # a function of the rows is given it in y's place
            inputs = inputs.with_sources(y=data.sources["offset"])
        means = map_rows(inputs, Means(linear, self._solution.family))
        means = per_row(blank_unestimated(means, data, solution), data, solution.targets)
        if not return_std:
            return means
        return means, per_row(self._linear_with_stds(data.only("X"))[1], data, solution.targets)

    def score(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, offset: Input = None
    ) -> float:
        """D²: the share of the deviance about y's mean that the model explains, from one pass."""
        data = self._open_like_training(X, y=y, sample_weight=sample_weight, offset=offset)
        refuse_unestimated(data, self._solution, "there is no score")
        inputs, linear = predictor(data, *self._copied_coefficients())
        work = SumDeviances(inputs, self._solution.family, linear)
        explained = executor_for(inputs).plan(work).run().explained
        if np.isnan(explained).any():
            warn("D² is not defined for a constant y, so its score is NaN.", UserWarning)
        return mean_score(explained)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@only_init
@dataclass(eq=False, repr=False)
class GLMRidge(_GLMRegressor):
    """A generalised linear model: minimises the weighted deviance + α Σ fⱼ (sⱼ bⱼ)².

    Each step of Newton's method is one weighted ridge fit, and so usually one pass over the data.
    It takes the parameters of `Ridge`. `tol` is that of "cg" within a step.

    Parameters
    ----------
    family : {"poisson", "gamma", "binomial"}
        "poisson" is for counts and rates, and "gamma" for positive amounts; both have the log
        link. "binomial" has the logit link: y is a share, and its weight the number of trials.
    max_iter : int
        The most steps. If they do not suffice, the fit is an error.

    Attributes
    ----------
    coef_, intercept_
        On the scale of the link.
    n_iter_ : int
        The steps that were taken.
    df_, n_samples_, n_dropped_, n_features_in_, feature_names_in_, solver_, plan_
        As for `Ridge`.
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    family: str = "poisson"
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_STEPS
    positive: bool = False
    copy_X: bool = True
    random_state: Seed = None

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        offset: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and y. The `offset` of each row, such as log(exposure), is added to its η.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, out=out, offset=offset)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        parameters.warn_of_column_vector(targets)
        search = parameters.given_alpha(self, targets, "GLMRidgeCV")
        return parameters.given_alpha_config(self, search, features)


@only_init
@dataclass(eq=False, repr=False)
class GLMRidgeCV(_GLMRegressor):
    """`GLMRidge` with alpha chosen from the data. Several targets share their alpha.

    It takes the parameters of `GLMRidge` from `family` to `max_iter`, and has its attributes too.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        The candidates. By default alpha is free under REML, and under folds a power of 10^⅛.
    cv : "reml", int, splitter or list of splits
        REML is that of each step's weighted fit, and adds no pass. Folds are scored by their
        deviance, and are all fitted in the same passes.
    bands : True or list of shape (n_features,), optional
        Gives each band of columns its own alpha. A list has a label for each column, and True
        takes the bands that `BandedRidgeCV` has by default. REML finds the alphas, and folds
        then choose one factor for them all.

    Attributes
    ----------
    alpha_ : float, or ndarray of shape (n_bands,)
    band_names_ : ndarray of shape (n_bands,)
        Only with bands.
    criterion_ : {"reml", "folds"}
    best_score_ : float
        Only with folds: minus the mean deviance of the held-out rows.
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    family: str = "poisson"
    cv: CrossValidation = "reml"
    bands: bool | Collection[Hashable] | None = None
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_STEPS

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        offset: Input = None,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """As `GLMRidge.fit`, and choose alpha. Folds keep each of the `groups` whole."""
        return self._fit(X, y, sample_weight, groups, out, offset=offset)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        parameters.warn_of_column_vector(targets)
        return self._choosing_config(features, targets)
