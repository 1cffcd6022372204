"""What a fit found and what to beware of, as text and as HTML."""

from typing import Any

from dridge.estimators.base import Estimator
from dridge.reporting.facts import gather, like_fitted
from dridge.reporting.layout import MOST_TABLES, lay_out
from dridge.reporting.rendering import as_html, as_text

__all__ = ["report"]


class Report:
    """The result of `dridge.report`. Print it, or let a notebook show it."""

    def __init__(self, subject: Any) -> None:
        self._page = lay_out(gather(subject, MOST_TABLES))

    def __repr__(self) -> str:
        return as_text(self._page)

    def _repr_html_(self) -> str:
        return as_html(self._page)


def facts_of(subject: Any) -> dict[str, Any]:
    """The facts behind a report, for every column and target, as plain values and arrays."""
    return like_fitted(gather(subject, None))


def report(model: Estimator) -> Report:
    """Describe a fitted model or a `Summary`. It reads no data.

    The report gives alpha, the degrees of freedom, R² on the training rows, the criterion, the
    condition numbers before and after the penalty, the coefficients with their standard errors
    and variance inflation factors, and notes on what may mislead. Of many columns it lists those
    with the largest effects.

    Returns
    -------
    Report
        Text when printed, and HTML in a notebook.
    """
    return Report(model)
