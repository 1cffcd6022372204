"""Summaries of rows that had different levels. A level that is absent is a column of zeros."""

import dataclasses

import numpy as np

from dridge.arrays import Array
from dridge.errors import quoted
from dridge.fields import check_spelling, places
from dridge.schema import Schema
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics


def merged(a: Statistics, b: Statistics) -> Statistics:
    """The statistics of the rows of both, with the levels of both."""
    features = a.features.merged(b.features, "X")
    _check_spellings(a.features, b.features)
    return with_levels_of(a, features) + with_levels_of(b, features)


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
    return with_levels_of(test, training.features)


def _shares(statistics: Statistics, features: Schema) -> Array:
    """The means of the columns of `features`."""
    sources = features.positions_in(statistics.features)
    return np.where(sources < 0, 0.0, statistics.x_mean.value[sources])


def _check_spellings(earlier: Schema, later: Schema) -> None:
    columns = zip(
        earlier.level_spans, earlier.categorical.values(), later.categorical.values(), strict=True
    )
    for (name, _, _), known, new in columns:
        if (places(known, new) < 0).all():
            check_spelling(f"the column {quoted([name])}", known, new)


def with_levels_of(statistics: Statistics, features: Schema) -> Statistics:
    """The statistics with the columns of `features`. A level that those lack counts as none."""
    if not features.categorical or statistics.features.labels == features.labels:
        return statistics
    sources = features.positions_in(statistics.features)

    def spread(values: Array, axis: int = 0) -> Array:
        wide = values.take(sources, axis)
        np.moveaxis(wide, axis, 0)[sources < 0] = 0
        return wide

    mean, scatter = statistics.x_mean, statistics.scatter
    if isinstance(scatter, Gram):
        scatter = Gram(spread(spread(scatter.xx), 1), spread(scatter.xy), scatter.yy)
    else:  # columns of zeros leave it triangular
        scatter = dataclasses.replace(scatter, r=spread(scatter.r, 1))
    mean = Mean(mean.weight, spread(mean.origin), spread(mean.offset))
    return dataclasses.replace(statistics, x_mean=mean, scatter=scatter, features=features)
