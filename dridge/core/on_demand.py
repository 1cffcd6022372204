"""Libraries that are slow to import, and that a small fit in memory does without.

A file that names one in an annotation needs `from __future__ import annotations`. Whether an
object is of one of their classes is asked with `core.arrays.is_instance`, which imports nothing.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["OnDemand", "da"]


class OnDemand(ModuleType):
    """Stands for the module of this name, which is imported when one of its names is asked for.

    `lazy_loader.load` would enter a stand-in in `sys.modules`, where it passes for the loaded one.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


if TYPE_CHECKING:
    import dask.array as da
else:
    da = OnDemand("dask.array")
