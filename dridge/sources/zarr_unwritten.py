"""The rows of a zarr array for which no chunk was written, and which read as the fill value."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np
import zarr

from dridge.errors import printable
from dridge.sources.zarr_grid import Grid, starts
from dridge.sources.zarr_survey import Survey

#: Where each takes a request, only so many rows of chunks or shards are looked at.
_SAMPLED = 256
#: How many rows of them are asked about at a time, and at most how many along each row.
_DOWN, _ACROSS = 2048, 32


def unwritten_rows(array: zarr.Array, grid: Grid, name: str) -> tuple[str, ...]:
    """A note on such rows, if there are any."""
    if not array.size:
        return ()
    survey = Survey(array, grid)
    n_bands = survey.counts[0]
    bands: Sequence[int] = range(n_bands)
    if survey.is_slow and n_bands > _SAMPLED:
        bands = np.linspace(0, n_bands - 1, _SAMPLED).round().astype(int).tolist()
    gaps = _gaps(survey, bands)
    if (first := next(gaps, None)) is None:
        return ()

    count = len(first) + sum(map(len, gaps))
    rows = f"{count:,} row" + "s" * (count > 1)
    if len(bands) < n_bands:
        rows = f"about {count * n_bands // len(bands):,} rows, to judge by a sample,"
    corner = (first.start, *[0] * (array.ndim - 1))
    key = array.metadata.encode_chunk_key(grid.stored_at(corner))
    fill = np.zeros((), array.dtype) if array.fill_value is None else array.fill_value
    return (
        f"{name} has {rows} for which no chunk was ever written; the first found is row "
        f'{first.start:,}, under the key "{key}". They read as the fill value, {printable(fill)}. '
        "If the writing was cut short, finish it or leave those rows out. They may also be true "
        "data, since zarr by default does not write a chunk that holds only the fill value: "
        "write_empty_chunks=True has it do so.",
    )


def _gaps(survey: Survey, bands: Sequence[int]) -> Iterator[range]:
    """The unwritten rows, in order. A band is one row of the stored chunks or shards."""
    grid, n_rows = survey.grid, survey.array.shape[0]
    edges, height = grid.stored[0], grid.chunk_shape[0]

    def span(band: int) -> slice:
        return slice(edges[band], min(edges[band + 1], n_rows))

    for at in range(0, len(bands), _DOWN):
        # A bit for each row of chunks in the band, which is cleared when one of them is found.
        unseen = dict.fromkeys(bands[at : at + _DOWN], 1)
        if grid.sharding is not None:
            unseen = {band: 2 ** len(starts(grid.chunks[0], span(band))) - 1 for band in unseen}
        # In a complete array, the first chunk of each band settles it.
        across, width = product(*map(range, survey.counts[1:])), 1
        while unseen and (columns := list(islice(across, width))):
            places = [(band, *column) for band in unseen for column in columns]
            for place, bits in zip(places, survey.written(places), strict=True):
                unseen[place[0]] &= ~bits
            unseen = {band: bits for band, bits in unseen.items() if bits}
            width = min(2 * width, _ACROSS)
        for band, bits in unseen.items():
            rows = span(band)
            for i, top in enumerate(starts(grid.chunks[0], rows)):
                if bits >> i & 1:
                    yield range(top, min(top + height, rows.stop))
