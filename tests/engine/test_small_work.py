"""Work that is one small task builds no graph and starts no thread."""

import threading

import numpy as np
import pytest

import dridge
from tests import internals, truth
from tests.truth import assert_close


@pytest.mark.parametrize("shape", [(500, 20), (20, 500)])
@pytest.mark.parametrize(
    "model", [dridge.Ridge(), *(dridge.RidgeCV([1.0], cv=cv) for cv in ("gcv", "loo", 5))], ids=repr
)
def test_a_small_fit_stays_in_the_calling_thread(model, shape, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda self: pytest.fail("a thread"))
    internals.forbid(monkeypatch, "make a graph")
    X, y = truth.regression(*shape)
    coef, intercept = truth.ridge(X, y, 1.0)
    assert_close(model.fit(X, y).predict(X[:1]), X[:1] @ coef + intercept)
    assert model.score(X, y) > 0.9


def test_a_few_rows_are_predicted_as_many_are():
    X, y = truth.regression(20_000, 5)
    model = dridge.Ridge().fit(X, y)
    for rows in (X, X.astype(np.float32), X.astype(np.int8), np.ma.array(X)):
        assert_close(model.predict(rows[:3]), model.predict(rows)[:3], 1e-15)
    with dridge.set_options(precision="float32"):
        assert model.predict(X[:3]).dtype == model.predict(X).dtype == np.float32
    X[1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        model.predict(X[:3])


def test_threads_last_through_an_iteration_and_no_longer(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))
    model = dridge.Ridge(solver="cg").fit(*truth.regression(30_000, 100))
    ours = [thread for thread in started if thread.name.startswith("dridge")]
    assert model.n_iter_ > 3
    assert 0 < len(ours) <= 2 * max(each.concurrency for each in model.plan_.passes)
    assert not any(thread.is_alive() for thread in ours)
