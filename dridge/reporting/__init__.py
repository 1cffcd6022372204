"""What a fit found and what to beware of, as text and as HTML."""

from dridge.estimators.base import Estimator
from dridge.estimators.grouped import Grouped
from dridge.reporting.facts import Facts, gather, like_fitted, record_of
from dridge.reporting.groups import facts_of_groups, report_on_groups
from dridge.reporting.layout import MOST_TABLES, lay_out
from dridge.reporting.notes import notes_on
from dridge.reporting.rendering import Report
from dridge.results.summary import Summary

__all__ = ["report"]


def facts_of(subject: Estimator | Summary) -> Facts:
    """The facts behind a report, for every column and target, as plain values and arrays."""
    if isinstance(subject, Grouped):
        return facts_of_groups(subject)
    return like_fitted(_with_notes(subject, None), record_of(subject).targets)


def _with_notes(subject: Estimator | Summary, most_targets: int | None) -> Facts:
    facts = gather(subject, most_targets)
    return {**facts, "notes": notes_on(record_of(subject), facts)}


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
    if isinstance(model, Grouped):
        return report_on_groups(facts_of_groups(model))
    return lay_out(_with_notes(model, MOST_TABLES), record_of(model))
