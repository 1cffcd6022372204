"""The many fits of one call, and an ordinary fit for each that no faster way has served."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.core.arrays import Indices
from dridge.core.collecting import Placer
from dridge.core.errors import BudgetError, NoRowsError, collected_warnings, counted, warn
from dridge.core.memory import RECORD_BYTES
from dridge.design.data import Data
from dridge.engine import Executor, Plan
from dridge.fit.fit import fit_on
from dridge.fit.remarks import warn_of_flaws
from dridge.results.members import Fits
from dridge.results.solution import Solution
from dridge.scans.subsets import BUDGET_FOR_FEW_ROWS, Subset, SubsetReader
from dridge.solvers.problem import FitConfig
from dridge.summaries.disclosure import recentred

#: What the Python objects of a member's own solution take.
_SOLUTION_BYTES = 8 * RECORD_BYTES


class Members:
    """`noun` says what a member is, and `name` which one."""

    def __init__(
        self,
        reader: SubsetReader,
        config: FitConfig,
        count: int,
        noun: str,
        name: Callable[[int], str],
    ) -> None:
        self.reader = reader
        self.config = config
        self.noun = noun
        self.name = name
        self.fits = Placer(blank_fits(reader.data, config), count, config.scratch)
        self.is_left = np.ones(count, bool)
        #: For each class of error or warning, the first member that met it and its message.
        self._first: dict[type, tuple[int, str]] = {}
        self._counts: Counter[type] = Counter()

    def put(self, members: Any, fits: Fits) -> None:
        """Threads may call it at once, for different members."""
        self.fits.put(members, fits)
        self.is_left[members] = False

    def put_empty(self, members: Indices | list[int]) -> None:
        """These have no row that counts."""
        if len(members):
            self.is_left[members] = False
            message = "Each of its rows has a missing value or a weight of 0."
            self._note(NoRowsError, members[0], message, len(members))

    def _note(self, kind: type, member: int, message: str, count: int = 1) -> None:
        self._first.setdefault(kind, (member, message))
        self._counts[kind] += count

    def one_by_one(
        self, subsets: Iterable[Subset], sizes: Indices, spare_bytes: int = 0
    ) -> dict[int, Solution]:
        """Fit the `subsets` of the members that are left. A bad value is an error for them all.

        `sizes` bound the rows of all members. It gives as many solutions as `spare_bytes` hold.
        """
        self.reader.require_positions(sizes[self.is_left].max(initial=0))
        solutions = {}
        for (member, rows, _), data in self.reader.read(subsets):
            try:
                with collected_warnings() as warnings:
                    solution = self._fit(data)
            except BudgetError:
                raise
            except ValueError as error:
                if self.reader.check(rows):
                    self._note(ValueError, member, error.args[0])
                else:
                    self.put_empty([member])
                continue
            for category, message in {category: text for text, category in warnings}.items():
                self._note(category, member, message)
            self.put([member], Fits.of(solution))
            spare_bytes -= sys.getsizeof(solution) + _SOLUTION_BYTES
            if spare_bytes >= 0:
                solutions[member] = recentred(solution)
        return solutions

    def _fit(self, data: Data) -> Solution:
        reader = self.reader
        is_lazy = any(source.lazy for source in data.sources.values())
        executor = Executor.start(data.sources.values(), here=not is_lazy)
        executor = executor.holding(reader.executor.held + reader.nbytes)
        with executor.with_at_least(BUDGET_FOR_FEW_ROWS) as executor:
            solution = fit_on(executor, data, replace(self.config, scratch=None))
        if is_lazy:
            reader.executor.run_log.passes += solution.plan.passes
        warn_of_flaws(solution)
        return replace(solution, plan=Plan())

    def report(self, *, expects_refusals: bool = False) -> list[str]:
        """Warn once of each class of trouble, and give those notes. If none is fitted, refuse.

        Refusals go untold where they are expected, as of the first few rows of a series.
        """
        count = len(self.is_left)
        if self._counts[ValueError] + self._counts[NoRowsError] == count:
            member, message = self._first.get(ValueError) or self._first[NoRowsError]
            raise ValueError(f"No {self.noun} can be fitted. Of {self.name(member)}: " + message)
        notes = []
        for kind, (member, message) in self._first.items():
            is_refusal = not issubclass(kind, Warning)
            if is_refusal and expects_refusals:
                continue
            fate = "could not be fitted, and got NaN" if is_refusal else "gave a warning"
            note = (
                f"{self._counts[kind]:,} of {counted(count, self.noun)} {fate}. The first is "
                f"{self.name(member)}: {message}"
            )
            warn(note, UserWarning if is_refusal else kind)
            notes.append(note)
        return notes


def blank_fits(data: Data, config: FitConfig) -> Fits:
    """The results of one member that has no fit."""
    return Fits.of_nothing(1, data.targets.width, config.penalty(data.features.width))
