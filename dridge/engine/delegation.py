"""Has a worker take the calling process's part in a call: it runs the passes, and solves."""

import sys
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pickle import loads
from typing import Any, TypeVar

import cloudpickle

from dridge.core.errors import collected_warnings, warn
from dridge.engine import progress
from dridge.engine.cluster import distributed
from dridge.engine.executor import Executor
from dridge.engine.placement import SentArrays, futures_behind, large_graphs
from dridge.engine.run_log import RunLog
from dridge.engine.schedulers import is_cancelled
from dridge.engine.threads import blas_threads
from dridge.sources import Source

T = TypeVar("T")


def as_on_worker(executor: Executor) -> Executor:
    """The executor that `delegate` gives to its function, for planning with."""
    resources = executor.resources
    return replace(executor, resources=replace(resources, local_budget=resources.budget))


def delegate(executor: Executor, sources: Iterable[Source], function: Callable[[Executor], T]) -> T:
    """`function` of an executor on a worker, which reads `sources` that workers can reach.

    Its passes, reasons, warnings and progress bars appear here, as if it had run here.
    """
    client = executor.resources.client
    assert client is not None
    run_log = executor.run_log
    name = f"dridge-solve-{uuid.uuid4().hex}"
    there = replace(
        executor,
        resources=replace(as_on_worker(executor).resources, client=None),
        run_log=RunLog(SentArrays(), run_log.checkpoint, run_log.passes, draws=run_log.draws),
    )
    # As bytes, so that the scheduler does not take persisted chunks for this task's own inputs.
    given = (function, there, list(sources))
    with large_graphs():
        future = client.submit(_solve, cloudpickle.dumps(given), name, key=name)
    if progress.is_shown(executor.options.progress):
        client.subscribe_topic(name, lambda event: print(event[1], end="", file=sys.stderr))
    try:
        result, plan, warnings = future.result()
    finally:
        future.cancel()
        run_log.sent_arrays.let_go()
        with suppress(ValueError):  # there was no subscription
            client.unsubscribe_topic(name)
    run_log.passes = list(plan.passes)
    for reason in plan.reasons:
        run_log.explain(reason)
    for message, category in warnings:
        warn(message, category)
    return result


class _Screen:
    """Takes a worker's progress bars to the client, and stops the call once nobody waits for it."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._worker = distributed.get_worker()

    def write(self, text: str) -> None:
        if is_cancelled():
            raise progress.StoppedError
        self._worker.log_event(self._topic, text)

    def flush(self) -> None:
        pass


def _solve(given: bytes, topic: str) -> Any:
    function, executor, sources = loads(given)
    run_log = executor.run_log
    # This gives up the task's place among the worker's threads, which the passes need.
    with distributed.worker_client() as client, client.as_current():
        # Futures arrive as bare keys. Asking for those makes this client follow them.
        futures = futures_behind(sources)
        followed = client.get({}, [future.key for future in futures], sync=False) if futures else []
        for future in futures:
            future.bind_client(client)
        run_log.sent_arrays = SentArrays(client, sources)
        executor = replace(executor, resources=replace(executor.resources, client=client))
        threads = blas_threads(distributed.get_worker().state.nthreads)
        screen = progress.shown_on(_Screen(topic))
        try:
            with executor, threads, screen, collected_warnings() as warnings:
                result = function(executor)
        finally:
            for future in (*futures, *followed):  # an error's traceback would keep them
                future.release()
    return result, run_log.plan, warnings
