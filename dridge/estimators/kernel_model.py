"""What both kernel models have: the parameters of the kernel, attributes and predictions."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Input, Matrix
from dridge.core.by_target import in_memory, per_target, take
from dridge.core.errors import warn
from dridge.design.data import Data
from dridge.estimators.base import Regressor, intercept_attribute, like_y, per_row
from dridge.estimators.new_levels import blank_unseen, spans_with_unseen
from dridge.estimators.parameters import real_number, seed, whole_number
from dridge.results.kernel import Expansion, KernelFit
from dridge.results.path import checked_alphas
from dridge.results.solution import Solution
from dridge.scans.filled import means_and_stds
from dridge.scans.rowwise import RowFunction
from dridge.solvers.kernel.predict import (
    KernelPrediction,
    KernelPredictionWithStd,
    predict_by_kernel,
)
from dridge.solvers.problem import KernelOptions
from dridge.spectral.kernels import NAMES, Kernel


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

    def _kernel_options(self, features: Schema, gammas: object = None) -> KernelOptions:
        """The parameters of the kernel, checked. There is a candidate for each of the `gammas`."""
        name, function = self._kernel_function()
        if gammas is None:
            usual = 1.0 if name == "chi2" else 1 / features.width
            values = [usual if self.gamma is None else real_number("gamma", self.gamma, 0)]
        elif self.gamma is None:
            values = checked_alphas(gammas, "gammas").ravel().tolist()
        else:
            raise ValueError("gamma and gammas are both given. Give one value, or the candidates.")
        degree = real_number("degree", self.degree, 0)
        coef0 = real_number("coef0", self.coef0)
        kernels = tuple(Kernel(name, gamma, degree, coef0, None, function) for gamma in values)
        if gammas is not None and not kernels[0].has_gamma:
            raise ValueError(
                f"gammas has no meaning beside a {name} kernel. Leave it out, or use a kernel that "
                'has a gamma, such as kernel="rbf".'
            )
        if kernels[0].may_be_indefinite and self.solver in ("cg", "nystrom"):
            why = "is made already" if name == "precomputed" else "has negative eigenvalues"
            raise ValueError(
                f'solver="{self.solver}" is not for kernel="{name}", whose matrix {why}. '
                'Use solver="auto".'
            )
        variance = self.signal_variance
        return KernelOptions(
            kernels,
            None if variance is None else real_number("signal_variance", variance, positive=True),
            whole_number("n_components", self.n_components),
            seed(self.random_state) if self.solver == "nystrom" else 0,
        )

    def _kernel_function(self) -> tuple[str, Callable[..., ArrayLike] | None]:
        """The kernel's name, and the user's function if it is one."""
        kernel = self.kernel
        keywords = self.kernel_params
        if not isinstance(keywords, Mapping | None):
            raise ValueError(f"kernel_params must be a dict or None; got {keywords!r}.")
        if callable(kernel):
            return "callable", partial(kernel, **keywords) if keywords else kernel
        if not (isinstance(kernel, str) and kernel in NAMES):
            raise ValueError(
                f"kernel must be one of {', '.join(map(repr, NAMES))}, or a function of two rows "
                f"or of two blocks of rows; got {kernel!r}."
            )
        if keywords:
            warn(
                f'kernel_params is for a callable kernel, and "{kernel}" ignores it. Set gamma, '
                "degree and coef0 themselves.",
                UserWarning,
            )
        return "poly" if kernel == "polynomial" else kernel, None

    @property
    def _kernel_fit(self) -> KernelFit:
        assert self._solution.kernel is not None
        return self._solution.kernel

    def _attributes(self, solution: Solution) -> dict[str, object]:
        fit = solution.kernel
        assert fit is not None
        expansion = _without_origin(fit.expansion, solution.solver)
        targets = solution.targets
        return {
            **super()._attributes(solution),
            "X_fit_": expansion.rows,
            "dual_coef_": like_y(expansion.coef, targets),
            "intercept_": intercept_attribute(expansion.intercept, solution),
            "signal_variance_": like_y(fit.signal_variance, targets),
            "noise_variance_": like_y(fit.signal_variance * solution.alpha, targets),
        }

    @property
    def log_marginal_likelihood_(self) -> float:
        """The log density of y under the Gaussian process, summed over the targets."""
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
