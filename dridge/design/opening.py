"""From what the user passed to `Data`. Only categorical columns are read."""

import numbers
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.columns.fields import LevelsMet
from dridge.columns.schema import Schema, block_name
from dridge.core.arrays import Input, Vector
from dridge.core.errors import check_choice, printable
from dridge.design.data import Data
from dridge.design.imputed import Filling, Imputed
from dridge.design.indicators import with_indicators, without_levels
from dridge.design.levels import find_levels, match_levels
from dridge.design.matching import Match, matched_by_id
from dridge.design.pending_views import Leaves, is_blocks, names_its_rows, unfold, with_categories
from dridge.design.side_by_side import SideBySide
from dridge.design.time_axis import refuse_time_across
from dridge.design.unknown import check_rows_left, incomplete_rows, weights_without
from dridge.engine.plan import PassPlan
from dridge.sources import Source, aligned, open_source
from dridge.sources.alignment import checked_and_aligned, open_together
from dridge.sources.common.base import is_features
from dridge.sources.tables.table import has_columns

MISSING = ("raise", "drop", "per_target", "mean")


def open_data(
    X: Input,
    *,
    missing: str,
    owner: str,
    labels: tuple[str, ...] = (),
    like: Schema | None = None,
    new_levels: bool = False,
    means: Vector | None = None,
    x_mean: Vector | None = None,
    for_each_row: bool = False,
    by: Mapping[str, Input] | None = None,
    **others: Input,
) -> Data:
    """Open X and the `others`, named by role. Only y may not be None.

    Groups need not be numbers, and nor need the roles in `labels`. X must have the columns
    that it is `like`, and gets their levels; with `new_levels`, its own as well. Under
    `missing="mean"` it is filled in with these `means`, or else with its own. A call without y,
    or one `for_each_row`, gives a result for each row of X. `x_mean` stands for its unknown lags.
    `by` has more inputs of labels, which say what group each row is in.
    """
    check_choice("missing", missing, MISSING)
    keys = None
    parts = {"X": X}
    if is_blocks(X):
        keys = _block_keys(X, like, owner)
        parts = {block_name(key): X[key] for key in keys}
    fitted = _fitted_parts(like, keys)
    for name, schema in fitted.items():
        _refuse_extra_columns(parts[name], schema, name, owner)
    parts = {name: with_categories(fitted.get(name), each) for name, each in parts.items()}
    inputs = {**parts, **others, **(by or {})}
    for_each_row = for_each_row or "y" not in others
    as_labels = (*labels, *(by or ()))
    sources, match = open_inputs(inputs, owner, as_labels, for_each_row, counts=keys is not None)
    blocks = [sources.pop(name) for name in parts]

    check_shapes(blocks, sources)
    if like is not None:
        given = [block.schema for block in blocks]
        features = Schema.of_blocks(dict(zip(keys, given, strict=True))) if keys else given[0]
        like.check_matches(features, "X", owner)
    elif "y" in sources:
        for block in blocks:
            if not (names_its_rows(parts[block.name]) or names_its_rows(inputs["y"])):
                refuse_time_across(block, sources["y"])
    numbered = _numbered_columns(inputs, {blocks[0].name: blocks[0], **sources})
    blocks, passes, levels_met = _with_levels(
        blocks, fitted, finds_levels=like is None or new_levels, spreads_nulls=missing == "mean"
    )
    whole = blocks[0] if keys is None else SideBySide("X", dict(zip(keys, blocks, strict=True)))
    data = as_data(whole, sources, missing, others, means, match)
    return replace(data, numbered=numbered, passes=passes, x_mean=x_mean, levels_met=levels_met)


def open_inputs(
    inputs: Mapping[str, Input],
    owner: str,
    labels: tuple[str, ...],
    for_each_row: bool,
    *,
    counts: bool = False,
) -> tuple[dict[str, Source], Match | None]:
    """As `open_aligned`, without those that are None. If it `counts`, their lengths are known."""
    if "y" in inputs and inputs["y"] is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    weight = inputs.get("sample_weight")
    given = {role: each for role, each in inputs.items() if each is not None or is_features(role)}
    if isinstance(weight, numbers.Real):
        del given["sample_weight"]
    sources, match = open_aligned(given, ("groups", *labels), for_each_row)
    if isinstance(weight, numbers.Real) or counts:
        sources = aligned({name: source.with_row_count() for name, source in sources.items()})
    if isinstance(weight, numbers.Real):
        weights = np.broadcast_to(float(weight), next(iter(sources.values())).shape[0])
        sources["sample_weight"] = open_source(weights, "sample_weight")
    return sources, match


def as_data(
    X: Source,
    sources: dict[str, Source],
    missing: str,
    roles: Container[str],
    means: Vector | None,
    match: Match | None,
) -> Data:
    """The matrix X beside the other `sources`, for a call that takes these `roles`."""
    notes = () if match is None else match.notes
    n_rows = X.shape[0]
    incomplete = incomplete_rows([X, *sources.values()])
    if incomplete.count and "sample_weight" in roles:  # a prediction takes no weights
        if "y" in roles:
            check_rows_left(incomplete, n_rows)
        sources["sample_weight"] = weights_without(incomplete, sources.get("sample_weight"), n_rows)
        notes += ("Rows with unknown lags were left out.",)
    if missing == "mean":
        X = Imputed(X, sources.get("sample_weight"), Filling(X.schema, means))
    return Data(
        {"X": X, **sources},
        missing != "raise",
        notes,
        per_target=missing in ("per_target", "mean"),
        match=match,
        fills=missing == "mean",
    )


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


def _with_levels(
    blocks: list[Source], fitted: dict[str, Schema], *, finds_levels: bool, spreads_nulls: bool
) -> tuple[list[Source], tuple[PassPlan, ...], tuple[LevelsMet, ...]]:
    """The blocks with an indicator for each level: the `fitted` ones, and any that it finds.

    They come with the passes that found levels, or else with how theirs compare with the fitted.
    """
    coded = []
    passes: list[PassPlan] = []
    levels_met: list[LevelsMet] = []
    for block in blocks:
        if not block.schema.categorical:
            coded.append(block)
        elif finds_levels:
            levels, own_passes, memory, _ = find_levels(block, fitted.get(block.name))
            passes += own_passes
            if memory.fits:
                coded.append(with_indicators(block, levels, spreads_nulls=spreads_nulls))
            else:
                coded.append(without_levels(block, levels, memory, spreads_nulls=spreads_nulls))
        else:
            schema = fitted[block.name]
            levels_met += match_levels(block, schema)
            coded.append(
                with_indicators(
                    block, schema.categorical, spreads_nulls=spreads_nulls, fitted=schema
                )
            )
    return coded, tuple(passes), tuple(levels_met)


def _numbered_columns(inputs: Mapping[str, Any], sources: dict[str, Source]) -> dict[str, object]:
    """By role, the labels of a frame's columns where they are numbers, which are no names."""
    return {
        role: inputs[role].columns
        for role, source in sources.items()
        if hasattr(type(inputs.get(role)), "iloc") and source.schema.ndim == 2
        if source.schema.names is None
    }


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


def _fitted_parts(like: Schema | None, keys: list[str] | None) -> dict[str, Schema]:
    """The columns that X, or each of its blocks, had before."""
    if like is None or bool(like.blocks) != bool(keys):
        return {}
    return {block_name(key): each for key, each in like.by_block.items()} or {"X": like}


def _refuse_extra_columns(data: Any, fitted: Schema, name: str, owner: str) -> None:
    """Before they are opened, or the complaint would be of the text that they may hold."""
    if not has_columns(data):
        return
    columns = data.columns
    if len(columns) > fitted.n_inputs and all(isinstance(each, str) for each in columns):
        fitted.check_names(Schema(len(columns), names=tuple(columns)), name, owner)


def check_shapes(blocks: list[Source], others: dict[str, Source]) -> None:
    for block in blocks:
        rows, width = block.shape
        name = block.name
        shape = (rows if block.counted else np.nan, width)
        if block.schema.ndim == 1 and name == "X":
            raise ValueError(
                "X is a vector, but it needs a row for each sample and a column for each feature. "
                "Reshape your data with X[:, None] for one feature, or X[None] for one sample."
            )
        if rows == 0:
            raise ValueError(f"{name} has no rows (shape={shape}). At least one is needed.")
        if width == 0:
            raise ValueError(
                f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
    if "y" in others and others["y"].shape[1] == 0:
        raise ValueError("y has no columns. At least one is needed.")
    for role in ("sample_weight", "groups", "offset"):
        if role in others and others[role].shape[1] != 1:
            raise ValueError(
                f"{role} has shape {others[role].shape}. It needs one value for each row of X."
            )
