import numpy as np
import pytest
from sklearn.base import clone

from tests import internals


@pytest.fixture
def tiled(monkeypatch):
    """Fits a copy of a model in small tiles, and small slabs."""

    def fit(model, *data, **options):
        with monkeypatch.context() as patch:
            internals.cut_targets(patch, 32)
            fitted = clone(model).fit(*data, **options)
        assert "follow in tiles" in repr(fitted.plan_) or np.isnan(data[1]).any()
        return fitted

    internals.set_thresholds(monkeypatch, tile_of_results_bytes=1)
    return fit
