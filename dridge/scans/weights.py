"""The pass that finds how evenly the weight is spread over the rows."""

import math
from typing import NamedTuple

from dridge.backends import Backend
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Step
from dridge.engine.layouts import tile_lines
from dridge.summaries.statistics import norm_of_weights


class WeightSums(NamedTuple):
    """Of the rows with a positive weight."""

    n_samples: int
    total: float  #: Σw
    norm: float  #: √Σw²


class SumWeights(RowPass[WeightSums, WeightSums]):
    name = "sum weights"
    uploads = False
    total = WeightSums(0, 0.0, 0.0)

    def cost(self, backend: Backend) -> Cost:
        return Cost(array_bytes(weights=2), tile_lines(backend, 4))

    def add(self, tile: Tile) -> None:
        weights = tile.weights_or_ones
        own = WeightSums(len(tile), float(weights.sum()), norm_of_weights(weights))
        self.total = self.merge(self.total, own)

    @staticmethod
    def merge(a: WeightSums, b: WeightSums) -> WeightSums:
        # By position, since a checkpoint gives back plain tuples.
        return WeightSums(a[0] + b[0], a[1] + b[1], math.hypot(a[2], b[2]))


def plan_weight_sums(executor: Executor, data: Data) -> Step[SumWeights]:
    """It reads the weights alone. Where this process holds them, that does not count as a pass."""
    weights = data.sources["sample_weight"]
    if not weights.lazy:
        executor = executor.here("cuda" if weights.on_gpu else "cpu")
    return executor.plan(SumWeights(data.only("sample_weight"), allow_empty=True))
