"""Makes plans cut small data as they would cut large data."""

from tests.internals import cut_tasks, cut_tiles

__all__ = ["cut_tasks", "cut_tiles"]
