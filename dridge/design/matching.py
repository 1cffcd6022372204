"""Matches traits and covariates to genotypes by the ids of their samples."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from dridge.core.arrays import Indices, Mask
from dridge.core.on_demand import da
from dridge.design.selected_table import selected_rows
from dridge.sources import Source
from dridge.sources.alignment import genotypes_among
from dridge.sources.common.row_ids import loaded
from dridge.sources.genotypes.sample_ids import SampleIds, id_names

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Match:
    """Says that rows were moved or left out, to be in the order of the genotypes."""

    kept: Mask  #: the genotyped samples that every input has
    notes: tuple[str, ...]

    def for_every_sample(self, values: da.Array) -> da.Array:
        """Lazy `values` of the samples that were kept, with NaN or None for the others."""
        kind = values.dtype.kind
        dtype = values.dtype if kind == "f" else None
        blank = np.full((1, *values.shape[1:]), np.nan if kind in "biuf" else None, dtype)
        rows = np.where(self.kept, np.cumsum(self.kept) - 1, -1)
        extended = da.concatenate([values.astype(blank.dtype), da.from_array(blank, blank.shape)])
        return extended[rows].rechunk(values.chunksize)


def matched_by_id(sources: dict[str, Source]) -> tuple[dict[str, Source], Match | None]:
    """The inputs with the samples that all have, in the order of the genotypes in X, if it has any.

    The match is None if every input had those rows already.
    """
    genotypes = genotypes_among(sources)
    if genotypes is None:
        return sources, None
    samples = genotypes.row_ids
    rows = {genotypes.name: np.arange(len(samples))}
    lengths = {genotypes.name: len(samples)}
    for name, source in sources.items():
        labels = None if source is genotypes else _labels(source)
        if labels is not None and samples.are_ids(labels, name):
            rows[name] = samples.rows_in(labels, name)
            lengths[name] = len(labels)
    moved = [name for name in rows if not np.array_equal(rows[name], np.arange(lengths[name]))]
    if not moved:
        return sources, None
    unlabelled = [name for name in sources if name not in rows]
    if unlabelled:
        raise ValueError(
            f"{moved[0]} is matched to the genotypes by id, but {unlabelled[0]} has no ids to say "
            f"which sample each of its rows is. Give {unlabelled[0]} the ids too, as an index or "
            f'in a column "IID" of its table; or pass dridge.select(genotypes, rows=ids), with ids '
            "in the order that the other inputs have, once those have only genotyped samples."
        )
    kept = np.all([each >= 0 for each in rows.values()], axis=0)
    if not kept.any():
        raise ValueError(f"No sample is in all of {', '.join(rows)}. Check their ids.")
    count = int(kept.sum())
    notes = tuple(
        f"{length - count:,} of the {length:,} samples of {name} are left out, since another "
        "input lacks their ids."
        for name, length in lengths.items()
        if length > count
    )
    matched = {name: _taken(source, rows[name][kept]) for name, source in sources.items()}
    return matched, Match(kept, notes)


def _labels(source: Source) -> pd.Index | None:
    """Those that may be ids. In xarray they may be a coordinate that is not the index."""
    coords = {} if source.row_labels is None else source.row_labels.coords
    named = id_names(coords)
    if len(named) == 1:
        return coords[named[0]].to_index()
    labels = loaded(source.row_ids)
    is_known = isinstance(labels, SampleIds) or hasattr(labels, "nlevels")
    return labels if is_known else None


def _taken(source: Source, rows: Indices) -> Source:
    source = source.with_row_count()
    if np.array_equal(rows, np.arange(source.shape[0])):
        return source
    return selected_rows(source, rows)
