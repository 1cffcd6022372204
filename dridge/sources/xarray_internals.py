"""The private names of xarray that dridge uses, kept to one file for when they change."""

from typing import Any

from xarray.backends.locks import NETCDFC_LOCK
from xarray.core.indexing import ExplicitlyIndexed

__all__ = ["NETCDFC_LOCK", "is_read_on_demand"]


def is_read_on_demand(variable: Any) -> bool:
    """Whether asking a `Variable` for its `data` would load it from a file."""
    return isinstance(variable._data, ExplicitlyIndexed) and not variable._in_memory
