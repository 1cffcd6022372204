"""A table of rents, as text, and the fit that any form of it must give."""

import numpy as np
import pandas as pd

import dridge
from tests import truth
from tests.tables import by_hand
from tests.truth import assert_close

FEATURES = ["town", "area", "rooms"]


def rents(n=60, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "town": rng.choice(["Bern", "Zürich", "Sion"], n),
            "area": rng.uniform(35, 140, n).round(1),
            "rooms": rng.integers(1, 6, n),
        }
    )
    noise = rng.normal(300, 50, n)
    return rows.assign(rent=(14 * rows.area + 300 * (rows.town == "Bern") + noise).round(2))


def with_cell(rows, column, value, row=4):
    rows = rows.astype({column: object})
    rows.loc[row, column] = value
    return rows


def saved(content, directory, name="rows.csv"):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fitted(source, missing="raise", categorical="town", **options):
    t = dridge.table(source, categorical=categorical, **options)
    return dridge.Ridge(missing=missing).fit(t.drop("rent"), t["rent"])


def assert_fit_of(rows, model, features=FEATURES, categorical=("town",)):
    dense, names = by_hand(rows, features, categorical)
    assert (list(model.coef_names_), model.n_samples_) == (names, len(rows))
    assert_close(model.coef_, truth.ridge(dense, rows.rent.to_numpy(float), 1.0)[0])
