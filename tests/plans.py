"""Makes plans cut small data as they would cut large data."""

import dataclasses

from dridge.engine import executor, layouts


def cut_tiles(patch, lines):
    """Every pass gets tiles of so many lines, whatever it would like."""
    plan_pass = executor.plan_pass

    def planned(name, sources, axis, cost, *others, **keywords):
        cost = dataclasses.replace(cost, tile=lines)
        return plan_pass(name, sources, axis, cost, *others, **keywords)

    patch.setattr(executor, "plan_pass", planned)


def cut_tasks(patch, count):
    """Every pass gets so many tasks if it has the blocks, on threads as on a cluster."""

    def blocks_in_task(search, block):
        return -(-search.length // (block * count))

    patch.setattr(layouts.LayoutSearch, "blocks_in_task", blocks_in_task)
