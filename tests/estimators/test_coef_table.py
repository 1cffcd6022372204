"""Tables of coefficients against statsmodels, pyfixest and the formulas, and their coverage."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dridge
from tests import internals, truth
from tests.elimination.common import Dense, dummies, panel, small  # noqa: F401
from tests.truth import assert_close

# ruff: noqa: F811
X, Y = panel(t=2)
y = Y[:, 0] + X["x"].to_numpy() * np.random.default_rng(1).normal(size=len(X))
W = truth.weights(len(X), zeros=0)
DAY = np.random.default_rng(2).integers(25, size=len(X))
TOWN = np.array([f"town {i}" for i in np.random.default_rng(3).integers(30, size=len(X))])
COLUMNS = ["coef", "std", "t", "p", "low", "high"]


@pytest.fixture(params=["dense", "eliminated"])
def either(request):
    if request.param == "eliminated":
        request.getfixturevalue("small")


@pytest.mark.parametrize("w", [None, W], ids=["even", "weighted"])
@pytest.mark.parametrize("kind", ["plain", "robust", "one way", "two ways"])
def test_least_squares_is_that_of_statsmodels(kind, w, either):
    sm = pytest.importorskip("statsmodels.api")
    ours, theirs = {
        "plain": ({}, {}),
        "robust": ({"robust": True}, {"cov_type": "HC1"}),
        "one way": (
            {"cluster": TOWN},
            {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(TOWN)[0]}},
        ),
        "two ways": (
            {"cluster": (TOWN, DAY)},
            {"cov_type": "cluster", "cov_kwds": {"groups": np.c_[pd.factorize(TOWN)[0], DAY]}},
        ),
    }[kind]
    matrix = pd.get_dummies(X, prefix_sep="=", drop_first=True, dtype=float)
    fit = sm.WLS(y, sm.add_constant(matrix), 1.0 if w is None else w).fit(use_t=True, **theirs)
    figures = [fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(0.1)]
    expected = pd.concat(figures, axis=1).set_axis(COLUMNS, axis=1).drop("const")
    model = dridge.Ridge(0).fit(X, y, w)
    table = model.coef_table(X, y, w, level=0.9, levels=True, **ours)
    assert list(table.index) == list(model.coef_names_)
    pd.testing.assert_frame_equal(table.loc[expected.index], expected, rtol=1e-7, check_names=False)
    assert table.loc["firm=0"].fillna(-1).tolist() == [0, 0, -1, -1, 0, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("by", ["iid", "hetero", "worker", "firm", "region", "day"])
def test_fixed_effects_are_those_of_pyfixest(by, weights, either):
    pyfixest = pytest.importorskip("pyfixest")
    rows = X.astype({"worker": int, "firm": int}).assign(y=y, w=W, day=DAY)
    rows["region"] = rows["worker"] % 9
    vcov = by if by in ("iid", "hetero") else {"CRV1": by}
    fit = pyfixest.feols(
        "y ~ x + z | worker + firm", rows, vcov=vcov, weights=weights, fixef_tol=1e-12
    )
    w = rows.get(weights)
    table = (
        dridge.Ridge(0)
        .fit(X, y, w)
        .coef_table(X, y, w, robust=by == "hetero", cluster=rows.get(by))
    )
    assert_close(table.loc[["x", "z"]].to_numpy(), fit.tidy().to_numpy(), 1e-7)
    assert_close(table.loc[["x", "z"], "std"], fit.se(), 1e-7)


def sandwich(dense, labels, n_parameters, residuals=None):
    residuals = dense.residuals if residuals is None else residuals
    scores = (dense.w * residuals)[:, None] * dense.rows @ dense.inverse
    sums = pd.DataFrame(scores[dense.w > 0]).groupby(np.asarray(labels)[dense.w > 0]).sum()
    count = len(sums)
    variances = count / (count - 1) * (dense.n - 1) / (dense.n - n_parameters) * (sums**2).sum()
    return dense.spread(np.sqrt(variances.to_numpy()))


@pytest.mark.both_devices
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_under_a_penalty_it_is_the_sandwich_around_the_ridge_estimate(fit_intercept, either):
    rows = X.assign(z=X["z"] - 50)
    w = truth.weights(len(X))
    model = dridge.Ridge([2.0, 30.0], fit_intercept=fit_intercept).fit(rows, Y, w)
    plain = model.coef_table(levels=True)
    robust = model.coef_table(rows, Y, w, robust=True, levels=True)
    clustered = model.coef_table(rows, Y, w, cluster=X["worker"], levels=True)
    assert list(plain) == ["target", *COLUMNS]
    assert_close(plain["std"], model.coef_std().ravel())
    for j, alpha in enumerate(model.alpha):
        dense = Dense(rows, Y[:, j], dict.fromkeys(X, alpha), w, fit_intercept)
        own = (plain["target"] == f"y{j}").to_numpy()
        assert_close(robust["std"][own], sandwich(dense, X.index, dense.trace))
        assert_close(clustered["std"][own], sandwich(dense, X["worker"], dense.trace))
        assert_close(
            plain["p"][own], 2 * stats.t.sf(abs(dense.coef / dense.std()), dense.n - dense.trace)
        )


def test_factors_that_are_all_nested_in_the_clusters_count_as_none(either):
    state = X["worker"].astype(int) % 4
    rows = X.assign(firm=pd.Categorical(state * 3 + X["firm"].astype(int) % 3))
    table = dridge.Ridge(0).fit(rows, y).coef_table(rows, y, cluster=state)
    levels = dummies(rows[["worker", "firm"]])[0]
    within = np.c_[rows[["x", "z"]], y]
    within -= levels @ np.linalg.lstsq(levels, within, rcond=1e-10)[0]
    dense = Dense(pd.DataFrame(within[:, :2]), within[:, 2], {}, fit_intercept=False)
    assert_close(table.loc[["x", "z"], "std"], sandwich(dense, state, 3))


def test_only_the_levels_that_were_eliminated_need_asking_for(small):
    model = dridge.BandedRidgeCV().fit(X, y)
    assert list(model.coef_table().index) == ["x", "z", *(f"firm={i}" for i in range(12))]
    whole = model.coef_table(levels=True)
    pd.testing.assert_frame_equal(whole.loc[model.coef_table().index], model.coef_table())
    assert_close(whole["std"], model.coef_std())


@pytest.mark.parametrize("missing", ["drop", "per_target"])
def test_rows_with_gaps_are_left_out_as_in_the_fit(missing, either):
    gaps = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    town = np.where(np.isnan(gaps).all(axis=1), None, TOWN)
    table = (
        dridge.Ridge([1.0, 2.0], missing=missing)
        .fit(X, gaps)
        .coef_table(X, gaps, cluster=town, levels=True)
    )
    for j in range(2):
        present = np.isfinite(gaps).all(axis=1) if missing == "drop" else np.isfinite(gaps[:, j])
        dense = Dense(X, Y[:, j], dict.fromkeys(X, j + 1.0), 1.0 * present)
        assert_close(table[table["target"] == f"y{j}"]["std"], sandwich(dense, TOWN, dense.trace))


def test_any_form_of_the_inputs_gives_the_same(either, tmp_path, monkeypatch):
    model = dridge.Ridge(0).fit(X, y)
    expected = model.coef_table(X, y, cluster=[TOWN, DAY]).loc[["x", "z"]]
    rows = X.assign(y=y, town=TOWN, day=DAY)
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=170)
    internals.cut_tiles(monkeypatch, 64)
    for t in (rows, dridge.table(tmp_path / "rows.parquet"), dd.from_pandas(rows, npartitions=3)):
        for cluster in (t[["town", "day"]], (t["town"], t["day"])):
            table = model.coef_table(t[list(X)], t["y"], cluster=cluster)
            pd.testing.assert_frame_equal(table.loc[["x", "z"]], expected)
    table = model.coef_table(X, y, cluster=np.c_[pd.factorize(TOWN)[0], DAY])
    pd.testing.assert_frame_equal(table.loc[["x", "z"]], expected)


def test_wide_data_and_a_penalty_matrix():
    wide, target = truth.regression(30, 50)
    smooth = dridge.difference_penalty(50).toarray() + 0.1 * np.eye(50)
    for matrix in (None, smooth):
        model = dridge.Ridge(200.0, penalty_matrix=matrix).fit(wide, target)
        centred = wide - wide.mean(axis=0)
        inverse = np.linalg.inv(
            centred.T @ centred + 200 * (np.eye(50) if matrix is None else matrix)
        )
        scores = (target - model.predict(wide))[:, None] * centred @ inverse
        expected = np.sqrt(30 / (29 - model.df_) * (scores**2).sum(axis=0))
        assert_close(model.coef_table(wide, target, robust=True)["std"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": None, "robust": True}, "need the residuals"),
        ({"level": 95}, "level must be a number between 0 and 1"),
        ({"robust": "HC3"}, "robust"),
        (
            {"X": X[:500], "y": y[:500], "robust": True},
            "has 500 rows that count, and the fit had 600",
        ),
        ({"y": y[::-1], "robust": True}, "leaves other residuals"),
        ({"sample_weight": W, "cluster": DAY}, "leaves other residuals"),
        ({"cluster": np.zeros(len(X))}, "in one cluster"),
        ({"cluster": np.where(X.index == 41, np.nan, DAY)}, "no label at row 41"),
        ({"cluster": DAY[:-1]}, "599"),
        ({"cluster": (DAY, DAY, DAY)}, "or two such vectors"),
        ({"y": np.where(X.index == 9, np.nan, y), "robust": True}, "y has NaN at row 9"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge(0).fit(X, y).coef_table(**{"X": X, "y": y, **arguments})


def test_intervals_cover_the_truth(small):
    """Each target is one more draw of noise, which is as correlated within a firm as x is."""
    rng = np.random.default_rng(0)
    rows, _ = panel(3000, workers=300, firms=100)
    firm = rows.pop("firm").astype(int).to_numpy()
    rows["z"] += 3 * rng.normal(size=100)[firm]
    mean = (0.5 * rows["z"] + np.sin(rows["worker"].astype(int))).to_numpy()[:, None]
    noise = rng.normal(size=(3000, 1000))

    def coverage(noise, **options):
        targets = mean + noise
        table = dridge.Ridge(0).fit(rows, targets).coef_table(rows, targets, **options).loc["z"]
        return ((table["low"] < 0.5) & (table["high"] > 0.5)).mean()

    assert coverage(noise) == pytest.approx(0.95, abs=0.025)
    uneven = noise * (rows["z"].to_numpy()[:, None] - 50) ** 2
    assert coverage(uneven) < 0.8
    assert coverage(uneven, robust=True) == pytest.approx(0.95, abs=0.025)
    shared = noise + rng.normal(size=(100, 1000))[firm]
    assert coverage(shared, robust=True) < 0.8
    assert coverage(shared, cluster=firm) == pytest.approx(0.95, abs=0.025)


@pytest.mark.filterwarnings("ignore:With two clusterings")
def test_clusters_may_be_named_or_listed():
    model = dridge.Ridge(0).fit(X, y)
    expected = model.coef_table(X, y, cluster=X["firm"])
    days = list(pd.to_datetime(X["firm"].astype(int), unit="D"))
    for cluster in ("firm", ["firm"], days, [list(X["firm"])]):
        pd.testing.assert_frame_equal(model.coef_table(X, y, cluster=cluster), expected)
    both = model.coef_table(X, y, cluster=("firm", DAY)).loc["x"]
    assert_close(both, model.coef_table(X, y, cluster=(X["firm"], DAY)).loc["x"])


@pytest.mark.filterwarnings("ignore:The unpenalised factors absorb")
def test_an_absorbed_column_is_never_significant(either):
    rows = X.assign(born=np.sqrt(X["worker"].astype(int)))
    model = dridge.Ridge(penalty_factor={"worker": 0}).fit(rows, y)
    for options in ({}, {"robust": True}, {"cluster": "worker"}):
        assert model.coef_table(rows, y, **options).loc["born", "p"] == pytest.approx(1)
