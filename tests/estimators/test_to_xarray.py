"""A model over the dimensions and coordinates of its inputs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import dridge
from tests import truth

X, Y = truth.regression(40, 6, 2)
FIELD = xr.DataArray(
    X.reshape(40, 2, 3), {"time": np.arange(40), "lat": [-1.5, 2.0], "lon": [7, 8, 9]}
).assign_coords(area=(("lat", "lon"), X[0].reshape(2, 3)))
ZONES = xr.DataArray(Y, {"time": np.arange(40), "lat": [40, 50]})


def test_the_dimensions_of_both_with_a_prefix_where_they_clash():
    model = dridge.RidgeCV(alpha_per_target=True).fit(FIELD, ZONES)
    found = model.to_xarray()
    assert found["coef"].dims == ("target_lat", "lat", "lon")
    assert found["coef"].sel(target_lat=50, lat=2, lon=7) == model.coef_[1, 3]
    assert found["area"].equals(FIELD["area"])
    for name in ("intercept", "alpha", "df"):
        assert found[name].dims == ("target_lat",)
        np.testing.assert_array_equal(found[name], getattr(model, f"{name}_"))
    found["coef"][...] = 0
    assert model.coef_.all()


@pytest.mark.parametrize(
    ("model", "variables"),
    [
        (dridge.Ridge(2.0), {"alpha", "df"}),
        (dridge.Ridge(2.0, solver="cg"), {"alpha"}),
        (dridge.RidgeCV(), {"alpha", "df"}),
        (dridge.PCR(2), {"df"}),
    ],
)
def test_plain_inputs_and_what_each_model_has(model, variables):
    found = model.fit(X, Y[:, 0]).to_xarray()
    assert set(found.data_vars) == {"coef", "intercept", *variables}
    assert found.sizes == {"feature": 6}
    assert model.fit(X, Y).to_xarray()["coef"].dims == ("target", "feature")


def test_names_classes_and_blocks():
    frame, labels = pd.DataFrame(X, columns=list("abcdef")), np.resize(list("uvw"), 40)
    model = dridge.RidgeClassifierCV().fit(frame, labels)
    assert model.to_xarray()["coef"].sel(target="v", feature="e") == model.coef_[1, 4]
    model = dridge.Ridge().fit({"own": frame, "field": FIELD}, Y[:, 0])
    last = model.to_xarray()["coef"].sel(feature="field[lat=2, lon=9]")
    assert (last, last["block"], last["lon"]) == (model.coef_[-1], "field", 9)


def test_the_report_and_the_trace_name_coordinates():
    model = dridge.RidgeCV().fit(FIELD, ZONES)
    text = str(dridge.report(model))
    assert "lat=-1.5, lon=8" in text
    assert "lat=50" in text
    ax = dridge.plots.trace(model, ax=Figure().subplots())
    assert "lat=2, lon=7" in [each.get_text() for each in ax.get_legend().get_texts()]
