"""Rewrites the contents of a file of an earlier format as today's format would have them.

A field that is merely new needs nothing here: its default means what older files meant.
"""

from typing import Any

#: A record as it is written: its name, and its fields by their names.
Node = dict[str, Any]

#: Up to version 2, each kind of solution was a record of its own. For each of those: the field of
#: today's one record that holds what was particular to it, that field's record, and the fields that
#: have moved there, by their new names.
_MOVED = {
    "ClassifierSolution": ("classes", "Classes", {"labels": "classes", "multilabel": "multilabel"}),
    "ComponentSolution": (
        "components",
        "Components",
        {"number": "n_components", "criterion": "criterion"},
    ),
    "BandedSolution": (
        "bands",
        "BandFit",
        {
            "bands": "bands",
            "factors": "factors",
            "candidate_of": "part_of",
            "is_off": "is_off",
            "band_df": "band_df",
            "n_free": "n_free",
            "rss": "rss",
            "y_squares": "y_squares",
            "noise_variance": "noise_variance",
            "column_variances": "column_variances",
            "criterion": "criterion",
            "errors": "errors",
            "per_target": "per_target",
            "notice": "notice",
        },
    ),
    "KernelSolution": (
        "kernel",
        "KernelFit",
        {
            "expansion": "expansion",
            "signal_variance": "signal_variance",
            "log_likelihood": "log_likelihood",
            "posterior": "posterior",
            "gamma_errors": "gamma_errors",
        },
    ),
}


def upgraded(contents: Node, version: int) -> Node:
    if contents["record"] != "SavedModel" or version > 2:
        return contents
    model = contents["fields"]
    solution = model["solution"]
    if version == 1 and solution["record"] == "KernelSolution":
        solution = _without_inner_fit(solution)
    solution = _as_one_record(solution, model["parameters"]["dict"])
    return {**contents, "fields": {**model, "solution": solution}}


def _without_inner_fit(solution: Node) -> Node:
    """In version 1, the fields of a kernel solution were one level down."""
    fields = dict(solution["fields"])
    inner = fields.pop("fit")["fields"]
    return {**solution, "fields": {**inner, **fields}}


def _as_one_record(solution: Node, parameters: Node) -> Node:
    name = solution["record"]
    fields = dict(solution["fields"])
    if name in _MOVED:
        field, record, moved = _MOVED[name]
        own = {new: fields.pop(old) for new, old in moved.items() if old in fields}
        fields[field] = {"record": record, "fields": own}
    if name == "ComponentSolution" and parameters["n_components"] is not None:
        fields["components"]["fields"]["criterion"] = "given"
    if name == "KernelSolution":
        penalty = {
            "fit_intercept": fields.pop("fit_intercept"),
            "standardize": False,
            "factors": {"items": [], "dtype": "<f8", "shape": [0]},
        }
        fields["penalty"] = {"record": "Penalty", "fields": penalty}
    return {"record": "Solution", "fields": fields}
