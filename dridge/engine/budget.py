"""The memory that some work needs, as a value that plans carry and that a refusal is made from."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from dridge.core.errors import BudgetError, advice, size


@dataclasses.dataclass(frozen=True)
class MemoryEstimate:
    """`a & b` is the memory of two stages that follow each other."""

    work: str = ""  #: the subject of the refusal's sentence, or all of it if no limit would do
    least: float = 0  #: the `memory_limit` that suffices, whatever the budget is now
    exceeds: int | None = None  #: the budget that is too small, if one is
    fastest: int = 0
    cause: str = ""  #: what most of the memory is for

    @classmethod
    def impossible(cls, reason: str) -> "MemoryEstimate":
        return cls(reason, math.inf, 0)

    @property
    def fits(self) -> bool:
        return self.exceeds is None

    def __and__(self, other: "MemoryEstimate") -> "MemoryEstimate":
        larger = self if self.least >= other.least else other
        budgets = [each.exceeds for each in (self, other) if each.exceeds is not None]
        fastest = max(self.fastest, other.fastest)
        return dataclasses.replace(larger, exceeds=min(budgets, default=None), fastest=fastest)

    @property
    def refusal(self) -> str:
        if self.least == math.inf:
            return self.work
        step = 10 ** max(len(str(int(self.least))) - 2, 6)
        megabytes = math.ceil(self.least / step) * step // 10**6
        limit = f"{megabytes // 1000}GB" if step >= 10**9 else f"{megabytes}MB"
        faster = (
            f" ({size(self.fastest)} for full speed)" if self.fastest > 1.2 * self.least else ""
        )
        cause = f"Most of that is for {self.cause}. " if self.cause else ""
        return (
            f"{self.work} needs {size(self.least)} of memory{faster}, but the budget is "
            f"{size(self.exceeds or 0)}. {cause}"
            + advice("Raise the budget, as in {memory_limit}.", memory_limit=limit)
        )

    def require(self, alternative: str = "") -> None:
        """Refuse the work unless it fits."""
        if not self.fits:
            raise BudgetError(self.refusal + " " + alternative if alternative else self.refusal)


class Planned(Protocol):
    @property
    def memory(self) -> MemoryEstimate: ...


P = TypeVar("P", bound=Planned)


def first_that_fits(plans: Iterable[P]) -> P:
    """The first of `plans` that fits, or else the one that needs least."""
    tried = []
    for plan in plans:
        if plan.memory.fits:
            return plan
        tried.append(plan)
    return min(tried, key=lambda plan: plan.memory.least)


def shrinking(most: int, least: int = 1) -> Iterator[int]:
    """The sizes of batch to try, from `most` down to `least`."""
    size = most
    while size > least:
        yield size
        size = size * 2 // 3
    yield min(least, most)


def largest_batch(plan: Callable[[int], P], most: int, least: int = 1) -> P:
    """The plan for about the largest batch that fits, or else the plan that needs least."""
    return first_that_fits(map(plan, shrinking(most, least)))
