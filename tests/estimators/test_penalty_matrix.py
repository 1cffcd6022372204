"""A penalty matrix against dense solves of the normal equations."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.model_selection import KFold

import dridge
from dridge import plots
from tests import truth
from tests.tables import by_hand, houses
from tests.truth import assert_close

GRID = np.logspace(-1, 3, 4)
X, Y = truth.regression(30, 8, 2)
W = truth.weights(30, zeros=0)
SMOOTH = dridge.difference_penalty(8)


def system(X, S, alpha, w, fit_intercept=True, spreads=1.0):
    """The design with its column of ones, and the inverse of its penalised Gram matrix."""
    S = scipy.sparse.csr_array(S).toarray() * np.outer(spreads, spreads)
    A = np.column_stack([X, np.ones((len(X), int(fit_intercept)))])
    return A, np.linalg.inv((A.T * w) @ A + alpha * np.pad(S, (0, int(fit_intercept))))


def dense_fit(X, Y, S, alpha, w, fit_intercept=True, standardize=False, scaled_by=None):
    spreads = truth.column_scale(*(scaled_by or (X, w)), standardize, None)
    A, inverse = system(X, S, alpha, w, fit_intercept, spreads)
    return np.pad(inverse @ (A.T * w) @ Y, ((0, int(not fit_intercept)), (0, 0)))


def dense_error(X, Y, S, alpha, w, cv, **settings):
    n, rows = len(X), np.arange(len(X))
    ones = np.column_stack([X, np.ones(n)])
    if cv in ("gcv", "reml"):
        lost = np.eye(n) - ones @ dense_fit(X, np.eye(n), S, alpha, w, **settings)
        if cv == "gcv":
            return n * (w @ (lost @ Y) ** 2) / np.trace(lost) ** 2
        count = n - 2 - settings["fit_intercept"]
        shares = np.sort(np.linalg.eigvals(lost).real)[-count:]
        spread = np.log(2 * np.pi * (w @ (Y * (lost @ Y))) / count)
        return (count * (1 + spread) - np.log(shares).sum()) / 2
    total, whole = 0, (X, w) if cv == "loo" else None
    for train, test in KFold(n if cv == "loo" else cv).split(rows):
        coef = dense_fit(X[train], Y[train], S, alpha, w[train], **settings, scaled_by=whole)
        total += w[test] @ (Y[test] - ones[test] @ coef) ** 2
    return total / n


@pytest.mark.both_devices
@pytest.mark.parametrize("cv", ["gcv", "reml", "loo", 3])
@pytest.mark.parametrize("solver", ["auto", "tsqr"])
@pytest.mark.parametrize(("p", "plain"), [(8, True), (8, False), (40, True)])
def test_every_criterion_and_the_path(p, plain, solver, cv):
    (X, Y), S = truth.regression(30, p, 2), dridge.difference_penalty(p)
    settings = {"fit_intercept": plain, "standardize": not plain}
    model = dridge.RidgeCV(GRID, cv=cv, solver=solver, penalty_matrix=S, **settings).fit(X, Y, W)
    assert_close(model.cv_errors_, [dense_error(X, Y, S, a, W, cv, **settings) for a in GRID], 1e-7)
    path = np.array([dense_fit(X, Y, S, alpha, W, **settings) for alpha in GRID])
    assert_close(model.path_.coef(), path[:, :-1].transpose(0, 2, 1), 1e-7)
    assert_close(model.path_.intercept(), path[:, -1], 1e-7)


@given(
    seed=st.integers(0, 99),
    rank=st.integers(0, 8),
    n=st.sampled_from([12, 30]),
    p=st.sampled_from([8, 14]),
)
def test_any_matrix_and_its_uncertainty(seed, rank, n, p):
    rng, (X, Y) = np.random.default_rng(seed), truth.regression(n, p, 1, seed=seed)
    D = rng.normal(size=(p - rank, p)) * 10 ** rng.uniform(-1, 1, p)
    S, w, y, new = D.T @ D, truth.weights(n, zeros=0), Y[:, 0], rng.normal(size=(4, p))
    model = dridge.Ridge(0.7, penalty_matrix=S).fit(X, y, w)
    A, inverse = system(X, S, 0.7, w)
    hat = A @ inverse @ A.T * w
    noise = w @ (y - hat @ y) ** 2 / (n - np.trace(hat))
    assert_close(model.predict(X), hat @ y, 1e-7)
    assert model.df_ == pytest.approx(np.trace(hat) - 1)
    assert_close(model.leverage(X, w), np.diagonal(hat), 1e-7)
    assert_close(model.coef_covariance(), noise * inverse[:p, :p], 1e-6)
    sampling = noise * inverse @ (A.T * w) @ A @ inverse
    assert_close(model.coef_std("sampling") ** 2, np.diagonal(sampling)[:p], 1e-6)
    rows = np.column_stack([new, np.ones(4)])
    expected = np.sqrt(noise * np.diagonal(rows @ inverse @ rows.T))
    assert_close(model.predict(new, return_std=True)[1], expected, 1e-6)


def test_a_diagonal_matrix_is_a_penalty_factor():
    factors = np.array([0, 1e-20, 1, 3, 1e12, 0, 2, 1])
    ours = dridge.RidgeCV(GRID, cv="reml", penalty_matrix=np.diag(factors)).fit(X, Y)
    theirs = dridge.RidgeCV(GRID, cv="reml", penalty_factor=factors).fit(X, Y)
    assert_close(ours.cv_errors_, theirs.cv_errors_)
    assert_close(ours.loo_residuals(X, Y), theirs.loo_residuals(X, Y), 1e-8)
    assert_close(ours.path_.risk(np.ones(8), 1.0), theirs.path_.risk(np.ones(8), 1.0), 1e-8)


@pytest.mark.parametrize("solver", ["gram", "tsqr"])
@pytest.mark.parametrize(("count", "order"), [(7, 1), (150, 2)])
def test_ordered_levels_whose_sum_nothing_settles(count, order, solver):
    frame = houses(2000).assign(age=np.arange(2000) % count)
    t, S = dridge.table(frame, categorical="age"), dridge.difference_penalty(count, order=order)
    model = dridge.Ridge(5.0, penalty_matrix=S, solver=solver).fit(t[["age"]], t["price"])
    dense = by_hand(frame, ["age"], ["age"])[0]
    coef = dense_fit(dense, frame[["price"]].to_numpy(), S, 5.0, np.ones(2000), False)[:-1, 0]
    predicted, std = model.predict(t[["age"]], return_std=True)
    assert_close(predicted, dense @ coef, 1e-9)
    assert np.isfinite(std).all()
    assert np.isinf(model.coef_std()).all()


def test_every_way_into_and_out_of_a_fit(tmp_path):
    model = dridge.RidgeCV(GRID, penalty_matrix=SMOOTH, standardize=True)
    fitted = clone(model).fit(X, Y)
    dridge.save(fitted, tmp_path / "model.zarr")
    for other in [
        clone(model).fit_summary(dridge.summarize(X, Y)),
        clone(model).fit(X[:20], Y[:20]).partial_fit(X[20:], Y[20:]),
        clone(dridge.load(tmp_path / "model.zarr")).fit(X, Y),
        dridge.load(tmp_path / "model.zarr"),
    ]:
        assert_close(other.predict(X, return_std=True), fitted.predict(X, return_std=True), 1e-9)
    expected = dense_fit(X, Y, SMOOTH, 2.0, np.ones(30), standardize=True)[:-1].T
    for store_basis in (True, False):
        other = clone(model).set_params(store_basis=store_basis).fit(X, Y).with_alpha(2.0)
        assert_close(other.coef_, expected, 1e-9)
    assert "posterior s.e." in str(dridge.report(fitted))
    assert plots.trace(fitted, ax=Figure().subplots()).lines


def test_gaps_scores_and_many_targets():
    gappy = Y.copy()
    gappy[:4, 1] = np.nan
    model = dridge.Ridge(2.0, penalty_matrix=SMOOTH, missing="per_target").fit(X, gappy)
    assert_close(model.coef_[1], dense_fit(X[4:], Y[4:], SMOOTH, 2.0, np.ones(26))[:-1, 1], 1e-9)
    many = np.tile(Y, 300)
    errors = [dense_error(X, many, SMOOTH, alpha, W, 3) for alpha in GRID]
    model = dridge.RidgeCV(GRID, cv=3, penalty_matrix=SMOOTH).fit(X, many, W)
    assert_close(model.cv_errors_, errors, 1e-8)
    assert_close(model.intercept_, dense_fit(X, many, SMOOTH, model.alpha_, W)[-1], 1e-8)
    scored = dridge.RidgeCV(GRID, cv=3, penalty_matrix=SMOOTH, scoring="neg_mean_squared_error")
    errors = [dense_error(X, Y, SMOOTH, alpha, np.ones(30), 3) for alpha in GRID]
    assert_close(scored.fit(X, Y).cv_errors_, errors, 1e-8)


def test_on_a_cluster(client):
    import dask.array as da

    model = dridge.RidgeCV(GRID, cv="loo", penalty_matrix=SMOOTH)
    model.fit(da.from_array(X, chunks=(10, 8)), Y, W)
    assert_close(model.cv_errors_, [dense_error(X, Y, SMOOTH, a, W, "loo") for a in GRID], 1e-8)


def test_a_smooth_filter_is_recovered_better_than_by_plain_ridge():
    rng, lags = np.random.default_rng(0), np.arange(60)
    true = np.sin(lags / 6) * np.exp(-(((lags - 25) / 15) ** 2))
    stimulus = rng.normal(size=(1000, 1))
    y = np.convolve(stimulus[:, 0], true)[:1000] + 15 * rng.normal(size=1000)
    delayed = dridge.lagged(stimulus, lags, fill=0)
    found = [
        dridge.RidgeCV(cv="reml", penalty_matrix=S).fit(delayed, y).coef_
        for S in (None, dridge.difference_penalty(60))
    ]
    plain, smooth = np.corrcoef([true, *found])[0, 1:]
    assert smooth > 0.9 > 0.8 > plain


@pytest.mark.parametrize(("order", "axis"), [(1, None), (2, None), (2, 0), (1, -1), (0, 1)])
def test_differences_along_the_axes(order, axis):
    coef = np.random.default_rng(0).normal(size=(4, 2, 5))
    S = dridge.difference_penalty(coef.shape, order=order, axis=axis)
    expected = sum(
        (np.diff(coef, order, a) ** 2).sum() for a in (range(3) if axis is None else [axis])
    )
    assert coef.ravel() @ S @ coef.ravel() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given_", "message"),
    [
        ({"shape": 2}, "no penalty"),
        ({"shape": (3, 0)}, "above 0"),
        ({"shape": 5, "axis": 1}, "axis"),
    ],
)
def test_differences_that_make_no_sense(given_, message):
    with pytest.raises(ValueError, match=message):
        dridge.difference_penalty(**given_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty_matrix": np.triu(np.ones((8, 8)))}, r"not symmetric: it has 1 at \(0, 1\)"),
        ({"penalty_matrix": -np.eye(8)}, "not positive semi-definite"),
        ({"penalty_matrix": 1.5 * np.eye(8) - 0.5}, "negative eigenvalue"),
        ({"penalty_matrix": 1 - np.eye(8)}, "not positive semi-definite"),
        ({"penalty_matrix": np.full((8, 8), np.nan)}, "finite"),
        ({"penalty_matrix": np.eye(7)}, "8 coefficients"),
        ({"penalty_matrix": "smooth"}, "real numbers"),
        ({"penalty_factor": np.ones(8)}, "both given"),
        ({"solver": "dual"}, "p × p"),
        ({"positive": True}, "positive=True"),
    ],
)
def test_bad_matrices(settings, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge(**{"penalty_matrix": SMOOTH, **settings}).fit(X, Y)


def test_a_matrix_beyond_the_budget_is_refused():
    model = dridge.Ridge(penalty_matrix=dridge.difference_penalty(5000))
    with (
        dridge.set_options(memory_limit="100MB"),
        pytest.raises(ValueError, match=r"penalty_matrix of 5,000 × 5,000 needs"),
    ):
        model.fit(np.ones((3, 5000)), np.ones(3))
