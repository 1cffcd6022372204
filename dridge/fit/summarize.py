"""Summaries as users ask for them."""

from typing import Literal

from dridge.core.arrays import Input
from dridge.core.errors import advice, check_choice
from dridge.design.data import Data
from dridge.design.levels import blaming_levels
from dridge.design.opening import open_data
from dridge.engine import Executor, Plan
from dridge.results.summary import Summary
from dridge.scans.pairs import PairLimit, is_summarised_sparsely, summary_bytes, with_most_pairs
from dridge.scans.summarize import SummaryPlan
from dridge.summaries.statistics import Statistics


def summarize(
    X: Input,
    y: Input,
    sample_weight: Input = None,
    *,
    solver: Literal["gram", "tsqr"] = "gram",
    missing: Literal["raise", "drop"] = "raise",
) -> Summary:
    """Reduce the rows, in one pass, to a summary that merges with others and can be fitted from.

    Parameters
    ----------
    X : array-like or path, of shape (n_samples, n_features)
    y : array-like or path, of shape (n_samples,) or (n_samples, n_targets)
    sample_weight : array-like or path, of shape (n_samples,), optional
    solver : {"gram", "tsqr"}
        "tsqr" takes longer, and keeps twice as many digits where columns are nearly dependent.
    missing : {"raise", "drop"}
        Whether a row with NaN is an error or is left out.
    """
    check_choice("solver", solver, ("gram", "tsqr"))
    refuse_means(missing, "summarize")
    data = open_data(X, missing=missing, owner="summarize", y=y, sample_weight=sample_weight)
    return Summary(summarize_data(data, solver)[0])


def refuse_means(missing: str, function: str) -> None:
    if missing == "mean":
        raise ValueError(
            f"{function} works with a summary, which cannot take "
            + advice("{missing}: ", missing="mean")
            + "the means would change with each batch of rows. Fit all of the data at once, or "
            + advice("use {missing}.", missing="drop")
        )


def summarize_data(
    data: Data, solver: str, *, allow_empty: bool = False
) -> tuple[Statistics, Plan]:
    if data.per_target and data.targets.width > 1:
        raise ValueError(
            "A summary has one set of rows for all of its targets, so they cannot have their own "
            + advice("gaps. Summarise each by itself, or pass {missing}.", missing="drop")
        )
    with Executor.start(data.sources.values(), settings=(solver, data.drop_missing)) as executor:

        def planned(pairs: PairLimit | None) -> SummaryPlan:
            finish = 3 * summary_bytes(data, pairs)
            return SummaryPlan(executor, data, solver, finish, pairs, allow_empty=allow_empty)

        is_sparse = solver == "gram" and is_summarised_sparsely(data)
        plan = with_most_pairs(data, planned) if is_sparse else planned(None)
        with blaming_levels(data.features):
            plan.memory.require()
        return plan.run(), data.whole_plan(executor.run_log.plan)
