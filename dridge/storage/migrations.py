"""Rewrites the contents of a file of an earlier format as today's format would have them.

A field that is merely new needs nothing here: its default means what older files meant.
"""

from typing import Any

from dridge.storage.table import renamings

#: A record as it is written: its name, and its fields by their names.
Node = dict[str, Any]

#: Up to version 2, each kind of solution was a record of its own. For each of those: the field of
#: today's one record that holds what was particular to it, that field's record, and the fields that
#: have moved there, as `new=old` if they were renamed.
_MOVED = {
    "ClassifierSolution": ("classes", "Classes", "labels=classes multilabel"),
    "ComponentSolution": ("components", "Components", "number=n_components criterion"),
    "BandedSolution": (
        "bands",
        "BandFit",
        "bands factors candidate_of=part_of is_off band_df n_free rss y_squares noise_variance "
        "column_variances criterion errors per_target notice",
    ),
    "KernelSolution": (
        "kernel",
        "KernelFit",
        "expansion signal_variance log_likelihood posterior gamma_errors",
    ),
}


def upgraded(contents: Node, version: int) -> Node:
    if contents["record"] != "SavedModel" or version > 2:
        return contents
    model = contents["fields"]
    name = model["solution"]["record"]
    fields = dict(model["solution"]["fields"])
    if name == "KernelSolution" and version == 1:  # whose fields were one level down
        inner = fields.pop("fit")["fields"]
        fields = inner | fields
    if name in _MOVED:
        field, record, moved = _MOVED[name]
        own = {new: fields.pop(old) for new, old in renamings(moved).items() if old in fields}
        fields[field] = {"record": record, "fields": own}
    if name == "ComponentSolution" and model["parameters"]["dict"]["n_components"] is not None:
        fields["components"]["fields"]["criterion"] = "given"
    if name == "KernelSolution":
        penalty = {
            "fit_intercept": fields.pop("fit_intercept"),
            "standardize": False,
            "factors": {"items": [], "dtype": "<f8", "shape": [0]},
        }
        fields["penalty"] = {"record": "Penalty", "fields": penalty}
    solution = {"record": "Solution", "fields": fields}
    return {**contents, "fields": {**model, "solution": solution}}
