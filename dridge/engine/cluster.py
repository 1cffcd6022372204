"""`distributed`, which is imported only once there may be a cluster."""

import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

from dridge.core.on_demand import OnDemand

if TYPE_CHECKING:
    import distributed
else:
    distributed = OnDemand("distributed")


def may_have_cluster() -> bool:
    """A process that has not imported `distributed` has no client, and is no worker."""
    return "distributed" in sys.modules


@cache
def machine_memory() -> int:
    """The bytes of this machine or container, as `distributed.system` finds them.

    That file is run by itself, since importing it would import all of the package.
    """
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("distributed.system", package.submodule_search_locations)
    system = module_from_spec(spec)
    spec.loader.exec_module(system)
    return int(system.MEMORY_LIMIT)
