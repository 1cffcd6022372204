"""The order of the rows of a Dask array that stems from a shuffled, merged or sampled frame."""

from __future__ import annotations

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.base import tokenize
from dask.core import flatten
from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key

from dridge.core.arrays import Array, Mask
from dridge.core.on_demand import da
from dridge.sources.dask.disk_shuffle import in_order
from dridge.sources.dask.graph_internals import (
    frame_tasks,
    is_barrier,
    meta_of,
    with_tasks_replaced,
)

if TYPE_CHECKING:
    import pandas as pd


class RowOrder:
    """What decides the order of the rows of `array`, as its graph shows it.

    It is read from tasks, and not from a frame's expression, since `.values` leaves nothing else.
    """

    def __init__(self, array: da.Array) -> None:
        steps: dict[str, dict[Key, Task]] = defaultdict(dict)
        for role, key, task in frame_tasks(array):
            steps[role][key] = task
        #: The same rows, in one order however often they are computed.
        self.array = array
        if "spill" in steps:
            roles = {key: role for role, tasks in steps.items() for key in tasks}
            graph = with_tasks_replaced(array.dask, lambda k, t: in_order(roles.get(k), k, t))
            self.array = da.Array(graph, array.name, array.chunks, meta=meta_of(array))

        on_disk = [*steps["collect"], *steps["collected"]]
        shuffled = [*on_disk, *steps["gather"], *_fanned_out(steps["merge"])]
        #: A token for each random draw.
        self.draws = _settings(steps["draw"])
        sizes = sorted(Counter(key[0] for key in [*shuffled, *steps["join"]]).values())
        #: Equal for arrays whose rows were drawn, cut and moved alike.
        self.recipe = tokenize(sorted(self.draws), sorted(_settings(steps["divide"])), sizes)

        #: The partitions whose order may be another when the user computes the same frame. Dask
        #: joins Parquet files by how many columns are asked for, and then shuffles to suit.
        self._loose = set(shuffled if steps["read files"] else on_disk)
        #: The sorts whose ties may fall otherwise. `compute` has its own way to sort by values.
        self._sorts: set[Hashable] = set()
        if steps["divide"]:
            self._sorts = {*steps["sort values"], *(steps["sort index"] if self._loose else ())}

    @cached_property
    def is_arbitrary(self) -> bool:
        """Whether Dask may give these rows in another order.

        A later sort may undo a shuffle, and a mean is none the worse for one. So where there is a
        doubt, one pass compares the rows with what they are if each shuffle comes out reversed.
        """
        if not (self._loose or self._sorts):
            return False
        graph = with_tasks_replaced(self.array.dask, lambda key, task: task)
        disturbed = with_tasks_replaced(graph, self._disturbed)
        token = uuid.uuid4().hex
        renamed: dict[Hashable, Hashable] = {}
        needs = {key: getattr(task, "dependencies", ()) for key, task in graph.items()}
        for key in TopologicalSorter(needs).static_order():
            inputs = {each: renamed[each] for each in needs.get(key, ()) if each in renamed}
            if inputs or disturbed.get(key) is not graph.get(key):
                if is_barrier(key):  # it cannot be run a second time under another name
                    return True
                renamed[key] = (f"dridge-reversed-{token}", len(renamed))
                graph[renamed[key]] = disturbed[key].substitute(inputs, key=renamed[key])
        name = f"dridge-same-order-{token}"
        chunks = [key for key in flatten(self.array.__dask_keys__()) if key in renamed]
        for i, key in enumerate(chunks):
            graph[name, i] = Task((name, i), _agree, TaskRef(key), TaskRef(renamed[key]))
        if not chunks:
            return False
        agree = da.Array(graph, name, ((1,) * len(chunks),), dtype=bool)
        return not agree.compute(num_workers=1).all()

    def _disturbed(self, key: Hashable, task: Task) -> Task:
        if key in self._loose:
            return Task(key, _reversed, task.func, *task.args, **task.kwargs)
        if key in self._sorts:
            return Task(key, _reversed_if_tied, task.func, *task.args, **task.kwargs)
        return task


def refuse_unrelated_orders(
    name: str, order: RowOrder, other: str, theirs: RowOrder | None
) -> None:
    """Refuse to pair the rows of `name` with those of an input that is computed apart from it."""
    if theirs is not None and order.recipe == theirs.recipe:
        return
    if theirs is not None and order.draws - theirs.draws and theirs.draws - order.draws:
        raise ValueError(
            f"{name} and {other} come from different random draws of rows (sample or "
            "random_split), so their rows cannot be paired. Draw once from a frame that has the "
            "columns of both, and pass those columns and not their .values."
        )
    if order.is_arbitrary:
        raise ValueError(
            f"The rows of {name} come out of a Dask shuffle (as in merge, set_index or "
            f"sort_values) in an order that Dask does not fix, and {other} was not shuffled with "
            f"them, so they cannot be paired by position. Make {other} a column of the same frame "
            "before the shuffle and pass columns of the result, not their .values; or sort both "
            "by a key without ties; or fix the order first with persist() or to_parquet()."
        )


def refuse_arbitrary_order(name: str, order: RowOrder) -> None:
    """Refuse to give a result for each row of `name`, if nobody could tell whose it is."""
    if order.is_arbitrary:
        raise ValueError(
            f"The rows of {name} come out of a Dask shuffle (as in merge, set_index or "
            "sort_values) in an order that Dask does not fix, so a result for each need not line "
            "up with the frame's own rows. Predict inside map_partitions, or fix the order first "
            "with persist() or to_parquet()."
        )


def _settings(tasks: dict[Key, Task]) -> set[str]:
    """A token for each operation among `tasks`, of what it is given besides its partitions."""
    given: dict[str, dict[int, list[object]]] = defaultdict(dict)
    for (name, number), task in tasks.items():
        values = [*task.args, *task.kwargs.values()]
        given[name][number] = [v for v in values if not isinstance(v, TaskRef | GraphNode)]
    return {tokenize(each) for each in given.values()}


def _fanned_out(merges: dict[Key, Task]) -> list[Key]:
    """The merges of one left partition with each right one, whose order follows the cuts."""
    lefts = Counter((key[0], task.args[0].key) for key, task in merges.items())
    return [
        key
        for key, task in merges.items()
        if lefts[key[0], task.args[0].key] > 1 and task.kwargs["how"] != "right"
    ]


def _reversed(
    function: Callable[..., pd.DataFrame], /, *args: object, **kwargs: object
) -> pd.DataFrame:
    return function(*args, **kwargs).iloc[::-1]


def _reversed_if_tied(
    sort: Callable[..., pd.DataFrame], /, *args: object, **kwargs: Any
) -> pd.DataFrame:
    frame = sort(*args, **kwargs)
    by = kwargs.get("sort_kwargs", {}).get("by")
    keys = frame.index if by is None else frame.set_index(by, drop=False).index
    return frame if keys.is_unique else frame.iloc[::-1]


def _agree(ours: Array, theirs: Array) -> Mask:
    if not (isinstance(ours, np.ndarray) and ours.dtype.kind == "f" and ours.shape == theirs.shape):
        return np.array([tokenize(ours) == tokenize(theirs)])
    # A sum over shuffled rows differs by rounding.
    scale = np.abs(ours).max(axis=0, initial=0, where=np.isfinite(ours))
    rounding = 64 * np.finfo(ours.dtype).eps * scale
    return np.array([np.isclose(ours, theirs, rtol=0, atol=rounding, equal_nan=True).all()])
