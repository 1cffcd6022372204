"""Has a worker take the calling process's part in a call: it runs the passes, and solves."""

import sys
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pickle import loads
from typing import Any, TypeVar

import cloudpickle
import distributed

from dridge.engine import progress
from dridge.engine.placement import Shipments, futures_behind, large_graphs
from dridge.engine.runner import Runner
from dridge.engine.schedulers import is_cancelled
from dridge.engine.threads import blas_threads
from dridge.errors import collected_warnings, warn
from dridge.sources import Source

T = TypeVar("T")


def as_on_worker(runner: Runner) -> Runner:
    """The runner that `delegate` gives to its function, for planning with."""
    resources = runner.resources
    return replace(runner, resources=replace(resources, local_budget=resources.budget))


def delegate(runner: Runner, sources: Iterable[Source], function: Callable[[Runner], T]) -> T:
    """`function` of a runner on a worker, which reads `sources` that workers can reach.

    Its passes, reasons, warnings and progress bars appear here, as if it had run here.
    """
    client = runner.resources.client
    there = as_on_worker(runner).resources
    assert client is not None
    name = f"dridge-solve-{uuid.uuid4().hex}"
    journal = runner.journal.lent(sources)
    # As bytes, so that the scheduler does not take persisted chunks for this task's own inputs.
    given = (function, replace(runner, resources=replace(there, client=None), journal=journal))
    with large_graphs():
        future = client.submit(_solve, cloudpickle.dumps(given), name, key=name)
    if progress.is_shown(runner.options.progress):
        client.subscribe_topic(name, lambda event: print(event[1], end="", file=sys.stderr))
    try:
        result, plan, warnings = future.result()
    finally:
        future.cancel()
        runner.journal.shipments.let_go(runner.journal.sources)
        with suppress(ValueError):  # there was no subscription
            client.unsubscribe_topic(name)
    runner.journal.passes = list(plan.passes)
    for reason in plan.reasons:
        runner.journal.explain(reason)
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
    function, runner = loads(given)
    journal = runner.journal
    # This gives up the task's place among the worker's threads, which the passes need.
    with distributed.worker_client() as client, client.as_current():
        # Futures arrive as bare keys. Asking for those makes this client follow them.
        futures = futures_behind(journal.sources)
        followed = client.get({}, [future.key for future in futures], sync=False) if futures else []
        for future in futures:
            future.bind_client(client)
        journal.shipments = Shipments(client)
        runner = replace(runner, resources=replace(runner.resources, client=client))
        threads = blas_threads(distributed.get_worker().state.nthreads)
        screen = progress.shown_on(_Screen(topic))
        try:
            with runner, threads, screen, collected_warnings() as warnings:
                result = function(runner)
        finally:
            for future in (*futures, *followed):  # an error's traceback would keep them
                future.release()
    return result, journal.plan, warnings
