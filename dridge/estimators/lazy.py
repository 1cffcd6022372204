"""The attributes of a model whose arrays stay in a file, or stay factored."""

from typing import Any

import numpy as np

from dridge.core.arrays import is_instance
from dridge.core.by_target import Lazy, tile_width
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.engine import Executor

_WITHOUT_COEF = "Predictions and scores do without it, and path_.coef gives some targets'."


def shown(value: object) -> Any:
    """An attribute as users get it: what stays in a file is a Dask array."""
    if not isinstance(value, Lazy):
        return value
    chunks = [tile_width(value) if axis == value.axis else -1 for axis in range(value.ndim)]
    meta = np.empty((0,) * value.ndim)
    return da.from_array(value, chunks, name=value.name, asarray=False, fancy=False, meta=meta)


def is_untouched(attribute: Any, value: object) -> bool:
    """Whether an attribute still stands for this lazy `value`. None is one not yet formed."""
    is_dask = is_instance(attribute, "dask.array", "Array")
    is_shown = is_dask and attribute.name == getattr(value, "name", None)
    return isinstance(value, Lazy) and (attribute is None or is_shown)


def formed(coef: Lazy, alternative: str = _WITHOUT_COEF) -> np.ndarray:
    t, p = coef.shape
    work = f"Forming coef_, of {t:,} × {p:,} values,"
    Executor.start(here=True).estimate(work, array_bytes(coef=(t, p))).require(alternative)
    return np.asarray(coef)
