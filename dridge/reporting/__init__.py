"""What a fit found and what to beware of, as text and as HTML."""

import numpy as np

from dridge.estimators.base import Estimator
from dridge.estimators.grouped import Grouped
from dridge.reporting.facts import Facts, gather, like_fitted
from dridge.reporting.groups import facts_of_groups, page_of_groups
from dridge.reporting.layout import MOST_TABLES, lay_out
from dridge.reporting.notes import notes_on
from dridge.reporting.rendering import as_html, as_text
from dridge.results.summary import Summary

__all__ = ["report"]


class Report:
    """The result of `dridge.report`. Print it, or let a notebook show it."""

    def __init__(self, subject: Estimator | Summary) -> None:
        if isinstance(subject, Grouped):
            self._page = page_of_groups(facts_of_groups(subject))
        else:
            self._page = lay_out(_with_notes(subject, MOST_TABLES))

    def __repr__(self) -> str:
        return as_text(self._page)

    def _repr_html_(self) -> str:
        return as_html(self._page)


def _with_notes(subject: Estimator | Summary, most_targets: int | None) -> Facts:
    facts = gather(subject, most_targets)
    return {**facts, "notes": notes_on(facts)}


def facts_of(subject: Estimator | Summary) -> Facts:
    """The facts behind a report, for every column and target, as plain values and arrays."""
    if isinstance(subject, Grouped):
        return {**facts_of_groups(subject), "coef": np.asarray(subject.coef_)}
    return like_fitted(_with_notes(subject, None))


def report(model: Estimator | Summary) -> Report:
    """Describe a fitted model or a `Summary`. It reads no data.

    The report gives alpha, the degrees of freedom, R² on the training rows, the criterion, the
    condition numbers before and after the penalty, the coefficients with their standard errors
    and variance inflation factors, and notes on what may mislead. Of many columns it lists those
    with the largest effects. Of `Grouped` it gives the spread of the groups' results.

    Returns
    -------
    Report
        Text when printed, and HTML in a notebook.
    """
    return Report(model)
