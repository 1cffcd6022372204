"""The runs of rows with the same group, which a lag does not reach beyond."""

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Labels, to_host
from dridge.core.errors import quoted
from dridge.design.before_planning import executor_before_planning
from dridge.design.labels import LABEL_BYTES, factorize, is_absent
from dridge.engine import Cost, Pass
from dridge.sources import Source


def find_runs(groups: Source) -> tuple[Indices, Labels]:
    """Where each run starts, followed by the number of rows; and each run's label."""
    pieces = executor_before_planning(groups).plan(_FindRuns({"groups": groups})).run()
    starts, labels = map(np.concatenate, zip(*pieces, strict=True))
    heads = _heads(labels)  # a run that crosses tiles was found in each
    return np.append(starts[heads], groups.shape[0]), labels[heads]


def _heads(labels: Labels) -> Indices:
    """The first position of each run of equal labels."""
    return np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))


def interleaving(edges: Indices, labels: Labels, lags: Indices, name: str) -> str:
    """What to tell the user if the runs are pieces of series that are mixed together; else "".

    A label may come back for a long run, as the number of a session does for each subject. Those
    of a panel sorted by date come back for runs in which half of the rows, or more, lack a lag.
    """
    reach = lags.max(initial=0) - lags.min(initial=0)
    firsts = np.unique(factorize(labels)[1], return_index=True)[1]
    returning = np.delete(np.arange(len(labels)), firsts)
    if not len(returning) or np.median(np.diff(edges)[returning]) > 2 * reach:
        return ""
    first = returning[0]
    return (
        "The groups of lagged interleave, as in a panel sorted by date: "
        f"{quoted(labels[first : first + 1].tolist())} comes back at row {edges[first]:,} of "
        f"{name}, after other groups. A lag counts adjacent rows, so sort all the inputs by group "
        'and then by time, as with frame.sort_values(["group", "time"]) or the order '
        'np.argsort(groups, kind="stable"). If each run of rows is a series of its own, give each '
        "its own label."
    )


_Runs = tuple[tuple[Indices, Labels], ...]


class _FindRuns(Pass[_Runs, _Runs]):
    """Gives, for each tile, the first row and the label of each of its runs."""

    name = "find runs"
    total: _Runs = ()

    def cost(self, backend: Backend) -> Cost:
        return Cost(LABEL_BYTES, 2**16)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        window = self.task.windows["groups"]
        labels = to_host(blocks["groups"])[:, 0]
        absent = is_absent(labels)
        if absent.any():
            place = window.row(offset + int(absent.argmax()))
            raise ValueError(
                f"A label is missing at {place} of {window.source.name}, in lagged. Give every "
                "row a value."
            )
        heads = _heads(labels)
        self.total += ((window.corner[0] + offset + heads, labels[heads]),)
