"""Where the passes run that come before a fit's plan, since they decide the shape of X."""

from dridge.engine import Executor
from dridge.sources import Source

#: They run even under a smaller limit, so that its refusal knows the whole need.
_LEAST_BUDGET = 32 * 10**6


def executor_before_planning(source: Source) -> Executor:
    return Executor.start([source], here=not source.lazy).with_at_least(_LEAST_BUDGET)
