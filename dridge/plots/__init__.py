"""Pictures of a fitted model. Each function takes `ax=` and returns it, and reads no data."""

try:
    import matplotlib as _matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'dridge.plots needs Matplotlib. Install it, or dridge with the "plot" extra.'
    ) from error

from dridge.plots._bands import bands
from dridge.plots._choice import cv_curve, filter_factors
from dridge.plots._coefficients import lcurve, risk, trace
from dridge.plots._terms import terms

__all__ = ["bands", "cv_curve", "filter_factors", "lcurve", "risk", "terms", "trace"]
