"""The refusal of values whose squares float64 cannot hold."""

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Vector
from dridge.core.errors import advice
from dridge.summaries.mean import Mean

#: Beyond these, products of two sums of squares or their reciprocals leave float64's range.
_LARGEST = 1e290
_SMALLEST = {"float64": 1e-290, "float32": 1e-25}


def check_range(
    name: str,
    schema: Schema,
    squares: Vector,
    mean: Mean,
    precision: str = "float64",
    first: int = 0,
) -> None:
    """Refuse columns whose sums of `squares` about their `mean` cannot be represented.

    They are those of `schema` from the `first` on.
    """
    with np.errstate(all="ignore"):
        large = ~(squares + mean.weight * mean.value**2 < _LARGEST)
        small = (squares < _SMALLEST[precision]) & ((mean.offset != 0) | (squares > 0))
    for bad, problem, remedy in ((large, "overflow", "Divide"), (small, "underflow", "Multiply")):
        if bad.any():
            place = (
                name
                if schema.ndim == 1
                else f"{name}, {schema.column(first + int(np.argmax(bad)))},"
            )
            wider = advice(", or use {precision}.", precision="float64")
            raise ValueError(
                f"The weighted squares of {place} {problem}. {remedy} it, or the weights, by a "
                "large constant" + (wider if precision == "float32" else ".")
            )
