"""Leave-one-out where directions were removed, so that some rows follow from the others."""

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.errors import advice, warn
from dridge.spectral.spectrum import Spectrum

_CAUSE = (
    "some rows follow from the others in both X and y, as after removing a trend or seasonal "
    "means, or where rows repeat. "
)
#: Leave-one-out has collapsed if its least error is below this share of GCV's, which counts them.
_COLLAPSED = 0.7


class LeaveOneOutError(ValueError):
    """Leave-one-out cannot choose alpha for this data."""


def refuse_collapse(spectrum: Spectrum, alphas: Vector, errors: Matrix) -> None:
    """`errors` are the mean squared leave-one-out residuals at `alphas`. Shape (a, t)."""
    if spectrum.removed is None or len(alphas) == 1:
        return
    honest = np.asarray(spectrum.gcv(alphas)).min(axis=0)
    if (errors.min(axis=0) < _COLLAPSED * honest)[spectrum.removed.targets].any():
        raise LeaveOneOutError(
            f"Leave-one-out would choose an alpha near 0 whatever the noise is: {_CAUSE}"
            + advice("Use {cv} with no scoring, which allows for that.", cv="auto")
        )


def warn_if_rows_leak(spectrum: Spectrum) -> None:
    if spectrum.removed is not None:
        warn(
            f"Leave-one-out is too hopeful here: {_CAUSE}"
            + advice("GCV allows for that, as does {cv}.", cv="auto"),
            UserWarning,
        )
