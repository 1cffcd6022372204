import numpy as np
import pytest
from sklearn.base import clone

from dridge.core import by_target
from dridge.solvers import sweep, tilings
from dridge.solvers.primal import tiles
from dridge.storage import slabs


@pytest.fixture
def tiled(monkeypatch):
    """Fits a copy of a model in small tiles, and small slabs."""

    def fit(model, *data, **options):
        with monkeypatch.context() as patch:
            patch.setattr(tilings, "MANY_TARGETS", 1)
            patch.setattr(sweep, "_WIDTH", 32)
            patch.setattr(slabs, "_SLAB_BYTES", 2**13)
            patch.setattr(tiles, "_widths", lambda _: iter([32]))
            fitted = clone(model).fit(*data, **options)
        assert "follow in tiles" in repr(fitted.plan_) or np.isnan(data[1]).any()
        return fitted

    monkeypatch.setattr(by_target, "_TILE_BYTES", 1)
    return fit
