"""What each kind of factor can resolve."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rounding:
    """What a kind of factor can resolve, for columns of norm 1."""

    noise: float  #: the error of its entries
    cutoff: float  #: a singular value below this is taken for zero


#: By whether the factor holds squares of the data, and by the precision of its tiles.
ROUNDING = {
    (True, "float64"): Rounding(noise=1e-15, cutoff=3e-7),
    (True, "float32"): Rounding(noise=3e-7, cutoff=3e-3),
    (False, "float64"): Rounding(noise=3e-16, cutoff=2e-13),
    (False, "float32"): Rounding(noise=1e-7, cutoff=1e-6),
}
