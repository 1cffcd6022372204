"""A parameter is taken by position, so one whose labels are in another order is refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dridge
from tests import truth
from tests.truth import assert_close

X, Y = truth.regression(30, 4, 4)
VALUES = np.array([1.0, 20.0, 3.0, 400.0])
LATS, DAYS = [0.0, 10.0, 20.0, 30.0], pd.date_range("2020-01-01", periods=4)
GRID = {"lat": [0.0, 10.0], "lon": [5.0, 6.0]}


def along(dim, labels):
    return lambda a: xr.DataArray(a, {dim: labels}, ("time", dim)[2 - a.ndim :])


def cube(a):
    return xr.DataArray(a.reshape(-1, 2, 2), GRID, ("time", "lat", "lon"))


def frame(labels):
    return lambda a: pd.DataFrame(a, columns=labels)


#: How the data is labelled, and a parameter that is labelled to match.
KINDS = {
    "names": (frame(list("abcd")), pd.Series(VALUES, list("abcd"))),
    "numbered columns": (frame([7, 3, 5, 1]), pd.Series(VALUES, [7, 3, 5, 1])),
    "names, DataArray": (frame(list("abcd")), along("site", list("abcd"))(VALUES)),
    "latitudes": (along("lat", LATS), along("lat", LATS)(VALUES)),
    "latitudes, Series": (along("lat", LATS), pd.Series(VALUES, LATS)),
    "dates": (along("day", DAYS), pd.Series(VALUES, DAYS)),
    "stacked": (cube, cube(VALUES)[0].stack(cell=("lat", "lon"))),
    "stacked, Series": (cube, cube(VALUES)[0].to_series()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_penalty_factor(kind):
    label, factors = KINDS[kind]
    model = dridge.Ridge(penalty_factor=factors).fit(label(X), Y[:, 0])
    assert_close(model.coef_, truth.ridge(X, Y[:, 0], 1.0, penalty_factor=VALUES)[0])
    for model in (dridge.Ridge(), dridge.RidgeCV(), dridge.RidgeClassifierCV()):
        model.set_params(penalty_factor=factors[::-1])
        for method in filter(None, (model.fit, getattr(model, "partial_fit", None))):
            with pytest.raises(ValueError, match="penalty_factor names the columns in another"):
                method(label(X), Y[:, 0] > Y[:, 0].mean())


@pytest.mark.parametrize("model", [dridge.Ridge, dridge.KernelRidge])
@pytest.mark.parametrize("kind", KINDS)
def test_alpha(kind, model):
    label, alpha = KINDS[kind]
    assert_close(model(alpha).fit(X, label(Y)).predict(X), model(VALUES).fit(X, Y).predict(X))
    with pytest.raises(ValueError, match="alpha names the columns in another order"):
        model(alpha[::-1]).fit(X, label(Y))


def test_a_summary_knows_its_labels():
    summary = dridge.summarize(along("lat", LATS)(X), Y)
    with pytest.raises(ValueError, match=r'"lat" is 30\.0, where the data has 0\.0'):
        dridge.Ridge(penalty_factor=along("lat", LATS)(VALUES)[::-1]).fit_summary(summary)


def test_a_series_without_labels_is_taken_by_position():
    model = dridge.Ridge(penalty_factor=pd.Series(VALUES)).fit(along("level", [3, 2, 1, 0])(X), Y)
    assert_close(model.coef_, truth.ridge(X, Y, 1.0, penalty_factor=VALUES)[0])


@pytest.mark.parametrize("name", ["alpha", "penalty_factor"])
def test_a_masked_value_is_no_number(name):
    with pytest.raises(ValueError, match=name):
        dridge.Ridge(**{name: np.ma.masked_equal(VALUES, 3.0)}).fit(X, Y)
