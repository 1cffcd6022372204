"""The report on a model for each group: how their results are spread."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.errors import counted, printable
from dridge.estimators.grouped import Grouped
from dridge.estimators.inspection import any_solution_of, shortened
from dridge.reporting.facts import Facts
from dridge.reporting.layout import MOST_TABLES, SOME_COLUMNS, table_of
from dridge.reporting.rendering import Report, ReportTable

_QUANTILES = {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "largest": 1}


def facts_of_groups(model: Grouped) -> Facts:
    solution = any_solution_of(model)
    return {
        "kind": "Grouped",
        "by": solution.keys.names,
        "groups": dict(zip(solution.keys.names, solution.keys.columns, strict=True)),
        "feature_names": tuple(model.coef_names_),
        "target_names": tuple(solution.targets.column_names("y")),
        "n_samples": model.n_samples_,
        "alpha": model.alpha_,
        "intercept": model.intercept_,
        "coef": model.coef_,
        "notes": list(solution.notes),
    }


def report_on_groups(facts: Facts) -> Report:
    features = facts["feature_names"]
    targets = facts["target_names"]
    count = len(facts["alpha"])
    tables = [_spreads("Over the groups", ["rows", "alpha"], [facts["n_samples"], facts["alpha"]])]
    intercept = facts["intercept"].reshape(count, -1)
    coef = facts["coef"] if len(targets) > 1 else facts["coef"][:, None]
    for target, name in enumerate(targets[:MOST_TABLES]):
        title = f"Coefficients for {shortened(name)}" if len(targets) > 1 else "Coefficients"
        listed = np.asarray(coef[:, target, :SOME_COLUMNS]).T
        table = _spreads(title, ["(intercept)", *features], [intercept[:, target], *listed])
        if len(features) > SOME_COLUMNS:
            table.footer.append(f"The first {SOME_COLUMNS} columns are listed.")
        tables.append(table)
    by = ", ".join(facts["by"])
    subtitle = f"{counted(count, 'group')} by {by}, {counted(len(features), 'column')}"
    return Report("Grouped", printable(subtitle), tables, facts["notes"])


def _spreads(title: str, names: list[str], rows: list[Vector]) -> ReportTable:
    """Each of the `rows` has a value for each group."""
    columns = {
        label: [np.nanquantile(values, quantile, method="nearest") for values in rows]
        for label, quantile in _QUANTILES.items()
    }
    return table_of(title, names, columns)
