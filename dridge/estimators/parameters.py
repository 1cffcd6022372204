"""One check for each parameter, whichever estimators have it."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_random_state

from dridge.columns.schema import Schema
from dridge.core.arrays import Vector, level_mask
from dridge.core.errors import check_choice, counted, quoted, warn
from dridge.core.limits import MOST_CHOICES, check_limit, length_of
from dridge.estimators.formulas import with_formula
from dridge.estimators.labelled import check_label_order, input_columns
from dridge.estimators.scorers import scoring_of
from dridge.results.path import checked_alphas
from dridge.selection.search import Search
from dridge.selection.splitting import criterion_of
from dridge.solvers.problem import MAX_ITER, FitConfig, KernelOptions
from dridge.spectral.kernels import NAMES, Kernel

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator

_LINEAR_SOLVERS = ("auto", "gram", "tsqr", "dual", "cg")
#: scikit-learn's names. All mean "auto", which is exact, and iterates only where it must.
_THEIR_SOLVERS = ("cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
#: What `tol=0` stands for: a residual at which rounding leaves nothing to gain.
_LEAST_TOL = 1e-14

Splits: TypeAlias = Iterable[tuple[ArrayLike, ArrayLike]]  #: the training and test rows of each


class Splitter(Protocol):
    @property
    def split(self) -> Callable[..., Splits]: ...


CrossValidation: TypeAlias = str | int | Splitter | Splits | None
Scorer: TypeAlias = str | Callable[..., float] | None
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
Standardize: TypeAlias = bool | Sequence[str]
PenaltyFactor: TypeAlias = ArrayLike | Mapping[Any, object] | None


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def real_number(
    name: str, value: object, least: float = -np.inf, *, positive: bool = False
) -> float:
    number = np.nan
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
    if np.isfinite(number) and number >= least and (number > 0 or not positive):
        return number
    bound = ""
    if positive:
        bound = " above 0"
    elif least > -np.inf:
        bound = f" of at least {least:g}"
    raise ValueError(f"{name} must be a finite number{bound}; got {value!r}.")


def whole_number(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def warn_of_column_vector(targets: Schema) -> None:
    """As scikit-learn's estimators of the same kind do."""
    if targets.ndim == 2 and targets.width == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(message, DataConversionWarning)


def base_config(model: "Estimator", search: Search, solvers: tuple[str, ...]) -> FitConfig:
    """What every estimator has. The functions named `with_…` add to it."""
    check_choice("solver", model.solver, solvers)
    solver = "auto" if model.solver in _THEIR_SOLVERS else model.solver
    return FitConfig(search, flag("fit_intercept", model.fit_intercept), solver)


def given_alpha_config(model: "Estimator", search: Search, features: Schema) -> FitConfig:
    """That of `Ridge` or `RidgeClassifier`, which have scikit-learn's parameters too."""
    flag("copy_X", model.copy_X)
    if not isinstance(model.random_state, np.random.Generator):
        check_random_state(model.random_state)
    config = linear_config(model, search, features, (*_LINEAR_SOLVERS, *_THEIR_SOLVERS))
    if not flag("positive", model.positive):
        return config
    if config.solver == "cg":
        raise ValueError(
            'solver="cg" does not support positive=True, which needs a factor of X. '
            'Use solver="auto".'
        )
    return replace(config, search=replace(search, positive=True), store_basis=True)


def linear_config(
    model: "Estimator", search: Search, features: Schema, solvers: tuple[str, ...] = _LINEAR_SOLVERS
) -> FitConfig:
    check_choice("store_basis", model.store_basis, ("auto", True, False))
    config = base_config(model, search, solvers)
    config = with_iteration_limits(config, model, tol_below=1)
    config = with_standardization(config, model.standardize, features)
    config = replace(
        config,
        factors=_penalty_factors(model.penalty_factor, features),
        level_spans=features.spans,
        slope_spans=features.slope_spans,
        store_basis=model.store_basis,
    )
    return with_formula(config, features)


def with_standardization(config: FitConfig, given: Standardize, features: Schema) -> FitConfig:
    """Levels are scaled only if their own column is named."""
    spans = features.spans
    if isinstance(given, bool | np.bool_):
        numeric = ~level_mask(spans, features.width) if given and spans else None
        return replace(config, standardize=bool(given), standardized=numeric)
    is_list = isinstance(given, list | tuple) or (hasattr(given, "shape") and np.ndim(given) == 1)
    if not is_list or any(isinstance(k, bool | np.bool_) or not np.isscalar(k) for k in given):
        raise ValueError(
            f"standardize must be True or False, or a list of names of blocks or columns; got "
            f"{given!r}."
        )
    is_scaled = np.zeros(features.width, bool)
    blocks = features.block_columns
    for name in blocks.keys() & set(given):
        is_scaled[blocks[name]] = True
    is_scaled &= ~level_mask(spans, features.width)
    others = [name for name in given if name not in blocks]
    for _, span in _named_columns("standardize", others, features, "pass True or False"):
        is_scaled[span] = True
    return replace(config, standardize=bool(is_scaled.any()), standardized=is_scaled)


def given_alpha(model: "Estimator", targets: Schema, chooser: str) -> Search:
    alpha = checked_alphas(model.alpha, "alpha", targets.width).reshape(-1)
    if len(alpha) not in (1, targets.width):
        raise ValueError(
            f"alpha has {len(alpha):,} values, but y has {counted(targets.width, 'target')}. "
            "Give one alpha, or one for each target; to "
            f"choose among several, use {chooser}."
        )
    check_label_order("alpha", model.alpha, targets)
    return Search(alpha)


def given_alphas(model: "Estimator") -> Vector | None:
    """Those to choose among."""
    if model.alphas is None:
        return None
    return checked_alphas(model.alphas, "alphas").reshape(-1)


def alpha_search(model: "Estimator", first: str = "gcv") -> Search:
    """`first` is the criterion that cv="auto" starts from."""
    alphas = given_alphas(model)
    criterion = criterion_of(model.cv)
    per_target = flag("alpha_per_target", model.alpha_per_target)
    check_choice("gcv_mode", getattr(model, "gcv_mode", None), (None, "auto", "svd", "eigen"))
    stores = flag("store_cv_results", getattr(model, "store_cv_results", False))
    scoring = scoring_of(
        getattr(model, "scoring", None),
        stores=stores,
        per_target=per_target,
        labels=is_classifier(model),
    )
    if stores and criterion in ("reml", "folds"):
        raise ValueError(
            'store_cv_results keeps each row\'s leave-one-out result, so it needs cv="loo". '
            "With folds, fold_errors_ has each fold's."
        )
    if scoring is not None and criterion == "reml":
        raise ValueError(
            'scoring needs held-out rows, and cv="reml" holds none out. Use cv="loo" or folds.'
        )
    if scoring is not None and criterion in ("auto", "gcv"):
        criterion = "loo"
    if criterion == "auto":
        return Search(alphas, first, per_target, is_auto=True)
    return Search(alphas, criterion, per_target, scoring=scoring)


def with_iteration_limits(
    config: FitConfig, model: "Estimator", tol_below: float = np.inf
) -> FitConfig:
    tol = real_number("tol", model.tol, 0)
    if tol >= tol_below:
        raise ValueError(f"tol must be below {tol_below:g}; got {model.tol!r}.")
    max_iter = MAX_ITER if model.max_iter is None else whole_number("max_iter", model.max_iter)
    return replace(config, tol=tol or _LEAST_TOL, max_iter=max_iter)


def _penalty_factors(values: object, features: Schema) -> Vector | None:
    if values is None:
        return None
    if isinstance(values, dict):
        return _factors_by_name(values, features)
    check_limit("penalty_factor", length_of(values), "values", max(MOST_CHOICES, features.width))
    try:
        factors = np.ma.array(values, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"penalty_factor must be a list of numbers; got {values!r}.") from None
    is_expanded = bool(features.fields) or features.n_inputs != features.width
    if is_expanded and factors.shape == (features.n_inputs,):
        _check_factors(factors, values, Schema(len(factors), 2, features.input_names))
        return np.repeat(factors, features.input_widths)
    if factors.shape != (features.width,):
        raise ValueError(
            f"penalty_factor has shape {factors.shape}, but X has {features.n_inputs:,} columns. "
            "Give one factor for each"
            + (f", or for each of the {features.width:,} coefficients." if is_expanded else ".")
        )
    _check_factors(factors, values, features)
    return factors


def _check_factors(factors: Vector, given: object, features: Schema) -> None:
    check_label_order("penalty_factor", given, features)
    bad = ~(np.isfinite(factors) & (factors >= 0))
    if bad.any():
        at = int(np.argmax(bad))
        raise ValueError(
            f"penalty_factor must be finite and not negative; got {factors[at]} for "
            f"{features.column(at)}."
        )


def _factors_by_name(given: dict[Hashable, ArrayLike], features: Schema) -> Vector:
    """A block's factor is a number or one for each of its columns. A column's own comes first."""
    factors = np.ones(features.width)
    blocks = features.block_columns
    for key in blocks.keys() & given.keys():
        own = features.by_block[key]
        each = given[key]
        if isinstance(each, dict) or np.ndim(each):
            factors[blocks[key]] = _penalty_factors(each, own)
        else:
            factors[blocks[key]] = real_number(f"penalty_factor[{key!r}]", each, 0)
    others = [key for key in given if key not in blocks]
    for name, span in _named_columns("penalty_factor", others, features, "pass a list"):
        factors[span] = real_number(f"penalty_factor[{name!r}]", given[name], 0)
    return factors


def _named_columns(
    parameter: str, names: Sequence[Hashable], features: Schema, without_names: str
) -> Iterator[tuple[Hashable, slice]]:
    """Each name with where its columns lie. `without_names` is the remedy if X has none."""
    columns = input_columns(features) if names else {}
    for name in names:
        if name not in columns:
            known = [*features.by_block, *columns]
            raise ValueError(
                f"{parameter} names {quoted([name])}, which is no block or column of X. "
                + (f"X has {quoted(known)}." if known else f"X has no names: {without_names}.")
            )
        for span in columns[name]:
            yield name, span


def kernel_options(model: "Estimator", features: Schema, gammas: object = None) -> KernelOptions:
    function = model.kernel if callable(model.kernel) else None
    if function is None and not (isinstance(model.kernel, str) and model.kernel in NAMES):
        raise ValueError(
            f"kernel must be one of {', '.join(map(repr, NAMES))}, or a function of two rows or "
            f"of two blocks of rows; got {model.kernel!r}."
        )
    if not isinstance(model.kernel_params, Mapping | None):
        raise ValueError(f"kernel_params must be a dict or None; got {model.kernel_params!r}.")
    if model.kernel_params and function is not None:
        function = partial(function, **model.kernel_params)
    elif model.kernel_params:
        warn(
            f'kernel_params is for a callable kernel, and "{model.kernel}" ignores it. Set gamma, '
            "degree and coef0 themselves.",
            UserWarning,
        )
    name = model.kernel if function is None else "callable"
    variance = model.signal_variance
    usual = 1 / features.width if name != "chi2" else 1.0
    name = "poly" if name == "polynomial" else name
    degree = real_number("degree", model.degree, 0)
    coef0 = real_number("coef0", model.coef0)
    if gammas is None:
        values = [usual if model.gamma is None else real_number("gamma", model.gamma, 0)]
    elif model.gamma is None:
        values = checked_alphas(gammas, "gammas").reshape(-1).tolist()
    else:
        raise ValueError("gamma and gammas are both given. Give one value, or the candidates.")
    kernels = tuple(Kernel(name, gamma, degree, coef0, None, function) for gamma in values)
    if gammas is not None and not kernels[0].has_gamma:
        raise ValueError(
            f"gammas has no meaning beside a {name} kernel. Leave it out, or use a kernel that "
            'has a gamma, such as kernel="rbf".'
        )
    if kernels[0].may_be_indefinite and model.solver in ("cg", "nystrom"):
        why = "is made already" if name == "precomputed" else "has negative eigenvalues"
        raise ValueError(
            f'solver="{model.solver}" is not for kernel="{name}", whose matrix {why}. '
            'Use solver="auto".'
        )
    return KernelOptions(
        kernels,
        None if variance is None else real_number("signal_variance", variance, positive=True),
        whole_number("n_components", model.n_components),
        seed(model.random_state) if model.solver == "nystrom" else 0,
    )


def seed(random_state: object) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
