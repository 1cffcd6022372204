"""Summaries of rows that had different levels. A level that is absent is a column of zeros."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from dridge.columns.fields import Levels, check_spelling, places, warn_of_lookalikes
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.core.errors import quoted
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.sparse_gram import SparseGram, exhaustive, has_large_factor
from dridge.summaries.statistics import Statistics


def merged(a: Statistics, b: Statistics) -> Statistics:
    """The statistics of the rows of both, with the levels of both."""
    features = a.features.merged(b.features, "X")
    _check_spellings(a.features, b.features)
    for column, known, levels in _levels_of_both(a.features, features):
        warn_of_lookalikes(column, levels, known)
    if has_large_factor(features.spans) and "gram" in (a.solver, b.solver):
        a = _sparse(a)
        b = _sparse(b)
    return with_levels_of(a, features) + with_levels_of(b, features)


def _sparse(statistics: Statistics) -> Statistics:
    """With only the pairs of levels that occur, if every row has a level of each factor."""
    spans = statistics.features.spans
    mean = statistics.x_mean
    is_counted = not mean.weight or exhaustive(spans, mean.value) == spans
    if statistics.is_sparse or not is_counted:
        return statistics
    scatter = SparseGram.of(statistics.scatter.as_gram(), mean, spans)
    return dataclasses.replace(statistics, scatter=scatter)


def as_test_rows(
    test: Statistics, training: Statistics, fixed_effects: tuple[tuple[int, int], ...]
) -> Statistics:
    """`test` with the levels of `training`, which must have all those of its `fixed_effects`."""
    _check_spellings(training.features, test.features)
    if fixed_effects:
        features = training.features.merged(test.features, "X")
        trained, tested = (_shares(each, features) for each in (training, test))
        is_new = (trained == 0) & (tested > 0)
        spans = zip(training.features.level_spans, features.level_spans, strict=True)
        for (name, *own), (_, start, stop) in spans:
            if tuple(own) in fixed_effects and is_new[start:stop].any():
                level = features.column_names()[start + int(np.argmax(is_new[start:stop]))]
                raise ValueError(
                    f"validation has the level {quoted([level])}, which the fitted rows lack. "
                    f"{quoted([name])} is not penalised, so that level has no prediction. Leave "
                    "its rows out of the validation summary, or penalise the column."
                )
    if training.is_sparse:
        return with_levels_of(_sparse(test), training.features)
    return with_levels_of(test, training.features).densified()


def _shares(statistics: Statistics, features: Schema) -> Array:
    """The means of the columns of `features`."""
    return _spreading(statistics.features, features) @ statistics.x_mean.value


def _levels_of_both(earlier: Schema, later: Schema) -> Iterator[tuple[str, Levels, Levels]]:
    columns = [f"the column {quoted([name])}" for name, _, _ in earlier.level_spans]
    return zip(columns, earlier.categorical.values(), later.categorical.values(), strict=True)


def _check_spellings(earlier: Schema, later: Schema) -> None:
    for column, known, new in _levels_of_both(earlier, later):
        if (places(known, new) < 0).all():
            check_spelling(column, known, new)


def _spreading(own: Schema, features: Schema) -> csr_array:
    """The matrix of 0 and 1 that takes each of the `own` columns to its place among `features`."""
    positions = own.positions_in(features)
    kept = np.flatnonzero(positions >= 0)
    return csr_array((np.ones(len(kept)), (positions[kept], kept)), (features.width, own.width))


def with_levels_of(statistics: Statistics, features: Schema) -> Statistics:
    """The statistics with the columns of `features`. A level that those lack counts as none."""
    if not features.categorical or statistics.features.labels == features.labels:
        return statistics
    spread = _spreading(statistics.features, features)
    mean = statistics.x_mean
    scatter = statistics.scatter
    if isinstance(scatter, Gram):
        scatter = Gram(spread @ (spread @ scatter.xx).T, spread @ scatter.xy, scatter.yy)
    elif isinstance(scatter, SparseGram):
        scatter = scatter.spread_by(spread, features.spans)
    else:
        scatter = dataclasses.replace(scatter, r=(spread @ scatter.r.T).T)
        if np.tril(scatter.r, -1).any():  # levels have changed places
            scatter = scatter.joined()
    mean = Mean(mean.weight, spread @ mean.origin, spread @ mean.offset)
    return dataclasses.replace(statistics, x_mean=mean, scatter=scatter, features=features)
