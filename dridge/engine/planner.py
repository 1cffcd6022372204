"""Chooses blocks, tasks and concurrency by plain arithmetic, before anything is read."""

import math
from collections.abc import Sequence

import numpy as np

from dridge.backends import Backend
from dridge.core.errors import advice, size
from dridge.engine.budget import MemoryEstimate
from dridge.engine.layouts import Cost, Layout, LayoutSearch
from dridge.engine.plan import PassPlan
from dridge.engine.resources import Resources
from dridge.sources import Source

#: A pass that is one task of this much memory is not searched for a more frugal layout.
_SMALL = 2**25


def plan_pass(
    name: str,
    sources: Sequence[Source],
    axis: int,
    cost: Cost,
    resources: Resources,
    backend: Backend,
    *,
    held: int = 0,
    repeatable: bool = False,
) -> tuple[PassPlan | None, MemoryEstimate]:
    """The fastest layout that fits, if any does, and what the most frugal one needs.

    `held` is what the caller keeps meanwhile. A `repeatable` plan cuts the same tasks whatever
    the size of the cluster.
    """
    lead = sources[0]
    local = resources.client is None
    beside = held if local else 0
    search = LayoutSearch(sources, axis, cost, resources, backend, repeatable)
    layouts = search.layouts(min(resources.budget / 2 - beside, _SMALL))
    free = backend.free_memory() or math.inf
    ideal = min(layouts, key=lambda layout: layout.slowness)
    usable = [each for each in layouts if each.device_memory <= free]
    if not usable:
        return None, MemoryEstimate.impossible(
            f"The {name} pass needs {size(min(each.device_memory for each in layouts))} on the "
            f"GPU, which has {size(free)} to spare. "
            + advice("Free some of it, or use {device}.", device="cpu")
        )
    fitting = [each for each in usable if each.memory + beside <= resources.budget]
    if lead.remote and fitting:  # more threads do not make up for fetching a chunk again
        fewest = min(each.decodes for each in fitting)
        fitting = [each for each in fitting if each.decodes == fewest]
    frugal = min(usable, key=lambda layout: layout.memory)
    finish = held + cost.finish
    least = max(frugal.memory + beside, finish)
    exceeds = None
    if not fitting or finish > resources.local_budget:
        exceeds = resources.local_budget if fitting else resources.budget
    rows = f"{lead.shape[0]:,}" if lead.counted else "an unknown number"
    work = f"The {name} pass over {rows} × {lead.shape[1]:,} values"
    memory = MemoryEstimate(
        work, least, exceeds, ideal.memory + beside, _bulk(frugal, sources, least)
    )
    if not memory.fits:
        return None, memory
    # Speed is not bought with the last of the budget, which the allocator and libraries may take.
    spare_bytes = resources.budget - beside
    comfortable = max(spare_bytes - resources.budget // 5, (3 * frugal.memory + spare_bytes) // 4)
    comfortable = max(comfortable, min(each.memory for each in fitting))
    roomy = [each for each in fitting if each.memory <= comfortable]
    best = min(roomy, key=lambda layout: layout.slowness)
    edges = np.array(lead.cuts(axis, 0, lead.shape[axis], best.task_length))
    everywhere = best.concurrency * max(resources.workers, 1)
    if cost.streamed and not local:  # a round's results meet on one worker, and then come here
        most = min(resources.local_budget - held, resources.budget - best.memory)
        everywhere = max(min(everywhere, most // (2 * best.task_length * cost.output)), 1)
    slots = best.concurrency + (comfortable - best.memory) // best.per_task
    slots_on_device = free * best.concurrency / max(best.device_memory, 1)
    plan = PassPlan(
        name=name,
        axis=axis,
        shape=lead.shape,
        n_bytes=sum(source.nbytes for source in sources),
        edges=edges,
        blocks=best.blocks,
        tile=best.tile,
        concurrency=best.concurrency,
        slots=int(min(slots, slots_on_device)),
        round_size=everywhere if best.in_rounds or cost.streamed else len(edges) - 1,
        memory=max(best.memory + beside, finish),
        budget=resources.budget,
        decodes=best.decodes,
        where=f"{resources} ({backend.device}, {backend.precision})",
        reasons=_reasons(best, ideal, lead, axis),
    )
    return plan, memory


def _bulk(layout: Layout, sources: Sequence[Source], least: int) -> str:
    """The chunks that take most of a pass's memory, if any do."""
    reading, source = max(zip(layout.reading, sources, strict=True), key=lambda pair: pair[0])
    if 2 * reading < least or source.chunk_shape == (1, 1):
        return ""
    height, width = source.chunk_shape
    return (
        f"reading one chunk or partition of {source.name} ({height:,} × {width:,}), and smaller "
        "ones would need less"
    )


def _reasons(best: Layout, ideal: Layout, lead: Source, axis: int) -> tuple[str, ...]:
    height, width = lead.chunk_shape
    reasons = []
    if best.decodes > 1:
        reasons.append(
            f"a whole {('row', 'column')[axis]} of {height:,} × {width:,} chunks is too much to "
            f"hold; chunks with fewer {('rows', 'columns')[axis]} would be read once"
        )
    elif not lead.counted:
        reasons.append(f"the chunks' lengths are unknown, and are taken to be {height:,} rows")
    elif lead.chunk_shape != (1, 1):
        reasons.append(f"blocks follow the {height:,} × {width:,} chunks of {lead.name}")
    if best.concurrency < ideal.concurrency:
        reasons.append("the budget does not allow a task on every thread")
    if best.tile < ideal.tile:
        reasons.append("the budget does not allow larger tiles")
    if best.in_rounds:
        reasons.append("tasks run in rounds, so that their inputs and results do not pile up")
    return tuple(reasons)
