"""What a generalised linear model has besides the last of its weighted fits."""

from dridge.core.arrays import Mask, Vector
from dridge.core.records import record
from dridge.selection.bands import Bands


@record
class Tuning:
    """How alpha was chosen."""

    criterion: str  #: "reml" or "folds"
    alpha: Vector  #: one, or one for each band. It is infinite for a band that is best left out
    bands: Bands | None
    left_out: Mask  #: the columns that the choice leaves out, as in `Solution.left_out`
    error: float | None = None  #: of folds, the mean deviance of the held-out rows


@record
class GLMFit:
    """A vector has a value for each target. The parts of a solution share the whole's record."""

    family: str
    deviance: Vector
    null_deviance: Vector  #: that of y's mean
    #: Whether a target is 0 in all rows but one, or 1. Its sums then show that row.
    has_lone_row: bool
    has_offset: bool
    tuning: Tuning | None
    class_weights: Vector | None = None
