"""A table gives what the dense matrix that it stands for gives, whatever is asked of it."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold

import dridge
from tests import truth
from tests.tables import CATEGORICAL, FEATURES, HOLDERS, arrow, by_hand, held, houses
from tests.truth import assert_close

HOUSES = houses()
DENSE, NAMES = by_hand(HOUSES)
GRID = np.logspace(-3, 4, 8)
RBF = {"kernel": "rbf", "gamma": 0.02, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore:.*(edge|end) of")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return held("parquet", HOUSES, tmp_path_factory.mktemp("houses"))


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_dense_fit(holder, tmp_path):
    t = held(holder, HOUSES, tmp_path)
    model = dridge.Ridge(0.7).fit(t[FEATURES], t["price"], t["weight"])
    coef, intercept = truth.ridge(DENSE, HOUSES.price, 0.7, HOUSES.weight)
    assert_close(model.coef_, coef)
    assert_close(model.predict(t[FEATURES]), DENSE @ coef + intercept)
    assert list(model.coef_names_) == NAMES
    assert (list(model.feature_names_in_), model.n_features_in_) == (FEATURES, 4)
    labels = dridge.RidgeClassifierCV(GRID, cv=3).fit(t[FEATURES], t["band"], groups=t["street"])
    expected = clone(labels).fit(DENSE, HOUSES.band, groups=HOUSES.street)
    assert_close(labels.cv_errors_, expected.cv_errors_)
    assert list(labels.classes_) == ["low", "mid", "top"]


@pytest.mark.parametrize("holder", ["pandas", "dask", "polars", "arrow", "stream"])
def test_a_frame_with_categorical_dtypes_needs_no_table(holder, tmp_path):
    unused = pd.CategoricalDtype(["unused", *sorted(set(HOUSES.town), reverse=True)])
    X = HOLDERS[holder](HOUSES[FEATURES].astype({"town": unused}), tmp_path)
    dense, names = by_hand(HOUSES, categorical=["town"])
    model = dridge.Ridge(2.0).fit(X, HOUSES.price.to_numpy())
    assert list(model.coef_names_) == names
    assert_close(model.coef_, truth.ridge(dense, HOUSES.price, 2.0)[0])


MODELS = [
    *(dridge.Ridge(0.7, solver=s, tol=1e-13) for s in ("gram", "tsqr", "dual", "cg")),
    *(
        dridge.RidgeCV(GRID, cv=cv, solver=solver, standardize=solver == "tsqr")
        for cv in ("gcv", "reml", "loo", 4, KFold(3, shuffle=True, random_state=0))
        for solver in ("gram", "tsqr", "dual")
    ),
    dridge.RidgeCV(GRID, fit_intercept=False),
    dridge.PCR(3),
    *(dridge.RidgeClassifierCV(GRID, solver=s, class_weight="balanced") for s in ("gram", "dual")),
    *(dridge.KernelRidge(solver=s, tol=1e-13, n_components=30, **RBF) for s in ("exact", "cg")),
    dridge.KernelRidge(solver="nystrom", n_components=500, **RBF),
    dridge.KernelRidgeCV(GRID, cv=3, **RBF),
]


@pytest.mark.each_once
@pytest.mark.parametrize("towns", [3, 40], ids=["dense tiles", "sparse tiles"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: " ".join(repr(model).split())[-70:])
def test_every_estimator_solver_and_criterion(model, towns, tmp_path):
    frame = houses(towns=towns)
    frame.loc[5, "town"], frame.loc[60, "area"] = None, np.nan
    t, dense = held("parquet", frame, tmp_path, CATEGORICAL), by_hand(frame)[0]
    y = "band" if "Classifier" in repr(model) else "price"
    ours = clone(model).set_params(missing="drop").fit(t[FEATURES], t[y], t["weight"])
    theirs = clone(ours)
    if getattr(ours, "standardize", False):
        dense = pd.DataFrame(dense, columns=by_hand(frame)[1])
        theirs.set_params(standardize=[name for name in dense if "=" not in name])
    theirs.fit(dense, frame[y].to_numpy(), frame.weight.to_numpy())
    assert ours.n_dropped_ == 2
    for name in ("coef_", "cv_errors_", "df_"):
        if hasattr(theirs, name):
            assert_close(getattr(ours, name), getattr(theirs, name), 1e-8)
    numbers = "decision_function" if y == "band" else "predict"
    assert_close(getattr(ours, numbers)(t[FEATURES]), getattr(theirs, numbers)(dense), 1e-8)
    assert ours.score(t[FEATURES], t[y]) == pytest.approx(theirs.score(dense, frame[y]))


def test_uncertainty_and_leverage(table):
    ours = dridge.RidgeCV(GRID).fit(table[FEATURES], table["price"])
    theirs = dridge.RidgeCV(GRID).fit(DENSE, HOUSES.price)
    deviations = ours.predict(table[FEATURES], return_std=True)[1]
    assert_close(deviations, theirs.predict(DENSE, return_std=True)[1])
    assert_close(ours.leverage(table[FEATURES]), theirs.leverage(DENSE))


def test_a_splitter_gets_the_groups_of_a_table(table):
    model = dridge.RidgeCV(GRID, cv=GroupKFold(3))
    model.fit(table[FEATURES], table["price"], groups=table["street"])
    splits = list(GroupKFold(3).split(DENSE, groups=HOUSES.street))
    errors = [truth.cv_error(DENSE, HOUSES.price.to_numpy(), alpha, splits) for alpha in GRID]
    assert_close(model.cv_errors_, errors)


@pytest.mark.each_once
@pytest.mark.parametrize("holder", ["directory", "dask", "pandas", "duckdb", "arrow"])
@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_on_a_cluster(client, holder, solver, tmp_path):
    t = held(holder, HOUSES, tmp_path)
    model = dridge.RidgeCV(GRID, cv=3, solver=solver).fit(t[FEATURES], t["price"])
    coef, intercept = truth.ridge(DENSE, HOUSES.price, model.alpha_)
    assert_close(model.predict(t[FEATURES]), DENSE @ coef + intercept, 1e-9)


def test_a_penalty_factor_is_for_each_input_column_or_each_coefficient(table):
    factors = np.repeat([0, 3, 1, 2], [1, 7, 2, 3])
    for given_ in ([0, 3, 1, 2], factors):
        model = dridge.Ridge(2.0, penalty_factor=given_).fit(table[FEATURES], table["price"])
        assert_close(model.coef_, truth.ridge(DENSE, HOUSES.price, 2.0, penalty_factor=factors)[0])
    with pytest.raises(ValueError, match=r"X has 4 columns.* each of the 13 coefficients"):
        dridge.Ridge(penalty_factor=[1, 2]).fit(table[FEATURES], table["price"])


@pytest.mark.parametrize("holder", ["parquet", "pandas", "dask"])
def test_new_rows_get_the_fitted_levels(table, holder, tmp_path):
    model = dridge.Ridge().fit(table[FEATURES], table["price"])
    new = HOUSES.iloc[20:40].assign(town=["t3", "Ur"] * 10, floor=9.0)
    X = held(holder, new, tmp_path, categorical=())[FEATURES]
    with pytest.warns(UserWarning, match=r'column 1 \("town"\), has levels .* with: "Ur"\. '):
        predicted = model.predict(X)
    assert_close(predicted, by_hand(new, levels_of=HOUSES)[0] @ model.coef_ + model.intercept_)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (HOUSES[FEATURES].assign(floor="top"), "were numbers at first, and then text"),
        (HOUSES[FEATURES].assign(look=1.0), r'"look"\), holds numbers, where Ridge has lists of 2'),
        (HOUSES[FEATURES[::-1]], "same order"),
        (DENSE, "13 columns, 0 of them categorical, but Ridge has 4 and 2"),
    ],
)
def test_other_columns_are_refused(table, X, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(table[FEATURES], table["price"]).predict(X)


@pytest.mark.parametrize("holder", ["parquet", "pandas", "dask"])
def test_a_null_is_a_missing_value(holder, tmp_path):
    frame = HOUSES.copy()
    frame.loc[17, "town"] = None
    t = held(holder, frame, tmp_path)
    with pytest.raises(ValueError, match=r'NaN at row 17.* column 1 \("town"\)'):
        dridge.Ridge().fit(t[FEATURES], t["price"])


@given(
    towns=st.lists(
        st.sampled_from([None, "", "a", "B", "é", "007", "7", "10"]), min_size=8, max_size=30
    ),
    cuts=st.sets(st.integers(1, 7), max_size=3),
    solver=st.sampled_from(["gram", "tsqr"]),
)
def test_summaries_and_batches_with_different_levels_merge(towns, cuts, solver):
    edges = [0, *sorted(cuts), len(towns)]
    towns = [town or "a" if i in edges else town for i, town in enumerate(towns)]
    frame = houses(len(towns)).assign(town=pd.Series(towns, dtype=object))
    parts = [frame.iloc[a:b] for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    parts = [dridge.table(arrow(part), categorical=CATEGORICAL) for part in parts]
    settings = {"solver": solver, "missing": "drop"}
    summaries = [dridge.summarize(t[FEATURES], t["price"], **settings) for t in parts]
    grown = dridge.Ridge(**settings)
    for t in parts:
        grown.partial_fit(t[FEATURES], t["price"])
    (dense, names), kept = by_hand(frame), frame.town.notna().to_numpy()
    for model in (grown, dridge.Ridge().fit_summary(sum(summaries))):
        assert list(model.coef_names_) == names
        assert_close(model.coef_, truth.ridge(dense[kept], frame.price[kept], 1.0)[0])


def test_a_batch_with_no_level_at_all_adds_none():
    X = HOUSES[FEATURES].astype(dict.fromkeys(CATEGORICAL, "category"))
    model = dridge.Ridge(missing="drop").fit(X, HOUSES.price)
    model.partial_fit(X.assign(town=None), HOUSES.price)
    assert (list(model.coef_names_), model.n_dropped_) == (NAMES, 90)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([True, False], ["False", "True"]),
        ([2.5, 10.0], ["2.5", "10"]),
        ([2**60 + 1, 2**60], [str(2**60), str(2**60 + 1)]),
        (pd.to_datetime(["2021-01-01", "2020-06-30"]), ["2020-06-30", "2021-01-01"]),
    ],
)
@pytest.mark.parametrize("holders", [("parquet", "pandas"), ("pandas", "parquet")])
def test_levels_are_the_same_whichever_library_held_them(values, names, holders, tmp_path):
    frame = pd.DataFrame({"k": list(values) * 4, "y": np.arange(8.0)})
    first, second = (held(holder, frame, tmp_path, "k") for holder in holders)
    model = dridge.Ridge(1e-9).fit(first[["k"]], first["y"])
    assert list(model.coef_names_) == [f"k={name}" for name in names]
    assert_close(model.predict(second[["k"]]), [3.0, 4.0] * 4, 1e-8)


def test_levels_are_saved(table, tmp_path):
    half = dridge.table(HOUSES[:40], categorical=CATEGORICAL)
    dridge.save(dridge.Ridge().fit(half[FEATURES], half["price"]), tmp_path / "model.zarr")
    model = dridge.load(tmp_path / "model.zarr").partial_fit(
        HOUSES[FEATURES][40:], HOUSES.price[40:]
    )
    coef, intercept = truth.ridge(DENSE, HOUSES.price, 1.0)
    assert list(model.coef_names_) == NAMES
    assert_close(model.predict(table[FEATURES]), DENSE @ coef + intercept)


def test_to_frame_has_a_row_for_each_coefficient(table):
    model = dridge.Ridge().fit(table[FEATURES], table["price"])
    assert model.to_frame().to_dict() == {"coef": dict(zip(NAMES, model.coef_, strict=True))}
    for model, y, targets in [
        (dridge.Ridge(), ["price", "rent"], ["price", "rent"]),
        (dridge.RidgeClassifierCV(), "band", ["low", "mid", "top"]),
    ]:
        frame = model.fit(table[FEATURES], table[y]).to_frame()
        assert_close(
            frame.pivot(columns="target", values="coef").loc[NAMES, targets].T, model.coef_
        )
    assert list(dridge.Ridge().fit(DENSE[:, :2], HOUSES.price).to_frame().index) == ["x0", "x1"]


def test_the_report_and_the_plots_stay_short_with_many_levels():
    from matplotlib.figure import Figure

    from dridge import plots

    frame = houses(2000, towns=600).assign(area=lambda f: f.area * 100)
    frame["town"] = "<u>$" + frame.town
    t = dridge.table(frame, categorical=CATEGORICAL)
    model = dridge.RidgeCV(penalty_factor=[1e4, 1, 1, 1]).fit(t[FEATURES], t["price"])
    report = dridge.report(model)
    assert len(str(report).splitlines()) < 60
    assert re.search(rf"town +{frame.town.nunique()} ", str(report))
    assert "floor=10" in str(report)
    # Neither rare levels nor their sum of 1 is worth a note.
    assert not re.search("far apart|have rank", str(report))
    assert "<u>" not in report._repr_html_()
    legend = plots.trace(model, ax=Figure().subplots()).get_legend().get_texts()
    assert len(legend) == 10
    assert {each.get_text() for each in legend} < set(model.coef_names_)
