"""Ridge regression at a given alpha, and at one that is chosen from the data."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location, Matrix
from dridge.core.errors import each_warning_once, warn
from dridge.estimators import parameters
from dridge.estimators.base import Estimator, LinearModel, each_or_shared, like_y, only_init
from dridge.estimators.incremental import Incremental
from dridge.estimators.parameters import CrossValidation, PenaltyFactor, Scorer, Seed, Standardize
from dridge.estimators.posterior import Posterior
from dridge.fit.other_alpha import at_alpha
from dridge.results.solution import Solution
from dridge.solvers.problem import MAX_ITER, TOL, FitConfig

Given = TypeVar("Given", bound=LinearModel)


def df_and_noise(solution: Solution) -> Matrix:
    """The degrees of freedom and the noise variance of a fit to one set of rows. Shape (2, t)."""
    figures = solution.figures("df_")
    if figures.estimated and not solution.estimated:  # else the fit has said so
        warn(figures.estimated, UserWarning)
    return np.array([figures.df, figures.noise_variance])


class Spectral(Estimator):
    """It works out `df_` at its first use, and `noise_variance_` too unless it has a link."""

    def __getattr__(self, name: str) -> Any:
        # Not properties, or a notebook would make the decomposition to list them.
        if name == "df_" or (name == "noise_variance_" and not self._has_link):
            solution = self._solution
            if solution.positive:
                raise AttributeError(f"{name} has no meaning under positive=True.")
            if solution.whole_path is not None:
                with each_warning_once():
                    df, noise = solution.of_parts(df_and_noise)
                per_target = self._has_alpha_per_target(solution)
                # One of the two may have been assigned.
                self.__dict__.setdefault("df_", each_or_shared(solution.targets, per_target, df))
                if not self._has_link:
                    self.__dict__.setdefault("noise_variance_", like_y(noise, solution.targets))
        return super().__getattr__(name)


def with_alpha(model: LinearModel, cls: type[Given], alpha: ArrayLike) -> Given:
    """`model` as a fitted `cls`, with the parameters that the two share."""
    solution = model._solution
    known = {**model.get_params(deep=False), "positive": solution.positive, "alpha": alpha}
    other = cls(**{name: known[name] for name in cls().get_params() if name in known})
    alphas = parameters.given_alpha(other, solution.targets, f"{cls.__name__}CV").alphas
    assert alphas is not None
    formula = solution.features.formula
    if formula is not None and formula.suits_only_least_squares and alphas.any():
        raise ValueError(
            "At an alpha of 0 the formula's interactions have other columns than under a penalty. "
            "Fit again at the other alpha."
        )
    return other._adopt(at_alpha(solution, np.resize(alphas, solution.targets.width)))


class _Regression(Spectral, Posterior, Incremental):
    def with_alpha(self, alpha: ArrayLike) -> "Ridge":
        """The fitted `Ridge` at another alpha, or at one for each target. No data is read.

        A dual fit must have kept its basis, unless the alpha is one of `path_.alphas`.
        """
        return with_alpha(self, Ridge, alpha)


@only_init
@dataclass(eq=False, repr=False)
class Ridge(_Regression):
    """Ridge regression: minimises Σ wᵢ (yᵢ − b₀ − xᵢ·b)² + α Σ fⱼ (sⱼ bⱼ)².

    X, y and the weights may be in memory or not: see "Inputs" in the manual.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The penalty, on scikit-learn's scale. 0 gives least squares, with the smallest penalty
        where that is not unique.
    fit_intercept : bool
        Whether to fit b₀, which is never penalised.
    standardize : bool
        Whether s is each column's weighted standard deviation, and not 1. Coefficients are in the
        data's units either way.
    penalty_factor : array of shape (n_features,) or dict, optional
        f, used as given. 0 leaves a column unpenalised. A dict names blocks or columns of X, and
        the others have 1.
    penalty_matrix : dense or sparse array of shape (n_features, n_features), optional
        S, which makes the penalty α (s∘b)ᵀS(s∘b) in place of f. It is positive semi-definite, as
        `difference_penalty` gives it, and its null space is not penalised. It is solved in
        the primal, or with `solver="cg"`, which keeps a sparse S sparse.
    solver : {"auto", "gram", "tsqr", "dual", "cg"}
        "auto" takes the fastest for the shape, checks its accuracy, and if need be solves again
        by a more stable method. It takes "cg", conjugate gradients, if neither a p × p nor an
        n × n matrix fits in memory, and what is said of "cg" below then holds. It also
        iterates where that is faster on a sparse matrix. `solver_` is then "cg" too, but the model
        lacks nothing, and `tol` and `max_iter` have no effect. scikit-learn's names for solvers
        all mean "auto".
    missing : {"raise", "drop", "per_target", "mean"}
        What NaN means. "raise" makes it an error. "drop" leaves its row out, and predicts NaN.
        "per_target" does the same, but a NaN in y takes its row from that target alone. "mean"
        treats y like that too, and replaces a NaN in X by its column's mean in training.
    formula : str, optional
        Such as "y ~ log(x) + a:b". X is then a table or a frame, of which only the named columns
        are read, and y comes from the left side. See "Formulas" in the manual.
    store_basis : "auto" or bool
        Whether to keep the singular vectors, which uncertainty and leverage need. "auto" keeps
        them except in a dual fit where they are over 64 MB. "cg" finds none. Only with True does a
        saved or pickled model keep them where they show training rows, as on wide data.
    tol : float
        The relative residual at which "cg" has converged. It aims at coefficients within 10⁴
        times that, and goes further by itself where a small alpha calls for it. 0 is 1e-14.
    max_iter : int or None
        The most iterations of "cg", each a pass over the data. If they do not suffice, it
        warns, or raises an error if "auto" chose it. None is the default.
    positive : bool
        Whether to keep every coefficient from being negative. The result is exact. Such a model
        has no `df_`, noise variance, uncertainty or leverage, and "cg" cannot make it.
    copy_X, random_state
        For scikit-learn's sake. They have no effect: X is never changed, and nothing is random.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    df_ : float, or ndarray of shape (n_targets,) with an alpha for each target
        Effective degrees of freedom, not counting the intercept. Not from "cg". It and the noise
        variance need a decomposition, which a fit at one alpha makes only on their first use.
    noise_variance_ : float or ndarray of shape (n_targets,)
        RSS / (n − k), with k the trace of the hat matrix. Not from "cg".
    n_iter_ : int
        The iterations of "cg"; 1 for the other solvers.
    n_samples_, n_dropped_ : int
        The rows with a positive weight that were used, and that `missing="drop"` left out.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of X had names.
    solver_ : str
        The solver that gave the result.
    plan_
        Print it to see the passes, their blocks and memory, and the reason for each choice.
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_ITER
    positive: bool = False
    copy_X: bool = True
    random_state: Seed = None

    def fit(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, out: Location | None = None
    ) -> Self:
        """Fit to X and y. Rows of weight 0 are ignored, whatever they hold.

        With a path or URL as `out`, the model is written there, in place of an earlier model, and
        is left as `load(out, lazy=True)` gives it. Memory then hardly grows with the targets.
        """
        return self._fit(X, y, sample_weight, out=out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = parameters.given_alpha(self, targets, "RidgeCV")
        return parameters.given_alpha_config(self, search, features)


@only_init
@dataclass(eq=False, repr=False)
class RidgeCV(_Regression):
    """Ridge regression with alpha chosen from the data, and the fit along the whole path.

    It takes the parameters of `Ridge` from `fit_intercept` to `max_iter`, and has its attributes
    too. Under "cg", folds are exact to `tol`, while GCV, REML, `df_` and the noise variance are
    estimated from seeded probes. The criterion is then NaN at the small alphas that it did not
    need, `max_iter` bounds each run of the iteration, and `n_iter_` counts the passes of them all.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), optional
        The candidates. By default, a grid that spans the data's spectrum; alpha is then refined
        between its points, except by leave-one-out.
    cv : {"auto", "gcv", "loo", "reml"}, None, int, splitter or list of splits
        The criterion. "auto" is GCV, or leave-one-out where a few rows hold most of the weight,
        and REML where their choice uses over half of the rows' degrees of freedom. None is "loo".
        An int is that many contiguous folds, or `GroupKFold` if `fit` is given groups.
    scoring : str or scorer, optional
        A score to maximise in place of the squared error: "neg_mean_squared_error", "r2",
        "correlation", for classes "accuracy", or any scorer of scikit-learn's. It is averaged over
        folds. It needs held-out rows, so it makes "auto" and "gcv" mean "loo", and "reml" an error.
    gcv_mode : {None, "auto", "svd", "eigen"}
        For scikit-learn's sake. It has no effect: `solver` decides.
    store_cv_results : bool
        Whether to keep `cv_results_`. It needs "loo", and makes "auto" and "gcv" mean that.
    alpha_per_target : bool
        Whether each target gets its own alpha, and not the one that is best on average.

    Attributes
    ----------
    alpha_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
    criterion_ : str, or ndarray of shape (n_targets,) with `alpha_per_target`
        What decided: "gcv", "reml", "loo", "weighted gcv", "folds" or "validation".
    cv_errors_ : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
        That criterion at each of `path_.alphas`. Lower is better: it is minus a score.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weighted squared error when it is left out, or with `scoring` its prediction.
    fold_errors_ : ndarray of shape (n_splits, n_alphas) or (n_splits, n_alphas, n_targets)
        Each fold's own curve. Only with folds.
    best_score_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
        Minus the criterion at `alpha_`.
    path_ : RidgePath
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: CrossValidation = "auto"
    scoring: Scorer = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_ITER

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and y, and choose alpha. Folds keep each of the `groups` whole.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, groups, out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        return parameters.linear_config(self, parameters.alpha_search(self), features)
