"""The room for distinct pairs of levels in a sparse summary. Only reading tells how many occur."""

import dataclasses
from collections.abc import Callable
from itertools import combinations
from typing import TypeVar

from dridge.core.arrays import sizes_of
from dridge.core.errors import BudgetError
from dridge.design.data import Data
from dridge.design.indicators import codes_behind
from dridge.engine import MemoryEstimate, largest_batch
from dridge.engine.budget import Planned
from dridge.summaries.sparse_gram import has_large_factor, sparse_statistics_bytes
from dridge.summaries.statistics import statistics_bytes

P = TypeVar("P", bound=Planned)


class TooManyPairsError(BudgetError):
    """The one refusal that comes while the data is read."""


@dataclasses.dataclass(frozen=True)
class PairLimit:
    most: int
    #: The memory for as many pairs as there could be, if that is more than the budget.
    unlimited: MemoryEstimate | None = None

    def check(self, n_pairs: int) -> None:
        if self.unlimited is not None and n_pairs > self.most:
            raise TooManyPairsError(
                f"The categorical columns of X have over {self.most:,} distinct pairs of levels. "
                "For as many as they could have: " + self.unlimited.refusal
            )


def is_summarised_sparsely(data: Data) -> bool:
    return has_large_factor(data.features.spans) and codes_behind(data.X) is not None


def most_pairs(data: Data, *, in_all_tasks: bool = False) -> float:
    """A row has one pair for each two factors. Different tasks may find the same pair."""
    n_rows = data.X.shape[0] if data.X.counted else float("inf")
    sizes = sizes_of(data.features.spans)
    return sum(n_rows if in_all_tasks else min(a * b, n_rows) for a, b in combinations(sizes, 2))


def summary_bytes(data: Data, pairs: PairLimit | None) -> int:
    """The memory of the statistics of the data. They are sparse if there is a limit of `pairs`."""
    p = data.features.width
    t = data.targets.width
    if pairs is None:
        return statistics_bytes(p, t)
    n_levels = sum(sizes_of(data.features.spans))
    return sparse_statistics_bytes(p, p - n_levels, t, pairs.most)


def with_most_pairs(data: Data, plan: Callable[[PairLimit], P]) -> P:
    """The plan for as many pairs as there could be, or else for as many as the budget holds.

    If it holds next to none, the former is given, so that the limit in its refusal suffices.
    """
    most = int(most_pairs(data))
    unlimited = plan(PairLimit(most))
    if unlimited.memory.fits:
        return unlimited
    least = min(most, 4 * data.features.width)
    limited = largest_batch(lambda count: plan(PairLimit(count, unlimited.memory)), most, least)
    return limited if limited.memory.fits else unlimited
