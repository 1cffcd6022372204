"""Finds the size of a problem where only reading can tell: its rows, its classes and its folds."""

from collections.abc import Callable
from dataclasses import replace

from dridge.arrays import Indices
from dridge.design.classes import ClassTargets, coded
from dridge.design.data import Data
from dridge.engine import Need, Runner
from dridge.errors import advice, quoted
from dridge.fit.auto_criterion import depends_on_weights, for_weights, with_fallback
from dridge.fit.classes import find_classes
from dridge.fit.planning import least_need
from dridge.scans.gaps import FindPatterns
from dridge.scans.gather import LoadRows, plan_gathering
from dridge.scans.weights import WeightSums, plan_weight_sums
from dridge.selection.folds import Folds
from dridge.selection.scoring import NAMES
from dridge.selection.splitting import find_folds
from dridge.solvers.linear import NO_LEAVE_ONE_OUT
from dridge.solvers.problem import Problem, Request
from dridge.sources import Source

#: Up to this many columns the Gram matrix costs less than counting rows to see if p > n.
_FEW_COLUMNS = 2048
#: The labels are counted even under a smaller limit, so that its refusal knows the whole need.
_LEAST_BUDGET = 8 * 10**6


def prepare(runner: Runner, data: Data, request: Request) -> tuple[Problem, ClassTargets | None]:
    """The problem, and how its targets stand for classes if they do."""
    _check_iterating(request)
    splitting = request.splitting
    name = request.solver
    scoring = request.search.scoring
    by_position = splitting is not None and not splitting.by_group
    by_position |= scoring is not None and scoring.tallies == "rows"
    may_be_wide = name == "dual" or (name == "auto" and data.features.width > _FEW_COLUMNS)

    def require(need: Need) -> None:
        """Refuse with a limit that leaves room for the fit, as far as its size is known."""
        if not need.is_met:
            folds = None if splitting is None else Folds(splitting.usual_count)
            rest = least_need(runner, Problem(numeric, request, folds)).least
            least = need.least + (rest if rest < float("inf") else 0)
            replace(need, least=least, exceeds=runner.resources.local_budget).require()

    counter = runner.with_at_least(_LEAST_BUDGET)
    numeric = data
    classes = None
    folds = None
    if not data.X.counted and (by_position or may_be_wide or request.kernel is not None):
        # Counting computes every chunk, so one that is sure to be too large is refused first.
        require(_counting_need(counter, data.X))
        numeric = data = data.with_row_count()
    patterns = None
    if data.per_target and not request.labels:
        numeric, patterns = _with_patterns(counter, data, request, require)
        data = numeric
    if request.labels:
        classes, weights = find_classes(counter, data, request, require)
        numeric = coded(data, classes, weights)
    if splitting is not None:
        folds = find_folds(counter, data, splitting, classes, require)
    weighing = numeric.sources.get("sample_weight")
    is_weighted = weighing is not None and weighing.dtype != bool  # a mask only leaves rows out
    if scoring is not None:
        if classes is not None:
            scoring = replace(scoring, classes=classes.classes, multilabel=classes.multilabel)
        scoring = replace(scoring, n_rows=data.X.shape[0], is_weighted=is_weighted)
        request = replace(request, search=replace(request.search, scoring=scoring))
    weighted = request
    if depends_on_weights(request) and is_weighted:
        step = plan_weight_sums(counter, numeric)
        require(step.need)
        weighted = for_weights(request, WeightSums(*step.run()[0]), data.features.width)
    request, fallback = with_fallback(request, weighted)
    problem = Problem(numeric, request, folds, patterns=patterns, fallback=fallback)
    if (
        request.kernel is not None
        and name != "nystrom"
        and data.may_leave_out_rows
        and patterns is None
    ):
        # The kernel matrix is of the rows that count, which may be far fewer than all.
        loading = runner.plan(LoadRows(data, groups=problem.by_group))
        problem = replace(problem, rows=loading.run()) if loading.need.is_met else problem
    return problem, classes


def _check_iterating(request: Request) -> None:
    search = request.search
    if request.solver != "cg":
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
    runner: Runner, data: Data, request: Request, require: Callable[[Need], None]
) -> tuple[Data, Indices | None]:
    """The data as `missing="drop"` sees it, and the targets' patterns of gaps if they differ."""
    data, y = replace(data, per_target=False, same_gaps=True), data.sources["y"]
    if y.shape[1] == 1 or not y.may_hold_nan:
        return data, None
    step = plan_gathering(runner, FindPatterns(data))
    require(step.need)
    patterns = step.run()
    if patterns.min() == patterns.max():
        return data, None
    if patterns.max() > 0 and request.solver == "cg" and request.search.criterion is not None:
        raise ValueError(
            'solver="cg" cannot choose alpha for targets that are missing in different rows. Fit '
            + advice("each by itself, or use {solver}.", solver="auto")
        )
    return data.with_row_count(), patterns


def _counting_need(runner: Runner, X: Source) -> Need:
    reading = X.read_bytes(1, X.shape[1])
    exceeds = runner.resources.budget if reading > runner.resources.budget else None
    return Need("Counting the rows of X", reading, exceeds, cause="one chunk or partition of X")
