"""Ordinary fits to many subsets of the rows, for all that cannot be fitted in a stack."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from dridge.core.errors import BudgetError, NoRowsError, collected_warnings, counted, warn
from dridge.design.data import Data
from dridge.engine import Executor, Plan
from dridge.fit.fit import fit_on
from dridge.fit.remarks import warn_of_flaws
from dridge.results.solution import Solution
from dridge.scans.subsets import BUDGET_FOR_FEW_ROWS, Subset, SubsetReader
from dridge.solvers.problem import FitConfig

NO_USABLE_ROWS = "Each of its rows has a missing value or a weight of 0."


class Mishaps:
    """What befell the members of a call, told once for each kind of thing.

    `noun` says what a member is, and `name` which one.
    """

    def __init__(self, noun: str, name: Callable[[int], str]) -> None:
        self.noun = noun
        self.name = name
        self._first: dict[type, tuple[int, str]] = {}
        self._counts: dict[type, int] = {}

    def add(self, kind: type, member: int, message: str, count: int = 1) -> None:
        """`kind` is that of an error or of a warning."""
        self._first.setdefault(kind, (member, message))
        self._counts[kind] = self._counts.get(kind, 0) + count

    def tell(self, n_members: int, *, expects_refusals: bool = False) -> tuple[str, ...]:
        """Warn of each kind, and give those notes. It is an error if no member has a fit.

        Refusals go untold where they are expected, as of the first few rows of a series.
        """
        refusals = [kind for kind in self._first if not issubclass(kind, Warning)]
        if sum(self._counts[kind] for kind in refusals) == n_members:
            member, message = self._first[ValueError if ValueError in refusals else NoRowsError]
            raise ValueError(f"No {self.noun} can be fitted. Of {self.name(member)}: " + message)
        notes = []
        for kind, (member, message) in self._first.items():
            if expects_refusals and kind in refusals:
                continue
            fate = "could not be fitted, and got NaN" if kind in refusals else "gave a warning"
            notes.append(
                f"{self._counts[kind]:,} of {counted(n_members, self.noun)} {fate}. The first is "
                f"{self.name(member)}: {message}"
            )
            warn(notes[-1], UserWarning if kind in refusals else kind)
        return tuple(notes)


def one_by_one(
    reader: SubsetReader, subsets: Iterable[Subset], config: FitConfig, mishaps: Mishaps
) -> Iterator[tuple[int, Solution]]:
    """Each member that can be fitted, with its solution. A bad value is an error for them all."""
    for subset, data in reader.read(subsets):
        try:
            with collected_warnings() as warnings:
                solution = _fit(reader, data, replace(config, scratch=None))
        except BudgetError:
            raise
        except ValueError as error:
            if reader.check(subset.rows):
                mishaps.add(ValueError, subset.member, error.args[0])
            else:
                mishaps.add(NoRowsError, subset.member, NO_USABLE_ROWS)
            continue
        for category, message in {category: text for text, category in warnings}.items():
            mishaps.add(category, subset.member, message)
        yield subset.member, solution


def _fit(reader: SubsetReader, data: Data, config: FitConfig) -> Solution:
    is_lazy = any(source.lazy for source in data.sources.values())
    executor = Executor.start(data.sources.values(), here=not is_lazy)
    with executor.holding(reader.executor.held + reader.nbytes).with_at_least(
        BUDGET_FOR_FEW_ROWS
    ) as own:
        solution = fit_on(own, data, config)
    if is_lazy:
        reader.executor.run_log.passes += solution.plan.passes
    warn_of_flaws(solution)
    return replace(solution, plan=Plan())
