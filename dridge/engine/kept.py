"""The tiles that one pass has made, kept where they were made, as the input of later passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from dridge.core.on_demand import da
from dridge.engine.executor import Step
from dridge.engine.graph import PassGraph
from dridge.engine.placement import find_holders, large_graphs, pinned_to_holders
from dridge.sources import Source
from dridge.sources.common.base import Graph


@dataclass(frozen=True, eq=False)
class KeptTiles:
    """What one task kept. A task of a later pass gets it in place of a window."""

    tiles: list[Any]
    nbytes: int

    def __sizeof__(self) -> int:
        return self.nbytes


class Kept(Source):
    """The results of a pass by rows whose tasks each give a `KeptTiles`, of `n_bytes` in all.

    Passes can be planned on it at once, and run once it has been filled.
    """

    # A source that is not counted has a task for each chunk.
    computed = True
    counted = False

    def __init__(self, step: Step, n_bytes: int) -> None:
        lead = step.lead
        self._edges = step.plan.edges.tolist()
        chunk_shape = (step.plan.longest_task, lead.shape[1])
        super().__init__(lead.name, lead.shape[0], lead.schema, lead.dtype, chunk_shape)
        self._step = step
        self._pieces: list[da.Array] = []  #: once it is filled, the one array that holds them
        self._n_bytes = n_bytes
        resources = step.executor.resources
        if resources.client is not None:
            # Workers do not get quite equal shares.
            share = n_bytes * (1 / max(resources.workers, 1) + 1 / step.plan.n_tasks)
            self.shared_bytes = int(min(share, n_bytes))

    def fill(self, *arguments: object) -> None:
        """Make the pass. A piece that is lost with its worker is made again."""
        step = self._step
        client = step.executor.resources.client
        run_log = step.executor.run_log
        builder = PassGraph(step.job(arguments, None), step.reachable())
        pieces = builder.array(self._edges, ((1,) * step.plan.n_tasks, (1,)), np.empty(0, object))
        run_log.passes.append(step.plan)
        if client is None:
            pool = run_log.pool(step.plan.concurrency)
            self._pieces = [pieces.persist(scheduler="threads", pool=pool, optimize_graph=False)]
            return
        holders = find_holders(builder.sources[0], client)
        with large_graphs(), pinned_to_holders(builder.graph, holders):
            self._pieces = [client.persist(pieces, optimize_graph=False)]
        run_log.sent_arrays.add(self)

    @property
    def nbytes(self) -> int:
        return self._n_bytes

    def cuts(self, axis: int, start: int, stop: int, length: int) -> list[int]:
        return self._edges

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return 0

    def part(self, rows: slice, columns: slice, graph: Graph) -> TaskRef:
        return TaskRef((self._pieces[0].name, self._edges.index(rows.start), 0))

    def fingerprint(self) -> str:
        raise NotImplementedError("A call is known by the inputs that it was given.")

    def collections(self) -> list[da.Array]:
        return self._pieces
