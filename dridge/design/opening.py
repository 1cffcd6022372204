"""From what the user passed to `Data`. Only categorical columns are read."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.columns.fields import LevelsMet
from dridge.columns.schema import Schema, block_name
from dridge.core.arrays import Input, Vector
from dridge.core.errors import check_choice, printable
from dridge.design.data import Data
from dridge.design.imputed import Filling, Imputed
from dridge.design.indicators import with_fitted_levels, with_own_levels
from dridge.design.levels import find_levels, match_levels
from dridge.design.matching import Match, matched_by_id
from dridge.design.pending_views import (
    Leaves,
    column_names,
    is_blocks,
    names_its_rows,
    unfold,
    with_categories,
)
from dridge.design.side_by_side import SideBySide
from dridge.design.time_axis import refuse_time_across
from dridge.design.unknown import check_rows_left, incomplete_rows, weights_without
from dridge.engine.plan import PassPlan
from dridge.sources import Source, aligned, open_source
from dridge.sources.alignment import checked_and_aligned, open_together
from dridge.sources.common.tabular import Tabular
from dridge.sources.tables.table import Table, has_columns

MISSING = ("raise", "drop", "per_target", "mean")


class Opening:
    """A call's inputs, opened and aligned, while X is still in the `parts` that it is made from."""

    def __init__(
        self,
        parts: Mapping[str, Input],
        *,
        missing: str,
        owner: str,
        labels: tuple[str, ...] = (),
        by: Mapping[str, Input] | None = None,
        for_each_row: bool = False,
        counts: bool = False,
        means: Vector | None = None,
        x_mean: Vector | None = None,
        **others: Input,
    ) -> None:
        """The `others` are named by role. Only y may not be None.

        Groups need not be numbers, and nor need the roles in `labels`. `by` has more inputs of
        labels, which say what group each row is in. A call without y, or one `for_each_row`, gives
        a result for each row of X. If it `counts`, the lengths of the inputs are known. Under
        `missing="mean"` X is filled in with these `means`, or else with its own. `x_mean` stands
        for its unknown lags.
        """
        check_choice("missing", missing, MISSING)
        self.missing = missing
        self.roles = set(others)
        self.means = means
        self.x_mean = x_mean
        if "y" in others and others["y"] is None:
            raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
        weight = others.get("sample_weight")
        if isinstance(weight, numbers.Real):
            del others["sample_weight"]
        by = by or {}
        given = {role: each for role, each in others.items() if each is not None}
        sources, self.match = open_aligned(
            {**parts, **given, **by}, ("groups", *labels, *by), for_each_row or "y" not in others
        )
        if counts or isinstance(weight, numbers.Real):
            sources = aligned({name: source.with_row_count() for name, source in sources.items()})
        self.parts = {name: sources.pop(name) for name in parts}
        self.sources = sources  #: those beside X
        if isinstance(weight, numbers.Real):
            weights = np.broadcast_to(float(weight), next(iter(self.parts.values())).shape[0])
            sources["sample_weight"] = open_source(weights, "sample_weight")

    def check_shapes(self) -> None:
        for name, part in self.parts.items():
            rows, width = part.shape
            shape = (rows if part.counted else np.nan, width)
            if part.schema.ndim == 1 and name == "X":
                raise ValueError(
                    "X is a vector, but it needs a row for each sample and a column for each "
                    "feature. Reshape your data with X[:, None] for one feature, or X[None] for "
                    "one sample."
                )
            if rows == 0:
                raise ValueError(f"{name} has no rows (shape={shape}). At least one is needed.")
            if width == 0:
                raise ValueError(
                    f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
                )
        for role, source in self.sources.items():
            if role == "y" and source.shape[1] == 0:
                raise ValueError("y has no columns. At least one is needed.")
            if role in ("sample_weight", "groups", "offset") and source.shape[1] != 1:
                raise ValueError(
                    f"{role} has shape {source.shape}. It needs one value for each row of X."
                )

    def data(
        self, X: Source, passes: tuple[PassPlan, ...], levels_met: tuple[LevelsMet, ...]
    ) -> Data:
        """The matrix X, which has been made from the parts, beside the other inputs."""
        sources = self.sources
        notes = () if self.match is None else self.match.notes
        n_rows = X.shape[0]
        incomplete = incomplete_rows([X, *sources.values()])
        if incomplete.count and "sample_weight" in self.roles:  # a prediction takes no weights
            if "y" in self.roles:
                check_rows_left(incomplete, n_rows)
            sources["sample_weight"] = weights_without(
                incomplete, sources.get("sample_weight"), n_rows
            )
            notes += ("Rows with unknown lags were left out.",)
        fills = self.missing == "mean"
        if fills:
            X = Imputed(X, sources.get("sample_weight"), Filling(X.schema, self.means))
        return Data(
            {"X": X, **sources},
            self.missing != "raise",
            notes,
            passes=passes,
            per_target=self.missing in ("per_target", "mean"),
            match=self.match,
            x_mean=self.x_mean,
            levels_met=levels_met,
            fills=fills,
        )


def open_data(
    X: Input,
    *,
    missing: str,
    owner: str,
    like: Schema | None = None,
    new_levels: bool = False,
    **others: Any,
) -> Data:
    """Open X beside the `others`, which are the inputs and the options of an `Opening`.

    X must have the columns that it is `like`, and gets their levels; with `new_levels`, its own
    as well.
    """
    keys = []
    parts = {"X": X}
    fitted = {"X": like} if like and not like.blocks else {}
    if is_blocks(X):
        keys = _block_keys(X, like, owner)
        parts = {block_name(key): X[key] for key in keys}
        fitted = {block_name(key): each for key, each in like.by_block.items()} if like else {}
    for name, schema in fitted.items():
        _refuse_extra_columns(parts[name], schema, name, owner)
        parts[name] = with_categories(schema, parts[name])
    opening = Opening(parts, missing=missing, owner=owner, counts=bool(keys), **others)
    opening.check_shapes()
    blocks = list(opening.parts.values())
    if like is not None:
        given = [block.schema for block in blocks]
        features = Schema.of_blocks(dict(zip(keys, given, strict=True))) if keys else given[0]
        like.check_matches(features, "X", owner)
    elif "y" in others:
        for block in blocks:
            if not (names_its_rows(parts[block.name]) or names_its_rows(others["y"])):
                refuse_time_across(block, opening.sources["y"])

    passes: tuple[PassPlan, ...] = ()
    levels_met: tuple[LevelsMet, ...] = ()
    spreads_nulls = missing == "mean"
    for j, block in enumerate(blocks):
        if not (isinstance(block, Tabular) and block.schema.categorical):
            continue
        if like is None or new_levels:
            found = find_levels(block, fitted.get(block.name))
            passes += found.passes
            blocks[j] = with_own_levels(block, found, spreads_nulls)
        else:
            levels_met += match_levels(block, fitted[block.name])
            blocks[j] = with_fitted_levels(block, fitted[block.name], spreads_nulls)
    whole = SideBySide("X", dict(zip(keys, blocks, strict=True))) if keys else blocks[0]
    frames: dict[str, Any] = {"X": X, "y": others.get("y")}
    numbered = {role: each.columns for role, each in frames.items() if _is_numbered(each)}
    return replace(opening.data(whole, passes, levels_met), numbered=numbered)


def open_aligned(
    inputs: Mapping[str, Input], labels: tuple[str, ...] = (), for_each_row: bool = False
) -> tuple[dict[str, Source], Match | None]:
    """Open inputs that describe the same rows. Those named in `labels` may hold anything."""
    leaves: Leaves = {}
    builds = {name: unfold(data, name, name not in labels, leaves) for name, data in inputs.items()}
    opened = open_together(
        {name: data for name, (data, _) in leaves.items()},
        tuple(name for name, (_, numeric) in leaves.items() if not numeric),
        for_each_row,
    )
    sources, match = matched_by_id({name: build(opened) for name, build in builds.items()})
    return checked_and_aligned(sources), match


def _is_numbered(data: Any) -> bool:
    """Whether it is a frame whose columns have labels, such as numbers, that are no names."""
    is_frame = has_columns(data) and not isinstance(data, Table)
    return is_frame and not any(isinstance(label, str | tuple) for label in data.columns)


def _block_keys(X: dict[str, Input], like: Schema | None, owner: str) -> list[str]:
    """Those of a dict, in the order that it had at first."""
    if not X:
        raise ValueError("X is a dict with no blocks. At least one is needed.")
    for key in X:
        if not (isinstance(key, str) and key.isprintable()):
            raise ValueError(
                f"X has a block named {printable(repr(key))}. Name each with printable text."
            )
    if like is None or not like.blocks:
        return list(X)
    like.check_blocks(list(X), "X", owner)
    return list(like.by_block)


def _refuse_extra_columns(data: Any, fitted: Schema, name: str, owner: str) -> None:
    """Before they are opened, or the complaint would be of the text that they may hold."""
    columns = column_names(data)
    if len(columns) > fitted.n_inputs and all(isinstance(each, str) for each in columns):
        fitted.check_names(Schema(len(columns), names=tuple(columns)), name, owner)
