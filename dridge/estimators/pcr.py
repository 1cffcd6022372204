"""Principal component regression, from the decomposition that ridge regression uses."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Self

import numpy as np
from sklearn.utils import Tags

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location, Matrix
from dridge.core.by_target import per_target
from dridge.estimators import parameters
from dridge.estimators.base import LinearRegressor, like_y, only_init
from dridge.estimators.formulas import with_formula
from dridge.estimators.parameters import Standardize
from dridge.estimators.ridge import df_and_noise
from dridge.results.solution import Solution
from dridge.selection.search import Search
from dridge.selection.truncation import Truncation
from dridge.solvers.problem import FitConfig
from dridge.spectral.components import truncated_gcv
from dridge.spectral.spectrum import Spectrum


@only_init
@dataclass(eq=False, repr=False)
class PCR(LinearRegressor):
    """Principal component regression: least squares on the leading principal components of X.

    Ridge multiplies each component by d²/(d² + α). This multiplies it by 1 or by 0. It takes the
    same inputs as `Ridge`, and makes the same passes over them.

    Parameters
    ----------
    n_components : int, optional
        How many components to keep, or all that there are if the rank of X is lower. By default,
        the number with the least GCV, averaged over the targets. If that is over half of the rows'
        degrees of freedom, those are kept whose d² exceeds the alpha that REML chooses.
    fit_intercept : bool
        Whether to fit an intercept. Without one, X is not centred.
    standardize : bool
        Whether the components are those of the columns divided by their standard deviations.
        Coefficients are in the data's units either way.
    solver : {"auto", "gram", "tsqr", "dual"}
    missing : {"raise", "drop", "per_target", "mean"}
    formula : str, optional
        As for `Ridge`.

    Attributes
    ----------
    coef_, intercept_, n_samples_, n_dropped_, n_features_in_, feature_names_in_, solver_, plan_
        As for `Ridge`.
    n_components_ : int
        How many components were kept.
    criterion_ : {"gcv", "weighted gcv", "reml"}
        What decided that, if it was not given.
    df_ : float
        The same number, as the degrees of freedom that `Ridge` has too.
    noise_variance_ : float or ndarray of shape (n_targets,)
    cv_errors_ : ndarray of shape (rank + 1,) or (rank + 1, n_targets)
        GCV with 0, 1, … components. It is NaN where the fit passes through every row.
    """

    n_components: int | None = None
    _: KW_ONLY
    fit_intercept: bool = True
    standardize: Standardize = False
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None

    def fit(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, out: Location | None = None
    ) -> Self:
        """Fit to X and y. The components are those of the weighted rows.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, out=out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        count = self.n_components
        if count is not None:
            count = parameters.whole_number("n_components", count, 0)
            if count > features.width:
                raise ValueError(
                    f"n_components is {count:,}, but X has only {features.width:,} feature(s). "
                    "Ask for no more."
                )
        search = Search(None, truncation=Truncation(count), is_auto=count is None)
        config = parameters.base_config(self, search, ("auto", "gram", "tsqr", "dual"))
        config = parameters.with_standardization(config, self.standardize, features)
        config = with_formula(config, features)
        if config.factors is not None:
            raise ValueError(
                "PCR has no penalty to spare terms from. Take the | out of the formula."
            )
        return config

    def _attributes(self, solution: Solution) -> dict[str, object]:
        components = solution.components
        assert components is not None
        most = max(part.decomposition("PCR").spectrum.rank for part in solution.each_part)
        df, noise = solution.of_parts(df_and_noise)
        gcv = partial(_gcv_up_to, most)
        errors = solution.of_parts(lambda part: per_target(gcv, part.decomposition("PCR").spectrum))
        attributes = {
            **super()._attributes(solution),
            "n_components_": components.number,
            "df_": df if solution.parts else float(components.number),
            "noise_variance_": like_y(noise, solution.targets),
            "cv_errors_": like_y(errors, solution.targets),
        }
        if self.n_components is None:
            attributes["criterion_"] = components.criterion
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # The leading components need not be those that y depends on.
        tags.regressor_tags.poor_score = self.n_components is not None
        return tags


def _gcv_up_to(most: int, spectrum: Spectrum) -> Matrix:
    """With 0 to `most` components. It is NaN beyond the rank of these rows."""
    return np.pad(
        truncated_gcv(spectrum), ((0, most - spectrum.rank), (0, 0)), constant_values=np.nan
    )
