"""From facts to tables of text, of a size that does not grow with the model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Spans, Vector, level_mask, sizes_of
from dridge.core.errors import counted, printable
from dridge.estimators.inspection import column_name, criterion_label, shortened
from dridge.reporting.facts import Facts
from dridge.reporting.rendering import Report, ReportTable
from dridge.results.smooths import smooth_columns
from dridge.results.solution import Solution
from dridge.summaries.statistics import Statistics

#: The targets whose coefficients are listed, and those that have a line of figures.
MOST_TABLES = 3
_MOST_TARGETS = 10
#: Up to `_ALL_COLUMNS` columns are all listed, and of more only `SOME_COLUMNS`.
_ALL_COLUMNS = 30
SOME_COLUMNS = 20


def lay_out(facts: Facts, record: Solution | Statistics) -> Report:
    t = facts["n_targets"]
    parts = [counted(facts["n_samples"], "row") + " × " + counted(facts["n_features"], "column")]
    if "n_classes" in facts:
        parts.append(f"{facts['n_classes']:,} classes")
    elif t > 1:
        parts.append(f"{t:,} targets")
    parts.append(f"solver {facts['solver']}")
    if facts.get("standardize"):
        parts.append("standardised")
    tables = [_overview(facts)]
    if t > 1:
        tables.append(_targets(facts))
    if "band_names" in facts:
        tables.append(_bands(facts))
    if not isinstance(record, Solution):
        tables.append(_summarised_columns(facts, record.features.spans))
    elif record.kernel is None:
        if record.features.spans:
            tables.append(_categories(record))
        tables += [_coefficients(facts, record, target) for target in range(min(t, MOST_TABLES))]
    return Report(facts["kind"], printable(", ".join(parts)), tables, facts["notes"])


def table_of(
    title: str, names: Iterable[str], columns: Mapping[str, Any], count: int = 0
) -> ReportTable:
    """A row for each name, as far as the `columns` go. There may be more: `count` in all."""
    rows = [
        [shortened(name), *map(_figure, values)]
        for name, *values in zip(names, *columns.values(), strict=False)
    ]
    footer = [f"The first {len(rows)} of {count:,}."] if len(rows) < count else []
    return ReportTable(title, ["", *columns], rows, footer)


def _figure(value: Any) -> str:
    """Of an array it is one figure if its values agree, and else their range."""
    if isinstance(value, np.ndarray):
        low = _figure(np.fmin.reduce(value, axis=None))
        high = _figure(np.fmax.reduce(value, axis=None))
        return low if low == high else f"{low} to {high}"
    if isinstance(value, str):
        return printable(value)
    if np.isnan(value):
        return "–"
    if isinstance(value, int | np.integer) or 1000 <= abs(value) < 999_999.5:
        return f"{value:,.0f}"
    return f"{value + 0.0:.4g}".replace("inf", "∞")


def _present(facts: Facts, labels: dict[str, str]) -> Facts:
    """Those of the facts that the model has, by their labels."""
    return {label: facts[name] for name, label in labels.items() if name in facts}


def _labels_of_targets(facts: Facts) -> dict[str, str]:
    return {
        "target_samples": "rows",
        "alpha": "alpha",
        "df": "df",
        "r2": "R²",
        "deviance": "deviance",
        "d2": "D²",
        "dispersion": "dispersion",
        "criterion_value": criterion_label(facts.get("criterion", ""), facts.get("scoring")),
        "signal_variance": "signal variance",
        "noise_variance": "noise variance",
        "target_mean": "mean of y",
        "target_std": "std of y",
    }


def _overview(facts: Facts) -> ReportTable:
    penalised = "its kept components" if "n_components" in facts else "XᵀX + αI"
    labels = {
        "family": "family",
        "kernel": "kernel",
        "gamma": "gamma",
        "n_components": "components",
        **_labels_of_targets(facts),
        "variance_kept": "share of the variance of X",
        "log_marginal_likelihood": "log marginal likelihood",
        "n_iter": "iterations",
        "precision": "precision",
        "condition_before": "condition of XᵀX",
        "condition_after": f"condition of {penalised}",
    }
    rows = [[label, _figure(value)] for label, value in _present(facts, labels).items()]
    return ReportTable("", [], rows, [])


def _targets(facts: Facts) -> ReportTable:
    t = facts["n_targets"]
    names = [column_name(facts["target_names"], j, "y") for j in range(min(t, _MOST_TARGETS))]
    title = "Classes" if "n_classes" in facts else "Targets"
    table = table_of(title, names, _present(facts, _labels_of_targets(facts)), t)
    if "coef" in facts and t > MOST_TABLES:
        table.footer.append(f"Coefficients follow for the first {MOST_TABLES}.")
    return table


def _bands(facts: Facts) -> ReportTable:
    labels = {
        "band_columns": "columns",
        "band_alpha": "alpha",
        "band_df": "df",
        "band_variance": "variance",
        "band_variance_std": "its s.e.",
    }
    columns = {label: values.T for label, values in _present(facts, labels).items()}
    names = facts["band_names"]
    return table_of("Bands", names[:_ALL_COLUMNS], columns, len(names))


def _categories(solution: Solution) -> ReportTable:
    """A line for each categorical column, however many levels it has."""
    names = [name for name, _, _ in solution.features.level_spans]
    spans = solution.features.spans[:_ALL_COLUMNS]
    columns = {
        "levels": sizes_of(spans),
        "coefficients": (solution.coef[:, start:stop] for start, stop in spans),
    }
    return table_of("Categorical columns", names, columns, len(names))


def _listed(sizes: Vector, levels: Spans, hidden: Spans) -> Indices:
    """Numeric columns come before levels. Of many, those with the largest `sizes` come first."""
    is_level = level_mask(levels, len(sizes))
    listed = np.flatnonzero(~level_mask(hidden, len(sizes)))
    if len(listed) <= _ALL_COLUMNS:
        return listed[np.argsort(is_level[listed], kind="stable")]
    return listed[np.lexsort((-sizes[listed], is_level[listed]))[:SOME_COLUMNS]]


def _coefficients(facts: Facts, solution: Solution, target: int) -> ReportTable:
    eliminated = solution.largest_part.eliminated
    unlisted = eliminated.unlisted if eliminated else ()
    # The columns that bend a smooth mean nothing one by one.
    curves = tuple((own.start + 1, own.stop) for own in smooth_columns(solution).values())
    sizes = abs(solution.coef[target]) * facts.get("column_std", 1.0)
    shown = _listed(sizes, solution.features.spans, unlisted + curves)
    names = [column_name(facts["feature_names"], j, "x") for j in shown]
    labels = {"": "estimate", "_std_posterior": "posterior s.e.", "_std_sampling": "sampling s.e."}
    columns = {}
    for suffix, label in labels.items():
        if f"coef{suffix}" in facts:
            columns[label] = list(facts[f"coef{suffix}"][target][shown])
            if solution.penalty.fit_intercept:
                columns[label].insert(0, facts[f"intercept{suffix}"][target])
    intercept = ["(intercept)"] if solution.penalty.fit_intercept else []
    if "vif" in facts:
        columns["VIF"] = [""] * len(intercept) + list(facts["vif"][target, shown])
    title = "Coefficients"
    if solution.classes or facts["n_targets"] > 1:
        name = shortened(column_name(facts["target_names"], target, "y"))
        title += f" for class {name}" if solution.classes else f" for {name}"
    table = table_of(title, intercept + names, columns)
    if len(shown) + sum(sizes_of(unlisted + curves)) < len(sizes):
        size = "effect of one standard deviation" if "column_std" in facts else "coefficients"
        table.footer.append(f"The {len(shown)} of {len(sizes):,} columns with the largest {size}.")
        if solution.features.spans:
            table.footer.append("Numeric columns come before levels.")
    if unlisted:
        count = sum(sizes_of(unlisted))
        table.footer.append(f"The {count:,} levels that were eliminated are not listed.")
    if curves:
        table.footer.append("Of each smooth only the straight line is listed.")
    return table


def _summarised_columns(facts: Facts, levels: Spans) -> ReportTable:
    p = facts["n_features"]
    shown = _listed(np.zeros(p), levels, ())
    names = [column_name(facts["feature_names"], j, "x") for j in shown]
    columns = {"mean": facts["column_mean"][shown], "std": facts["column_std"][shown]}
    return table_of("Columns", names, columns, p)
