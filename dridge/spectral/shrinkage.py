"""The James–Stein estimator: ridge regression on an identity matrix, with alpha from the data."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dridge.core.arrays import Vector
from dridge.core.errors import check_choice
from dridge.spectral.given import finite_numbers


def james_stein(
    y: ArrayLike,
    variance: float,
    *,
    toward: Literal["zero", "mean"] = "zero",
    positive_part: bool = True,
) -> Vector:
    """Estimate several means from one noisy observation of each, by shrinking them together.

    The estimate is m + c (y − m), with c = 1 − (q − 2)·variance / ‖y − m‖². Toward zero, m is 0
    and q is the length of y; toward the mean, m is the mean of y and q is one less. For normal
    noise its expected squared error is below that of y itself, whatever the true means are.

    Parameters
    ----------
    y : array of shape (n,)
        Independent observations: at least 3, or 4 toward the mean.
    variance : float
        The variance of each observation, which they share.
    toward : {"zero", "mean"}
    positive_part : bool
        Whether c is kept from going below 0, which lowers the error further.

    Returns
    -------
    ndarray of shape (n,)
    """
    check_choice("toward", toward, ("zero", "mean"))
    check_choice("positive_part", positive_part, (True, False, np.True_, np.False_))
    values = finite_numbers("y", y)
    spread = finite_numbers("variance", variance)
    least = 4 if toward == "mean" else 3
    if values.ndim != 1 or len(values) < least:
        raise ValueError(
            f"y has shape {values.shape}. Shrinking toward {toward} needs a vector of at least "
            f"{least} values."
        )
    if spread.ndim != 0 or spread < 0:
        raise ValueError(
            f"variance must be one number, 0 or more, that all of y shares; got {variance!r}. "
            "Where variances differ, divide each value by its standard deviation first."
        )
    centre = values.mean() if toward == "mean" else 0.0
    deviations = values - centre
    norm = np.hypot.reduce(deviations)  # without overflow
    if norm == 0:
        return values
    factor = 1 - (len(values) - least + 1) * (np.sqrt(spread) / norm) ** 2
    return centre + (max(factor, 0.0) if positive_part else factor) * deviations
