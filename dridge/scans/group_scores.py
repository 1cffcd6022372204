"""The statistics of predictions and targets within each group, from which its scores follow."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Array, Indices, Vector
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.groups import Groups
from dridge.design.rows import Blocks
from dridge.scans.keyed import SummarizeByKey, have_bad_values, weights_in
from dridge.scans.members import MemberPrediction
from dridge.scans.rowwise import executor_for
from dridge.scans.subsets import SubsetReader, stored_sources
from dridge.summaries.stacked import StatisticsStack
from dridge.summaries.windows import running


@dataclass(frozen=True)
class _TargetKeys:
    """A key for each target of each group, whose rows are a prediction or its error beside y."""

    function: MemberPrediction
    metric: str
    keeps_gaps: bool

    def __call__(self, first: int, blocks: Blocks) -> tuple[Indices, Array, Array, Vector | None]:
        X = blocks["X"]
        y = blocks["y"].astype(np.float64)
        if not self.keeps_gaps:
            y[np.isnan(y).any(axis=1)] = np.nan
        t = y.shape[1]
        with np.errstate(all="ignore"):
            predicted = self.function.on(np)(X, blocks["by"], None)
            predicted += blocks.get("offset", 0)
            x = predicted if self.metric == "correlation" else y - predicted
        keys = blocks["by"].astype(np.intp) * t + np.arange(t)
        # A bad value in X spoils its key, and is then named. Other rows may lack a prediction.
        is_clean = np.isfinite(X).all(axis=1, keepdims=True) | self.function.fills
        keys[np.isnan(predicted) & is_clean] = -1
        keys[~self.function.has_values(blocks["by"])] = -1
        weights = weights_in(blocks)
        weights = None if weights is None else np.tile(weights, t)
        return keys.ravel("F"), x.reshape(-1, 1, order="F"), y.reshape(-1, 1, order="F"), weights


def agreement_by_group(
    data: Data, function: MemberPrediction, groups: Groups, metric: str
) -> StatisticsStack:
    """A member for each target of each group in turn, over the rows that have a prediction."""
    sources = {**stored_sources(data), "by": groups.codes}
    t = data.targets.width
    work = SummarizeByKey(sources, (1, 1), len(groups.keys) * t, t)
    work.reading_bytes = function.line_bytes + array_bytes(keys_and_values=(10, t))
    with executor_for(data).holding(function.task_bytes + groups.nbytes) as executor:
        stack = executor.plan(work).run(_TargetKeys(function, metric, data.per_target))
        for rows in groups.positions(np.flatnonzero(have_bad_values(stack, data))[:1] // t):
            SubsetReader(executor, data, groups.row_name).check(rows)
    return stack


def pooled(stack: StatisticsStack, t: int) -> StatisticsStack:
    """A member for each target, with the rows of all the groups."""
    total = stack.blank(t)
    for target in range(t):
        own = stack[target::t]
        total[target : target + 1] = running(own, np.ones(len(own)))[-1:]
    return total
