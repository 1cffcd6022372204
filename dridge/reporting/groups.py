"""The report on a model for each group: how their results are spread."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.errors import counted, printable
from dridge.estimators.grouped import Grouped
from dridge.estimators.inspection import any_solution_of
from dridge.reporting.facts import Facts
from dridge.reporting.layout import MOST_TABLES, SOME_COLUMNS, Page, ReportTable, cell_name, figure

_QUANTILES = {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "largest": 1}


def facts_of_groups(model: Grouped) -> Facts:
    names = model.coef_names_
    solution = any_solution_of(model)
    return {
        "kind": "Grouped",
        "by": solution.keys.names,
        "groups": dict(zip(solution.keys.names, solution.keys.columns, strict=True)),
        "feature_names": tuple(names),
        "target_names": tuple(solution.targets.column_names("y")),
        "n_samples": model.n_samples_,
        "alpha": model.alpha_,
        "intercept": model.intercept_,
        "coef": model.coef_,
        "notes": list(solution.notes),
    }


def page_of_groups(facts: Facts) -> Page:
    features = facts["feature_names"]
    targets = facts["target_names"]
    count = len(facts["alpha"])
    header = ["", *_QUANTILES]
    rows = [_row("rows", facts["n_samples"]), _row("alpha", facts["alpha"])]
    tables = [ReportTable("Over the groups", header, rows)]
    intercept = facts["intercept"].reshape(count, -1)
    coef = facts["coef"] if len(targets) > 1 else facts["coef"][:, None]
    footer = f"The first {SOME_COLUMNS} columns are listed." if len(features) > SOME_COLUMNS else ""
    for target in range(min(len(targets), MOST_TABLES)):
        listed = np.asarray(coef[:, target, :SOME_COLUMNS])
        rows = [_row("(intercept)", intercept[:, target])]
        rows += [_row(cell_name(features, j, "x"), own) for j, own in enumerate(listed.T)]
        whose = f" for {cell_name(targets, target, 'y')}" if len(targets) > 1 else ""
        tables.append(ReportTable(f"Coefficients{whose}", header, rows, footer))
    by = ", ".join(facts["by"])
    subtitle = f"{counted(count, 'group')} by {by}, {counted(len(features), 'column')}"
    return Page("Grouped", printable(subtitle), tables, facts["notes"])


def _row(name: str, values: Vector) -> list[str]:
    found = np.nanquantile(values, list(_QUANTILES.values()), method="nearest")
    return [name, *map(figure, found.tolist())]
