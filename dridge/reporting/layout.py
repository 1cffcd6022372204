"""From facts to a page of text cells, of a size that does not grow with the model."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Indices, Vector, level_mask, sizes_of
from dridge.core.errors import counted, printable
from dridge.estimators.inspection import criterion_label, shortened
from dridge.reporting.facts import Facts

#: The targets whose coefficients are listed, and those that have a line of figures.
MOST_TABLES = 3
_MOST_TARGETS = 10
#: Up to `_ALL_COLUMNS` columns are all listed, and of more only `SOME_COLUMNS`.
_ALL_COLUMNS = 30
SOME_COLUMNS = 20
_NAME_LENGTH = 28


@dataclass(frozen=True)
class ReportTable:
    """The first cell of a row names it, and the others are figures."""

    title: str
    header: list[str]  #: empty for none
    rows: list[list[str]]
    footer: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    tables: list[ReportTable]
    notes: list[str]


def lay_out(facts: Facts) -> Page:
    parts = [counted(facts["n_samples"], "row") + " × " + counted(facts["n_features"], "column")]
    if "n_classes" in facts:
        parts.append(f"{facts['n_classes']:,} classes")
    elif facts["n_targets"] > 1:
        parts.append(counted(facts["n_targets"], "target"))
    parts.append(f"solver {facts['solver']}")
    if facts.get("standardize"):
        parts.append("standardised")
    tables = [_overview(facts)]
    if facts["n_targets"] > 1:
        tables.append(_targets(facts))
    if "band_names" in facts:
        tables.append(_bands(facts))
    if "coef" in facts:
        if facts["level_spans"]:
            tables.append(_categories(facts))
        tables += [_coefficients(facts, j) for j in range(min(facts["n_targets"], MOST_TABLES))]
    elif "column_mean" in facts:
        tables.append(_summarised_columns(facts))
    return Page(facts["kind"], printable(", ".join(parts)), tables, facts["notes"])


def figure(value: object) -> str:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    assert isinstance(value, float)
    if np.isnan(value):
        return "–"
    if 1000 <= abs(value) < 999_999.5:
        return f"{value:,.0f}"
    return f"{value + 0.0:.4g}".replace("inf", "∞")


def cell_name(names: tuple[str, ...] | None, index: int, letter: str) -> str:
    return f"{letter}{index}" if names is None else shortened(printable(names[index]), _NAME_LENGTH)


def _per_target(facts: Facts) -> dict[str, Vector]:
    labels = {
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
    return {label: facts[name] for name, label in labels.items() if name in facts}


def _spread(values: Vector) -> str:
    """One figure where the targets agree, and else their range."""
    known = values[~np.isnan(values)]
    if not len(known):
        return figure(np.nan)
    low = figure(known.min())
    high = figure(known.max())
    return low if low == high else f"{low} to {high}"


def _overview(facts: Facts) -> ReportTable:
    before = {
        "family": "family",
        "kernel": "kernel",
        "gamma": "gamma",
        "n_components": "components",
    }
    after = {
        "variance_kept": "share of the variance of X",
        "log_marginal_likelihood": "log marginal likelihood",
        "n_iter": "iterations",
        "precision": "precision",
        "condition_before": "condition of XᵀX",
    }
    first, last = (
        [[label, figure(facts[name])] for name, label in labels.items() if name in facts]
        for labels in (before, after)
    )
    rows = [*first, *([label, _spread(v)] for label, v in _per_target(facts).items()), *last]
    if "condition_after" in facts:
        label = "its kept components" if "n_components" in facts else "XᵀX + αI"
        rows.append([f"condition of {label}", _spread(facts["condition_after"])])
    return ReportTable("", [], rows)


def _targets(facts: Facts) -> ReportTable:
    columns = _per_target(facts)
    t = facts["n_targets"]
    rows = [
        [cell_name(facts["target_names"], j, "y"), *(figure(each[j]) for each in columns.values())]
        for j in range(min(t, _MOST_TARGETS))
    ]
    footer = [_first_of(len(rows), t)] if t > len(rows) else []
    if "coef" in facts and t > MOST_TABLES:
        footer.append(f"Coefficients follow for the first {MOST_TABLES}.")
    return ReportTable(
        "Classes" if "n_classes" in facts else "Targets", ["", *columns], rows, " ".join(footer)
    )


def _bands(facts: Facts) -> ReportTable:
    names = facts["band_names"]
    labels = {"alpha": "alpha", "df": "df", "variance": "variance", "variance_std": "its s.e."}
    columns = {label: facts[f"band_{k}"] for k, label in labels.items() if f"band_{k}" in facts}
    rows = [
        [
            cell_name(names, g, ""),
            figure(facts["band_columns"][g]),
            *(_spread(each[:, g]) for each in columns.values()),
        ]
        for g in range(min(len(names), _ALL_COLUMNS))
    ]
    footer = _first_of(len(rows), len(names))
    return ReportTable("Bands", ["", "columns", *columns], rows, footer)


def _categories(facts: Facts) -> ReportTable:
    """A line for each categorical column, however many levels it has."""
    spans = facts["level_spans"]
    rows = []
    for name, start, stop in spans[:_ALL_COLUMNS]:
        coef = facts["coef"][:, start:stop]
        figures = (stop - start, coef.min(), coef.max())
        rows.append([cell_name((name,), 0, "x"), *map(figure, figures)])
    footer = _first_of(len(rows), len(spans))
    return ReportTable("Categorical columns", ["", "levels", "lowest", "highest"], rows, footer)


def _listed(facts: Facts, sizes: Vector) -> Indices:
    """Numeric columns come before levels. Of many, those with the largest `sizes` come first."""
    is_level = level_mask(tuple(span[1:] for span in facts["level_spans"]), len(sizes))
    # The columns that bend a smooth mean nothing one by one.
    hidden = (*facts.get("unlisted", ()), *facts.get("curves", ()))
    listed = np.flatnonzero(~level_mask(hidden, len(sizes)))
    if len(listed) <= _ALL_COLUMNS:
        return listed[np.argsort(is_level[listed], kind="stable")]
    return listed[np.lexsort((-sizes[listed], is_level[listed]))[:SOME_COLUMNS]]


def _coefficients(facts: Facts, target: int) -> ReportTable:
    labels = {
        "coef": "estimate",
        "coef_std_posterior": "posterior s.e.",
        "coef_std_sampling": "sampling s.e.",
        "vif": "VIF",
    }
    present = [name for name in labels if name in facts]
    shown = _listed(facts, abs(facts["coef"][target]) * facts.get("column_std", 1.0))
    rows = [
        [cell_name(facts["feature_names"], j, "x"), *(figure(facts[k][target, j]) for k in present)]
        for j in shown
    ]
    if facts["fit_intercept"]:
        names = [name.replace("coef", "intercept") for name in present if name != "vif"]
        cells = [figure(facts[name][target]) for name in names]
        if "vif" in present:
            cells.append("")
        rows.insert(0, ["(intercept)", *cells])
    title = "Coefficients"
    footer = ""
    if facts["n_targets"] > 1 or "n_classes" in facts:
        name = cell_name(facts["target_names"], target, "y")
        title += f" for class {name}" if "n_classes" in facts else f" for {name}"
    p = facts["n_features"]
    n_unlisted = sum(sizes_of(facts.get("unlisted", ())))
    n_curves = sum(sizes_of(facts.get("curves", ())))
    if n_unlisted and len(shown) + n_unlisted + n_curves == p:
        footer = f"The {n_unlisted:,} levels that were eliminated are not listed."
    elif len(shown) + n_curves < p:
        size = "effect of one standard deviation" if "column_std" in facts else "coefficients"
        footer = f"The {len(shown)} of {p:,} columns with the largest {size}."
        if facts["level_spans"]:
            footer += " Numeric columns come before levels."
    if n_curves:
        footer = f"{footer} Of each smooth only the straight line is listed.".strip()
    return ReportTable(title, ["", *(labels[name] for name in present)], rows, footer)


def _summarised_columns(facts: Facts) -> ReportTable:
    p = facts["n_features"]
    rows = [
        [
            cell_name(facts["feature_names"], j, "x"),
            *(figure(facts[k][j]) for k in ("column_mean", "column_std")),
        ]
        for j in _listed(facts, np.zeros(p))
    ]
    footer = _first_of(len(rows), p)
    return ReportTable("Columns", ["", "mean", "std"], rows, footer)


def _first_of(n_shown: int, count: int) -> str:
    """A table's footer, unless it shows all that there are."""
    return f"The first {n_shown} of {count:,}." if n_shown < count else ""
