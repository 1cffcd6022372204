"""Summaries of rows that had different levels. A level that is absent is a column of zeros."""

import dataclasses

import numpy as np

from dridge.arrays import Array
from dridge.schema import Schema
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics


def merged(a: Statistics, b: Statistics) -> Statistics:
    """The statistics of the rows of both, with the levels of both."""
    features = a.features.merged(b.features, "X")
    return with_levels_of(a, features) + with_levels_of(b, features)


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
