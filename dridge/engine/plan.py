"""How each pass was laid out and why, in a form that a user can read."""

import dataclasses
from collections import Counter

import numpy as np

from dridge.core.arrays import Indices
from dridge.core.errors import size
from dridge.core.records import record


@record
class PassPlan:
    """One scan of the inputs. A line is a row, or a column if `axis` is 1."""

    name: str
    axis: int
    shape: tuple[int, int]  #: of the first input
    n_bytes: int  #: of all inputs, decoded
    edges: Indices  #: task i takes the lines from edges[i] up to edges[i + 1]
    blocks: tuple[int, ...]  #: lines of each input that are read at a time
    tile: int  #: lines that are worked on at a time
    concurrency: int  #: tasks at once in one process
    slots: int  #: the most that the budget allows at once
    round_size: int  #: tasks that are finished and merged before more start
    memory: int  #: projected peak of one process, in bytes
    budget: int
    decodes: int  #: how often each chunk of the first input is decoded
    where: str
    reasons: tuple[str, ...]
    repeats: int = 1  #: how often an iteration made this pass

    @property
    def n_tasks(self) -> int:
        return len(self.edges) - 1

    @property
    def longest_task(self) -> int:
        return int(np.diff(self.edges).max())

    @property
    def share(self) -> float:
        """How much of the inputs it reads."""
        return float(self.edges[-1] - self.edges[0]) / max(self.shape[self.axis], 1)

    def __repr__(self) -> str:
        lines = ("rows", "columns")[self.axis]
        decoded = "once" if self.decodes == 1 else f"{self.decodes:,} times"
        return "\n".join(
            [
                f"{self.name}: {self.shape[0]:,} × {self.shape[1]:,} ({size(self.n_bytes)}) "
                f"on {self.where}" + (f", {self.repeats:,} times" if self.repeats > 1 else ""),
                f"  tasks:  {self.n_tasks:,}, {self.concurrency} at once in a process"
                + (f"; {lines} {self.edges[0]:,} to {self.edges[-1]:,}" if self.share < 1 else ""),
                f"  blocks: {self.blocks[0]:,} {lines}, in tiles of up to {self.tile:,}; "
                f"each chunk is decoded {decoded}",
                f"  memory: {size(self.memory)} of a budget of {size(self.budget)}",
                *(f"  why:    {reason}" for reason in self.reasons),
            ]
        )


@record
class Plan:
    """The passes that a fit made over its data, and the reason for each choice. Print it."""

    passes: tuple[PassPlan, ...] = ()
    reasons: tuple[str, ...] = ()

    @property
    def memory(self) -> int:
        """The projected peak of one process, in bytes."""
        return max((each.memory for each in self.passes), default=0)

    def condensed(self) -> "Plan":
        """This plan with each pass that was repeated listed once."""
        counts = Counter(self.passes)
        passes = tuple(dataclasses.replace(each, repeats=n) for each, n in counts.items())
        return Plan(passes, self.reasons)

    def __repr__(self) -> str:
        count = sum(each.repeats for each in self.passes)
        return "\n".join(
            [
                f"{count} {'pass' if count == 1 else 'passes'} over the data",
                *self.reasons,
                *(f"pass {i}, {each!r}" for i, each in enumerate(self.passes, 1)),
            ]
        )
