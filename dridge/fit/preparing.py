"""Finds the size of a problem where only reading can tell: its rows, its classes and its folds."""

from collections.abc import Callable
from dataclasses import replace

from dridge.core.arrays import Indices
from dridge.core.errors import advice, quoted
from dridge.design.classes import ClassTargets, coded
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.auto_criterion import depends_on_weights, for_weights, with_fallback
from dridge.fit.classes import find_classes
from dridge.fit.planning import least_memory
from dridge.scans.gaps import FindPatterns
from dridge.scans.gather import LoadRows, plan_gathering
from dridge.scans.weights import WeightSums, plan_weight_sums
from dridge.selection.folds import Folds
from dridge.selection.scoring import NAMES
from dridge.selection.splitting import find_folds
from dridge.solvers.linear import NO_LEAVE_ONE_OUT
from dridge.solvers.problem import FitConfig, Problem
from dridge.solvers.tilings import may_be_tiled
from dridge.sources import Source

#: Up to this many columns the Gram matrix costs less than counting rows to see if p > n.
_FEW_COLUMNS = 2048
#: The labels are counted even under a smaller limit, so that a refusal can advise enough for all.
_LEAST_BUDGET = 8_000_000


def prepare(
    executor: Executor, data: Data, config: FitConfig
) -> tuple[Problem, ClassTargets | None]:
    """The problem, and how its targets stand for classes if they do."""
    _check_iterating(config)
    splitting = config.splitting
    name = config.solver
    scoring = config.search.scoring
    by_position = splitting is not None and not splitting.by_group
    by_position |= scoring is not None and scoring.tallies == "rows"
    by_position |= config.sparse_penalty is not None  # whose traces are probed by rows
    may_be_wide = name == "dual" or (name == "auto" and data.features.width > _FEW_COLUMNS)

    def require(memory: MemoryEstimate) -> None:
        """Refuse with a limit that leaves room for the fit, as far as its size is known."""
        if not memory.fits:
            folds = None if splitting is None else Folds(splitting.usual_count)
            rest = least_memory(executor, Problem(numeric, config, folds)).least
            least = memory.least + (rest if rest < float("inf") else 0)
            replace(memory, least=least, exceeds=executor.resources.local_budget).require()

    counter = executor.with_at_least(_LEAST_BUDGET)
    numeric = data
    classes = None
    folds = None
    if not data.X.counted and (by_position or may_be_wide or config.kernel is not None):
        # Counting computes every chunk, so one that is sure to be too large is refused first.
        require(_counting_memory(counter, data.X))
        numeric = data = data.with_row_count()
    patterns = None
    if data.per_target and not config.labels:
        numeric, patterns = _with_patterns(counter, data, config, require)
        data = numeric
    if config.labels:
        classes, weights = find_classes(counter, data, config, require)
        numeric = coded(data, classes, weights)
    if splitting is not None:
        folds = find_folds(counter, data, splitting, classes, require)
    weighing = numeric.sources.get("sample_weight")
    is_weighted = weighing is not None and weighing.dtype != bool  # a mask only leaves rows out
    if scoring is not None:
        if classes is not None:
            scoring = replace(scoring, classes=classes.classes, multilabel=classes.multilabel)
        scoring = replace(scoring, n_rows=data.X.shape[0], is_weighted=is_weighted)
        config = replace(config, search=replace(config.search, scoring=scoring))
    weighted = config
    if depends_on_weights(config) and is_weighted:
        step = plan_weight_sums(counter, numeric)
        require(step.memory)
        weighted = for_weights(config, WeightSums(*step.run()), data.features.width)
    config, fallback = with_fallback(config, weighted)
    problem = Problem(numeric, config, folds, patterns=patterns, fallback=fallback)
    if (
        config.kernel is not None
        and name != "nystrom"
        and data.may_leave_out_rows
        and patterns is None
    ):
        # The kernel matrix is of the rows that count, which may be far fewer than all.
        loaded = data.with_targets(slice(0, 1)) if may_be_tiled(data.targets.width) else data
        loading = executor.plan(LoadRows(loaded, groups=problem.by_group))
        problem = replace(problem, rows=loading.run()) if loading.memory.fits else problem
    return problem, classes


def _check_iterating(config: FitConfig) -> None:
    search = config.search
    if config.solver != "cg":
        return
    if search.scoring is not None and (
        search.scoring.tallies == "rows" or search.criterion == "loo"
    ):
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
    data, y = replace(data, per_target=False, same_gaps=True), data.sources["y"]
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


def _counting_memory(executor: Executor, X: Source) -> MemoryEstimate:
    reading = X.read_bytes(1, X.shape[1])
    exceeds = executor.resources.budget if reading > executor.resources.budget else None
    return MemoryEstimate(
        "Counting the rows of X", reading, exceeds, cause="one chunk or partition of X"
    )
