"""The one place that turns the shapes of arrays into bytes.

Whatever plans memory names the arrays that it will hold, with their shapes:

    array_bytes(gram=(p, p), cross=(p, t), scratch=(3, p))

A leading number counts copies. The names are for the reader alone.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

MB = 2**20
#: What the Python objects of a record take, beside its arrays' values.
RECORD_BYTES = 2048

Shape: TypeAlias = float | tuple[float, ...]


def array_bytes(dtype: DTypeLike = np.float64, /, **shapes: Shape) -> int:
    """The memory of arrays of these shapes, all of one `dtype`."""
    n_values = 0.0
    for shape in shapes.values():
        n_values += math.prod(shape) if isinstance(shape, tuple) else shape
    return int(n_values * np.dtype(dtype).itemsize)


def count_within(n_bytes: float, dtype: DTypeLike = np.float64, /, **shapes: Shape) -> int:
    """How many sets of arrays of these shapes fit in `n_bytes`. It is at least 1."""
    return max(int(n_bytes // max(array_bytes(dtype, **shapes), 1)), 1)
