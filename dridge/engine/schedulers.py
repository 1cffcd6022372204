"""Runs a graph on a cluster, and reports the nodes that finish."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

from dask.task_spec import Task, TaskRef

from dridge.engine.cluster import distributed
from dridge.engine.placement import large_graphs
from dridge.engine.task import Counted
from dridge.sources.common.base import Graph

#: Given the key of a node that has finished, and a function that gets its result.
Listener = Callable[[Hashable, Callable[[], Counted]], None]


def run_on_cluster(
    graph: Graph,
    root: Hashable,
    client: distributed.Client,
    listener: Listener,
    watched: Collection[Hashable],
    *,
    fetch: bool,
) -> Counted:
    """Run `graph`. The listener hears of the `watched` nodes, and gets their results if `fetch`."""
    stands_for = {root: root}
    for key in watched:
        tick: Any = key
        if not fetch and key != root:
            # Watching the node itself would keep its result on the worker until we had heard.
            tick = (f"dridge-progress-{tick[0][-32:]}", *tick[1:])
            graph[tick] = Task(tick, _nothing, TaskRef(key))
        stands_for[tick] = key
    with large_graphs():
        pending = {future.key: future for future in client.get(graph, list(stands_for), sync=False)}
    try:
        for batch in distributed.as_completed(pending.values(), loop=client.loop).batches():
            # Latest first: a listener that has fallen behind need not fetch what has been merged.
            for future in reversed(batch):
                if future.key == root:
                    result = future.result()
                    listener(root, lambda: result)  # noqa: B023
                    return result
                # A node that failed fails the root too, whose error is the one to report.
                if future.status in ("finished", "lost"):
                    listener(stands_for[future.key], future.result)
                # If we kept it, the death of its worker would have it computed again.
                pending.pop(future.key).release()
    finally:
        client.cancel(list(pending.values()))
    raise RuntimeError("The cluster ended the pass without giving its result.")


def is_cancelled() -> bool:
    """Whether nobody wants the task that this thread of a worker is running."""
    worker = distributed.get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


def stop_if_cancelled(_: float) -> None:
    """Ends the running task of a worker if nobody wants it any more. Dask would let it finish."""
    if is_cancelled():
        # Unlike an error, this is harmless should the task be wanted again in the meantime.
        raise distributed.Reschedule


def _nothing(_: object) -> None:
    """A task that only tells that another has finished."""
