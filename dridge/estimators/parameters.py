"""One check for each parameter, whichever estimators have it."""

import numbers
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_random_state

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Indices, Vector, level_mask
from dridge.core.errors import check_choice, counted, quoted, warn
from dridge.core.limits import MOST_CHOICES, check_limit, length_of
from dridge.estimators.formulas import with_formula
from dridge.estimators.labelled import check_label_order, input_columns
from dridge.estimators.penalty_matrix import with_penalty_matrix
from dridge.estimators.scorers import scoring_of
from dridge.results.path import checked_alphas
from dridge.selection.search import Search
from dridge.selection.splitting import criterion_of
from dridge.solvers.problem import MAX_ITER, FitConfig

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
#: How many columns of the matrix each of some values is for.
Widths: TypeAlias = Indices | list[int] | int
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


def floats(given: object, requirement: str) -> Floats:
    """A copy of `given`, with NaN for what is masked."""
    try:
        return np.ma.array(given, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"{requirement}; got {given!r}.") from None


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


def with_iteration_limits(config: FitConfig, model: "Estimator") -> FitConfig:
    tol = real_number("tol", model.tol, 0)
    max_iter = MAX_ITER if model.max_iter is None else whole_number("max_iter", model.max_iter)
    return replace(config, tol=tol or _LEAST_TOL, max_iter=max_iter)


def given_alpha_config(model: "Estimator", search: Search, features: Schema) -> FitConfig:
    """That of a linear model at a given alpha, which has scikit-learn's parameters too."""
    flag("copy_X", model.copy_X)
    if not isinstance(model.random_state, np.random.Generator):
        check_random_state(model.random_state)
    search = replace(search, positive=flag("positive", model.positive))
    if search.positive and model.solver == "cg":
        raise ValueError(
            'solver="cg" does not support positive=True, which needs a factor of X. '
            'Use solver="auto".'
        )
    return linear_config(model, search, features, _LINEAR_SOLVERS + _THEIR_SOLVERS)


def linear_config(
    model: "Estimator", search: Search, features: Schema, solvers: tuple[str, ...] = _LINEAR_SOLVERS
) -> FitConfig:
    check_choice("store_basis", model.store_basis, ("auto", True, False))
    config = with_iteration_limits(base_config(model, search, solvers), model)
    if config.tol >= 1:
        raise ValueError(f"tol must be below 1; got {model.tol!r}.")
    config = replace(
        with_standardization(config, model.standardize, features),
        factors=_penalty_factors(model.penalty_factor, features),
        level_spans=features.spans,
        slope_spans=features.slope_spans,
        store_basis=search.positive or model.store_basis,
    )
    config = with_formula(config, features)
    return with_penalty_matrix(config, getattr(model, "penalty_matrix", None), features)


def with_standardization(config: FitConfig, given: Standardize, features: Schema) -> FitConfig:
    """Levels are scaled only if their own column is named."""
    if isinstance(given, bool | np.bool_):
        has_levels = given and features.spans
        numeric = ~level_mask(features.spans, features.width) if has_levels else None
        return replace(config, standardize=bool(given), standardized=numeric)
    is_list = isinstance(given, list | tuple) or (hasattr(given, "shape") and np.ndim(given) == 1)
    if not is_list or any(isinstance(k, bool | np.bool_) or not np.isscalar(k) for k in given):
        raise ValueError(
            f"standardize must be True or False, or a list of names of blocks or columns; got "
            f"{given!r}."
        )
    is_scaled = np.zeros(features.width, bool)
    for _, span, block in _named_spans("standardize", given, features):
        is_scaled[span] = True if block is None else ~level_mask(block.spans, block.width)
    return replace(config, standardize=bool(is_scaled.any()), standardized=is_scaled)


def given_alpha(model: "Estimator", targets: Schema, chooser: str) -> Search:
    alpha = checked_alphas(model.alpha, "alpha", targets.width).ravel()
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
    return checked_alphas(model.alphas, "alphas").ravel()


def alpha_search(model: "Estimator", first: str = "gcv") -> Search:
    """`first` is the criterion that cv="auto" starts from."""
    alphas = given_alphas(model)
    criterion = criterion_of(model.cv)
    per_target = flag("alpha_per_target", model.alpha_per_target)
    check_choice("gcv_mode", getattr(model, "gcv_mode", None), (None, "auto", "svd", "eigen"))
    stores = flag("store_cv_results", getattr(model, "store_cv_results", False))
    labels = is_classifier(model)
    scoring = scoring_of(model.scoring, stores=stores, per_target=per_target, labels=labels)
    if stores and criterion in ("reml", "folds"):
        raise ValueError(
            'store_cv_results keeps each row\'s leave-one-out result, so it needs cv="loo". '
            "With folds, fold_errors_ has each fold's."
        )
    if scoring is not None and criterion != "folds":
        if criterion == "reml":
            raise ValueError(
                'scoring needs held-out rows, and cv="reml" holds none out. Use cv="loo" or folds.'
            )
        criterion = "loo"
    if criterion == "auto":
        return Search(alphas, first, per_target, is_auto=True)
    return Search(alphas, criterion, per_target, scoring=scoring)


def _penalty_factors(given: object, features: Schema) -> Vector | None:
    if given is None:
        return None
    if isinstance(given, dict):
        return _factors_by_name(given, features)
    check_limit("penalty_factor", length_of(given), "values", max(MOST_CHOICES, features.width))
    factors = floats(given, "penalty_factor must be a list of numbers")
    columns = features
    widths: Widths = 1
    is_expanded = features.fields or features.n_inputs != features.width
    if is_expanded and factors.shape == (features.n_inputs,):
        columns = Schema(len(factors), 2, features.input_names)
        widths = features.input_widths
    if factors.shape != (columns.width,):
        raise ValueError(
            f"penalty_factor has shape {factors.shape}, but X has {features.n_inputs:,} columns. "
            "Give one factor for each"
            + (f", or for each of the {features.width:,} coefficients." if is_expanded else ".")
        )
    check_label_order("penalty_factor", given, columns)
    is_valid = np.isfinite(factors) & (factors >= 0)
    if not is_valid.all():
        at = int(is_valid.argmin())
        raise ValueError(
            f"penalty_factor must be finite and not negative; got {factors[at]} for "
            f"{columns.column(at)}."
        )
    return factors.repeat(widths)


def _factors_by_name(given: dict[Hashable, ArrayLike], features: Schema) -> Vector:
    """A block's factor is a number or one for each of its columns. A column's own comes first."""
    factors = np.ones(features.width)
    for name, span, block in _named_spans("penalty_factor", given, features):
        own = given[name]
        if block is not None and (isinstance(own, dict) or np.ndim(own)):
            factors[span] = _penalty_factors(own, block)
        else:
            factors[span] = real_number(f"penalty_factor[{name!r}]", own, 0)
    return factors


def _named_spans(
    parameter: str, names: Collection[Hashable], features: Schema
) -> Iterator[tuple[Hashable, slice, Schema | None]]:
    """Each name, where its columns lie, and the block if it names one. Blocks come first."""
    blocks = features.block_columns
    for key in blocks.keys() & set(names):
        yield key, blocks[key], features.by_block[key]
    others = [name for name in names if name not in blocks]
    columns = input_columns(features) if others else {}
    for name in others:
        if name not in columns:
            known = [*blocks, *columns]
            raise ValueError(
                f"{parameter} names {quoted([name])}, which is no block or column of X. "
                + (f"X has {quoted(known)}." if known else "X has no names, so give it none.")
            )
        for span in columns[name]:
            yield name, span, None


def seed(random_state: object) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
