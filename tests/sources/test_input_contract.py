"""Every kind of input gives the answer that a dense solve gives for the same values."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

import dridge
from dridge.sources import open_source
from tests import truth
from tests.kinds import KINDS

#: Rows, columns, targets (None for a vector), options, and whether values are missing.
CASES = {
    "tall": (60, 6, None, {}, False),
    "wide": (16, 24, 2, {}, False),
    "tall-missing-small-budget": (60, 6, 2, {"memory_limit": "60MB"}, True),
    "wide-missing-small-budget": (16, 24, 1, {"memory_limit": "60MB"}, True),
}


def problem(n, p, t, with_missing):
    rng = np.random.default_rng(n)
    X = rng.integers(-20, 60, (n, p)) / 4 * (rng.random((n, p)) < 0.7)
    y = X @ rng.normal(size=(p, t or 1)) + rng.normal(size=(n, t or 1))
    w = truth.weights(n)
    if with_missing:
        w[[1, 4, 9]] = 1
        X[1, 2] = y[4, -1] = w[9] = np.nan
    return X, y if t else y[:, 0], w


@pytest.mark.each_once
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_fit_predict_and_score_give_the_dense_answer(kind, case, tmp_path):
    n, p, t, options, with_missing = CASES[case]
    X, y, w = problem(n, p, t, with_missing)
    make, returns = KINDS[kind]
    given = make(tmp_path, X.copy(), y.copy(), w.copy())
    used = ~np.isnan(np.column_stack([X, y, w])).any(axis=1)
    coef, intercept = truth.ridge(X[used], y[used].squeeze(), 3.0, w[used])
    expected = X @ coef.T + intercept

    solver = "dual" if p > n else "auto"
    model = dridge.Ridge(3.0, solver=solver, missing="drop" if with_missing else "raise")
    with dridge.set_options(**options):
        predicted = model.fit(*given).predict(given[0])
        score = model.score(*given)

    truth.assert_close(model.coef_, coef)
    assert (model.n_samples_, model.n_dropped_) == (np.count_nonzero(w[used]), (~used).sum())
    assert isinstance(predicted, returns)
    truth.assert_close(np.squeeze(np.asarray(predicted)), expected)
    exact = r2_score(y[used], expected[used], sample_weight=w[used])
    assert score == pytest.approx(exact, abs=1e-10)
    assert 0 < model.plan_.memory <= (60e6 if options else model.plan_.passes[0].budget)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fingerprint_tells_other_data_apart(kind, tmp_path):
    """A checkpoint is resumed only if the fingerprints of the inputs are the same."""
    X, y, w = problem(14, 2, None, False)
    fingerprints = []
    for name, values in (("first", X), ("second", X + 1)):
        (tmp_path / name).mkdir()
        given = KINDS[kind][0](tmp_path / name, values, y, w)[0]
        fingerprints += [open_source(given, "X").fingerprint() for _ in range(2)]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
