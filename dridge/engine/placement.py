"""Gets a cluster's tasks and their data to the same worker, moving as little as it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from graphlib import TopologicalSorter
from operator import itemgetter

import dask
import dask.config

from dridge.engine.cluster import distributed
from dridge.sources import Source
from dridge.sources.common.base import Graph

#: The size of each persisted chunk, and the workers that hold it.
Holders = Mapping[Hashable, tuple[int, list[str]]]


def large_graphs() -> dask.config.set:
    """Silences Dask's advice against data in a graph, where that is how it is sent just once."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"})


class SentArrays:
    """The inputs of one call as workers can read them. It keeps what was sent on the cluster."""

    def __init__(
        self, client: distributed.Client | None = None, inputs: Iterable[Source] = ()
    ) -> None:
        self._client = client
        self._inputs = inputs
        self._sent: dict[str, Source] = {}

    def reachable(self, sources: Mapping[str, Source], axis: int) -> Mapping[str, Source]:
        if self._client is None:
            return sources
        with large_graphs():
            found = {name: source.for_cluster(axis) for name, source in sources.items()}
        self._sent.update((source.key, source) for source in found.values())
        return found

    def add(self, source: Source) -> None:
        """Free this too, when the call is over."""
        self._sent[source.key] = source

    def release(self, *, failed: bool) -> None:
        """Free what was sent."""
        if failed and self._client is not None:
            # The traceback refers to it, and an interpreter keeps its last traceback.
            self._client.cancel(self._own())
        self._sent.clear()

    def let_go(self) -> None:
        """Give up what was sent without cancelling it, since another client may still use it."""
        for future in self._own():
            future.release()
        self._sent.clear()

    def _own(self) -> list[distributed.Future]:
        """Not those that the user's inputs had on the cluster already."""
        theirs = {future.key for future in futures_behind(self._inputs)}
        return [each for each in futures_behind(self._sent.values()) if each.key not in theirs]


def find_holders(source: Source, client: distributed.Client) -> Holders:
    """Where the persisted chunks behind `source` lie, if they are the bulk of its data."""
    futures = futures_behind([source])
    if not futures:
        return {}
    distributed.wait(futures)
    holders = client.who_has(futures)
    sizes = client.nbytes([key for key in holders if holders[key]], summary=False)
    # A persisted mean that is taken from every chunk must not draw every task to its worker.
    if sum(sizes.values()) < source.nbytes // 8:
        return {}
    return {key: (size, list(holders[key])) for key, size in sizes.items()}


def pinned_to_holders(graph: Graph, holders: Holders) -> AbstractContextManager[object]:
    """While this is entered, a task goes to a holder of the largest chunk that it stems from.

    Left to itself, the scheduler moves a chunk to whichever worker has the shortest queue. An idle
    worker can still steal such a task, and the task survives the loss of its worker.
    """
    if not holders:
        return nullcontext()
    largest = dict(holders)
    homes = defaultdict(list)
    # A future is depended on without being a key of the graph.
    needs = {key: getattr(node, "dependencies", ()) for key, node in graph.items()}
    for key in TopologicalSorter(needs).static_order():
        inputs = [largest[each] for each in needs.get(key, ()) if each in largest]
        if inputs and key not in holders:
            largest[key] = max(inputs, key=itemgetter(0))
            homes[key] = largest[key][1]
    return dask.annotate(workers=homes.__getitem__, allow_other_workers=True)


def futures_behind(sources: Iterable[Source]) -> list[distributed.Future]:
    return distributed.futures_of([each for source in sources for each in source.collections()])
