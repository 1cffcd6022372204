"""Kernel ridge regression at a given alpha, and at one that is chosen from the data."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from numpy.typing import ArrayLike

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location
from dridge.estimators import parameters
from dridge.estimators.base import only_init
from dridge.estimators.kernel_model import KernelRegressor
from dridge.estimators.parameters import CrossValidation, Scorer, Seed
from dridge.results.solution import Solution
from dridge.solvers.problem import FitConfig


@only_init
@dataclass(eq=False, repr=False)
class KernelRidge(KernelRegressor):
    """Kernel ridge regression: minimises Σ wᵢ (yᵢ − b₀ − f(xᵢ))² + α ‖f‖².

    It is also the mean of a Gaussian process with the covariance σ²·k, and with the noise
    variance σ²·α / wᵢ in row i. X, y and the weights may be in memory or not.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The penalty, on scikit-learn's scale.
    kernel : str or callable
        "linear", "poly" or "polynomial", "rbf", "laplacian", "matern32", "matern52", "cosine",
        "chi2", "additive_chi2", "sigmoid" or "precomputed". A callable takes two blocks of rows
        and returns a value for each pair of their rows; or, far more slowly, two single rows.
    gamma : float, optional
        As in scikit-learn, and 1 / length scale for the Matérn kernels. None is 1 / n_features,
        and 1 for "chi2".
    degree, coef0 : float
        Of "poly", (gamma · x·z + coef0) ** degree, and of "sigmoid", tanh(gamma · x·z + coef0).
    kernel_params : dict, optional
        Keyword arguments for a callable kernel.
    fit_intercept : bool
        Whether to fit b₀, which is never penalised.
    signal_variance : float, optional
        σ². By default each target's is estimated by maximum likelihood.
    solver : {"auto", "exact", "cg", "nystrom"}
        "exact" factors the kernel matrix. "cg" gives the same predictions without holding it.
        "nystrom" approximates it from landmark rows. "auto" is "exact" if that fits, else "cg".
    n_components : int
        The number of landmarks, for "nystrom".
    random_state : int or numpy.random.RandomState, optional
        Decides which rows are the landmarks.
    tol, max_iter : float, int
        "cg" stops at this relative residual, or after this many passes over the tiles. It then
        warns, or raises an error if "auto" chose it.
    missing : {"raise", "drop", "per_target", "mean"}
        As for `Ridge`.

    Attributes
    ----------
    X_fit_ : ndarray of shape (n_rows, n_features)
        The training rows that count, or the landmarks. Under "precomputed", their positions.
        Predictions need them, so a saved or pickled kernel model holds them too.
    dual_coef_ : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The prediction is k(X, X_fit_) @ dual_coef_ + intercept_.
    intercept_ : float or ndarray of shape (n_targets,)
    signal_variance_, noise_variance_ : float or ndarray of shape (n_targets,)
        σ² and σ²·α.
    log_marginal_likelihood_ : float
        Summed over the targets. "cg" does not give it.
    n_iter_ : int
        The iterations of "cg"; 1 for the other solvers.
    n_samples_, n_dropped_, n_features_in_, feature_names_in_, solver_, plan_
        As in `Ridge`.
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    kernel: str | Callable[..., ArrayLike] = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, object] | None = None
    fit_intercept: bool = False
    signal_variance: float | None = None
    solver: str = "auto"
    n_components: int = 2000
    random_state: Seed = None
    tol: float = 1e-8
    max_iter: int | None = 1000
    missing: str = "raise"

    def fit(
        self, X: Input, y: Input, sample_weight: Input = None, *, out: Location | None = None
    ) -> Self:
        """Fit to X and y. Rows of weight 0 are ignored, whatever they hold.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, out=out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = parameters.given_alpha(self, targets, "KernelRidgeCV")
        config = parameters.base_config(self, search, ("auto", "exact", "cg", "nystrom"))
        config = parameters.with_iteration_limits(config, self)
        return replace(config, kernel=self._kernel_options(features))


@only_init
@dataclass(eq=False, repr=False)
class KernelRidgeCV(KernelRegressor):
    """Kernel ridge regression with alpha and gamma chosen from the data.

    One decomposition for each gamma gives every alpha. It takes the parameters of `KernelRidge`
    from `kernel` on, less `tol` and `max_iter`, and has its attributes too, less `n_iter_`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        The candidates. By default, a grid that spans the kernel matrix's spectrum; alpha is then
        refined between its points, except by leave-one-out.
    gammas : array of shape (n_gammas,), optional
        The candidates. By default there is only `gamma`.
    cv : {"auto", "loo", "gcv", "reml"}, None, int, splitter or list of splits
        The criterion, as in `RidgeCV`, except that "auto" starts from leave-one-out.
    scoring : str or scorer, optional
        As in `RidgeCV`.
    alpha_per_target : bool
        Whether each target gets its own alpha. They always share gamma.
    solver : {"auto", "exact", "nystrom"}
        "auto" is "exact".

    Attributes
    ----------
    alpha_, criterion_, cv_errors_, fold_errors_, best_score_
        As in `RidgeCV`, at the chosen gamma.
    gamma_ : float or None
        None for a kernel that has no gamma.
    gamma_errors_ : ndarray of shape (n_gammas,)
        The criterion of each gamma at its own best alpha, averaged over the targets.
    path_
        `alphas`, `df`, `rss`, `gcv`, `singular_values` and `filter_factors`, at the chosen gamma.
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    gammas: ArrayLike | None = None
    cv: CrossValidation = "auto"
    scoring: Scorer = None
    alpha_per_target: bool = False
    kernel: str | Callable[..., ArrayLike] = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, object] | None = None
    fit_intercept: bool = False
    signal_variance: float | None = None
    solver: str = "auto"
    n_components: int = 2000
    random_state: Seed = None
    missing: str = "raise"

    def fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and y, and choose alpha and gamma. Folds keep each of the `groups` whole.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, groups, out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = parameters.alpha_search(self, first="loo")
        config = parameters.base_config(self, search, ("auto", "exact", "nystrom"))
        return replace(config, kernel=self._kernel_options(features, self.gammas))

    def _attributes(self, solution: Solution) -> dict[str, object]:
        assert solution.kernel is not None
        kernel = solution.kernel.expansion.kernel
        return {
            **super()._attributes(solution),
            "gamma_": kernel.gamma if kernel.has_gamma else None,
            "gamma_errors_": solution.kernel.gamma_errors,
        }
