"""Plans a declared pass within a memory budget, and runs it on Dask. Knows no ridge."""

from dridge.engine.budget import MemoryEstimate, first_that_fits, largest_batch
from dridge.engine.executor import Executor, Step
from dridge.engine.layouts import Cost
from dridge.engine.passes import Pass
from dridge.engine.plan import Plan
from dridge.engine.task import Task

__all__ = [
    "Cost",
    "Executor",
    "MemoryEstimate",
    "Pass",
    "Plan",
    "Step",
    "Task",
    "first_that_fits",
    "largest_batch",
]
