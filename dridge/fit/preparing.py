"""Finds the size of a problem where only reading can tell: its rows, its classes and its folds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dridge.core.arrays import Indices
from dridge.core.errors import advice, quoted
from dridge.design.classes import ClassTargets, coded
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import depends_on_weights, for_weights, with_fallback
from dridge.fit.classes import find_classes
from dridge.fit.planning import least_memory
from dridge.fit.sparse_penalty import with_factored_penalty
from dridge.scans.gaps import FindPatterns
from dridge.scans.gather import LoadRows, plan_gathering
from dridge.scans.weights import WeightSums, plan_weight_sums
from dridge.selection.folds import Folds
from dridge.selection.scoring import NAMES
from dridge.selection.splitting import find_folds
from dridge.solvers.linear import NO_LEAVE_ONE_OUT
from dridge.solvers.problem import FitConfig, Problem
from dridge.solvers.tilings import may_be_tiled

#: Up to this many columns the Gram matrix costs less than counting rows to see if p > n.
_FEW_COLUMNS = 2048
#: What comes before the plan may take this much under any limit, so that one refusal covers all.
LEAST_BUDGET = 8_000_000


def prepare(
    executor: Executor, data: Data, config: FitConfig
) -> tuple[Problem, ClassTargets | None]:
    """The problem, and how its targets stand for classes if they do."""
    _check_iterating(config)
    counter = executor.with_at_least(LEAST_BUDGET)
    if not data.X.counted and _needs_row_count(data, config):
        # Counting computes every chunk, so one that is sure to be too large is refused first.
        reading = data.X.read_bytes(1, data.X.shape[1])
        if reading > counter.resources.budget:
            cause = "one chunk or partition of X"
            memory = MemoryEstimate("Counting the rows of X", reading, exceeds=0, cause=cause)
            require_with_fit(executor, data, config, memory)
        data = data.with_row_count()
    config = with_factored_penalty(
        counter, config, partial(require_with_fit, executor, data, config)
    )

    require = partial(require_with_fit, executor, data, config)
    patterns = None
    classes = None
    if config.labels:
        classes = find_classes(counter, data, config, require)
    elif data.per_target:
        data, patterns = _with_patterns(counter, data, config, require)
    numeric = data if classes is None else coded(data, classes)

    require = partial(require_with_fit, executor, numeric, config)
    folds = None
    if config.splitting is not None:
        folds = find_folds(counter, data, config.splitting, classes, require)
    config = _with_scoring(config, numeric, classes)
    weighted = config
    if depends_on_weights(config) and _is_weighted(numeric):
        summing = plan_weight_sums(counter, numeric)
        require(summing.memory)
        weighted = for_weights(config, WeightSums(*summing.run()), data.features.width)
    config, fallback = with_fallback(config, weighted)
    problem = Problem(numeric, config, folds, patterns=patterns, fallback=fallback)
    return _with_kernel_rows(executor, problem), classes


def require_with_fit(
    executor: Executor, data: Data, config: FitConfig, memory: MemoryEstimate
) -> None:
    """Refuse with a limit that leaves room for the fit, as far as its size is known."""
    if memory.fits:
        return
    folds = None if config.splitting is None else Folds(config.splitting.usual_count)
    rest = least_memory(executor, Problem(data, config, folds)).least
    least = memory.least + (rest if rest < float("inf") else 0)
    replace(memory, least=least, exceeds=executor.resources.local_budget).require()


def _needs_row_count(data: Data, config: FitConfig) -> bool:
    """Whether the fit goes by the rows' positions, or may hold a value for each pair of rows."""
    if config.splitting is not None and not config.splitting.by_group:
        return True
    if config.search.totals_kind == "rows":
        return True
    if config.kernel is not None or config.sparse_penalty is not None:
        return True
    if config.solver == "auto":
        return data.features.width > _FEW_COLUMNS
    return config.solver == "dual"


def _is_weighted(data: Data) -> bool:
    weights = data.sources.get("sample_weight")
    return weights is not None and weights.dtype != bool  # a mask only leaves rows out


def _with_scoring(config: FitConfig, data: Data, classes: ClassTargets | None) -> FitConfig:
    """The config, with what its scoring must know of the rows and the classes."""
    scoring = config.search.scoring
    if scoring is None:
        return config
    if classes is not None:
        scoring = replace(scoring, classes=classes.classes, multilabel=classes.multilabel)
    scoring = replace(scoring, n_rows=data.X.shape[0], is_weighted=_is_weighted(data))
    return config.with_search(scoring=scoring)


def _with_kernel_rows(executor: Executor, problem: Problem) -> Problem:
    """An exact kernel's matrix is of the rows that count, which may be far fewer than all."""
    config = problem.config
    data = problem.data
    is_exact_kernel = config.kernel is not None and config.solver != "nystrom"
    if not (is_exact_kernel and data.may_leave_out_rows and problem.patterns is None):
        return problem
    loaded = data.with_targets(slice(0, 1)) if may_be_tiled(data.targets.width) else data
    loading = executor.plan(LoadRows(loaded, groups=problem.by_group))
    return replace(problem, rows=loading.run()) if loading.memory.fits else problem


def _check_iterating(config: FitConfig) -> None:
    search = config.search
    if config.solver != "cg":
        return
    if search.scoring is not None and (search.totals_kind == "rows" or search.criterion == "loo"):
        raise ValueError(
            'solver="cg" keeps no result for each row, which leave-one-out, store_cv_results and a '
            f"scorer need. With folds, as in cv=5, scoring may be {quoted(NAMES)}."
        )
    if search.criterion == "loo":
        raise ValueError(NO_LEAVE_ONE_OUT)


def _with_patterns(
    executor: Executor, data: Data, config: FitConfig, require: Callable[[MemoryEstimate], None]
) -> tuple[Data, Indices | None]:
    """The data as `missing="drop"` sees it, and the targets' patterns of gaps if they differ."""
    data = replace(data, per_target=False, same_gaps=True)
    y = data.sources["y"]
    if y.shape[1] == 1 or not y.may_hold_nan:
        return data, None
    step = plan_gathering(executor, FindPatterns(data))
    require(step.memory)
    patterns = step.run()
    if patterns.min() == patterns.max():
        return data, None
    if patterns.max() > 0 and config.solver == "cg" and config.search.criterion is not None:
        raise ValueError(
            'solver="cg" cannot choose alpha for targets that are missing in different rows. Fit '
            + advice("each by itself, or use {solver}.", solver="auto")
        )
    return data.with_row_count(), patterns
