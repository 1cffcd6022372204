"""Tasks that stand in for those of Dask's disk shuffle, and give the same order at every run.

Dask's own append rows to a file in whichever order the threads finish. These put them back in the
order of the partitions that they came from, which is that of its other shuffles.
"""

import weakref
from collections.abc import Container
from typing import TYPE_CHECKING

import numpy as np
from dask.task_spec import Task
from dask.typing import Key

from dridge.sources.common.temporary import new_directory
from dridge.sources.dask.graph_internals import TARGET_COLUMN, store_settings, unbuffered_store

if TYPE_CHECKING:
    import pandas as pd
    import partd
    from dask.dataframe.shuffle import maybe_buffered_partd

#: A row's serial number has its partition above this many bits, and its position below.
_POSITION_BITS = 36


def in_order(role: str | None, key: Key, task: Task) -> Task:
    """The stand-in for a task with this role, or the task itself if it needs none."""
    if role == "open store":
        return Task(key, _open_store, task.func)
    if role == "spill":
        return Task(key, _spill, key[1], *task.args)
    if role == "collect":
        return Task(key, _collect, *task.args)
    return task


def _open_store(factory: "maybe_buffered_partd") -> "partd.core.Interface":
    parent, is_local = store_settings(factory)
    folder, remove = new_directory("shuffle", parent)
    store = unbuffered_store(factory, folder)
    # Each pass shuffles afresh. In another process a copy of the store may outlive this one.
    weakref.finalize(store if is_local else _open_store, remove)
    return store


def _spill(
    number: int,
    frame: "pd.DataFrame",
    column: str,
    wanted: Container[int],
    store: "partd.core.Interface",
) -> None:
    """File each row under the partition that `column` names, which then holds a serial number."""
    pieces = {}
    for target, rows in frame.groupby(column).indices.items():
        if target in wanted:
            serials = (number << _POSITION_BITS) + rows.astype(np.int64)
            pieces[int(target)] = frame.take(rows).assign(**{column: serials})
    store.append(pieces)


def _collect(
    store: "partd.core.Interface", target: int, meta: "pd.DataFrame", _: object
) -> "pd.DataFrame":
    frame = store.get(int(target))
    if not len(frame):
        return meta
    # A task that a cluster ran twice has filed its rows twice.
    rows = np.unique(frame[TARGET_COLUMN].to_numpy(), return_index=True)[1]
    return frame.take(rows).assign(**{TARGET_COLUMN: target})
