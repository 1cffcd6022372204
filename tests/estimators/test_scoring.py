"""`scoring` and `store_cv_results`, against refits and scikit-learn's own searches."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from sklearn import kernel_ridge, linear_model, metrics
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit

import dridge
from tests import stores, truth
from tests.truth import assert_close

ALPHAS = [0.1, 8.0, 300.0]
SHUFFLED = ShuffleSplit(3, test_size=0.3, random_state=0)


def correlation(y, predicted, sample_weight):
    c = np.cov(y, predicted, aweights=sample_weight)
    return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])


LOSSES = {
    "neg_mean_squared_error": metrics.mean_squared_error,
    "r2": lambda *given, **weights: -metrics.r2_score(*given, **weights),
    "correlation": lambda *given, **weights: -correlation(*given, **weights),
    "neg_mean_absolute_error": metrics.mean_absolute_error,
}


def predicted(X, Y, w, alpha, train, test, **settings):
    coef, intercept = truth.ridge(X[train], Y[train], alpha, w[train], **settings)
    return X[test] @ coef.T + intercept


def left_out(X, Y, w, alpha, **settings):
    return np.vstack([predicted(X, Y, w, alpha, *s, **settings) for s in LeaveOneOut().split(X)])


def losses(name, Y, predictions, w):
    pairs = zip(Y.T, predictions.T, strict=True)
    return [LOSSES[name](y, each, sample_weight=w) for y, each in pairs]


@pytest.mark.both_devices
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("cv", ["gcv", 3, SHUFFLED], ids=["loo", "folds", "shuffled"])
@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_each_score_equals_refits(solver, cv, name):
    (X, Y), w = truth.regression(24, 30 if solver == "dual" else 4, 2, noise=3), truth.weights(24)
    settings = {"penalty_factor": np.arange(X.shape[1]) > 0}
    model = dridge.RidgeCV(ALPHAS, cv=cv, scoring=name, solver=solver, alpha_per_target=True)
    model.set_params(**settings).fit(X, Y, w)
    if cv == "gcv":
        expected = np.array([losses(name, Y, left_out(X, Y, w, a, **settings), w) for a in ALPHAS])
    else:
        folds = [
            [
                losses(name, Y[b], predicted(X, Y, w, alpha, a, b, **settings), w[b])
                for alpha in ALPHAS
            ]
            for a, b in (KFold(3) if cv == 3 else cv).split(X)
        ]
        assert_close(model.fold_errors_, folds, 1e-8)
        expected = np.mean(folds, axis=0)
    assert_close(model.cv_errors_, expected, 1e-8)
    assert model.alpha_.tolist() == np.array(ALPHAS)[expected.argmin(axis=0)].tolist()


@pytest.mark.parametrize("name", ["r2", "explained_variance"])
@pytest.mark.parametrize("cv", [KFold(3), KFold(12), SHUFFLED])
@pytest.mark.parametrize("solver", ["exact", "nystrom"])
def test_kernels_equal_a_grid_search(solver, cv, name):
    (X, Y), grid = truth.regression(48, 3, 2, offset=0), {"alpha": ALPHAS, "gamma": [0.03, 0.3]}
    theirs = GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), grid, cv=cv, scoring=name).fit(
        X, Y
    )
    ours = dridge.KernelRidgeCV(ALPHAS, gammas=grid["gamma"], kernel="rbf", cv=cv, scoring=name)
    ours.set_params(solver=solver).fit(X, Y)
    assert {"alpha": ours.alpha_, "gamma": ours.gamma_} == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-6)


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("shape", [(60, 4), (30, 40)])
@pytest.mark.parametrize(
    ("classes", "name"),
    [(2, "accuracy"), (4, "accuracy"), (0, "accuracy"), (2, "roc_auc"), (4, "f1_macro")],
)
def test_classifiers_equal_scikit_learn(shape, classes, name):
    (X, scores), w = (
        truth.regression(*shape, classes or 3, noise=2),
        truth.weights(shape[0], zeros=0),
    )
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    y = np.array(list("dcba"))[scores.argmax(axis=1)] if classes else (scores > 0).astype(int)
    search = GridSearchCV(linear_model.RidgeClassifier(), {"alpha": ALPHAS}, cv=3, scoring=name)
    ours = dridge.RidgeClassifierCV(ALPHAS, cv=3, scoring=name).fit(X, y, w)
    search.fit(X, y, sample_weight=w)
    assert_close(-ours.cv_errors_[:, 0], search.cv_results_["mean_test_score"])
    assert ours.alpha_ == search.best_params_["alpha"]
    if name == "accuracy":
        model = linear_model.RidgeClassifier(ALPHAS[1])
        labels = [model.fit(X[a], y[a], w[a]).predict(X[b])[0] for a, b in LeaveOneOut().split(X)]
        found = ours.set_params(cv="gcv").fit(X, y, w).cv_errors_[1, 0]
        assert -found == pytest.approx(metrics.accuracy_score(y, np.array(labels), sample_weight=w))


@pytest.mark.each_once
@pytest.mark.parametrize("name", [None, "r2", "correlation"])
@pytest.mark.parametrize("kind", ["tall", "sparse", "far row", "very far row", "wide"])
def test_the_result_of_each_row_is_stored(tmp_path, kind, name):
    (X, Y), w = truth.regression(20, 25 if kind == "wide" else 3, 2), truth.weights(20)
    X[3, 0] += {"far row": 1e4, "very far row": 1e8}.get(kind, 0)
    given = scipy.sparse.csr_array(X) if kind == "sparse" else X
    model = dridge.RidgeCV(ALPHAS, scoring=name, store_cv_results=True).fit(given, Y, w)
    dridge.save(model.set_params(store_basis=True), tmp_path / "model")
    expected = np.stack([left_out(X, Y, w, alpha) for alpha in ALPHAS], axis=2)
    if name is None:
        expected = w[:, None, None] * (expected - Y[:, :, None]) ** 2
    else:
        expected[w == 0] = np.nan
    np.testing.assert_allclose(dridge.load(tmp_path / "model").cv_results_, expected, 1e-5)
    plain = dridge.RidgeCV(ALPHAS, cv="loo", scoring=name).fit(given, Y, w)
    assert_close(model.cv_errors_, plain.cv_errors_)
    assert model.fit(given, Y[:, 0], w).cv_results_.shape == (20, 3)
    assert not hasattr(plain, "cv_results_")
    assert not hasattr(model, "fold_errors_")


@pytest.mark.parametrize("cv", ["loo", 4])
def test_lazy_classes_and_groups_on_a_cluster(tmp_path, client, cv):
    X, scores = truth.regression(90, 4, 3, noise=3)
    y, groups = (scores - scores.mean(axis=0)).argmax(axis=1), np.arange(90) // 7
    stored, given = stores.write(tmp_path, X, (32, 4)), {} if cv == "loo" else {"groups": groups}
    for name in ("accuracy", "balanced_accuracy"):
        model = dridge.RidgeClassifierCV(ALPHAS, cv=cv, scoring=name)
        splits = None if cv == "loo" else list(GroupKFold(4).split(X, y, groups))
        theirs = linear_model.RidgeClassifierCV(ALPHAS, cv=splits, scoring=name).fit(X, y)
        model.fit(stored, da.from_array(y, 40), **given)
        assert (model.alpha_, model.best_score_) == pytest.approx(
            (theirs.alpha_, theirs.best_score_)
        )


@pytest.mark.parametrize(("name", "passes"), [("r2", 1), ("correlation", 1), ("neg_max_error", 2)])
def test_passes_and_the_automatic_grid(tmp_path, name, passes):
    X, y = truth.regression(60, 20, noise=6)
    store = stores.counted(tmp_path, X, (16, 20))
    model = dridge.RidgeCV(cv=4, scoring=name).fit(store, y)
    assert store.passes == passes
    assert model.best_score_ == -model.cv_errors_.min()
    assert f"k-fold −{name}" in str(dridge.report(model))


@pytest.mark.parametrize("name", ["neg_mean_squared_error", "r2", "correlation"])
def test_a_validation_summary_is_scored(name):
    (X, Y), w, (a, b) = truth.regression(40, 4, 2), np.ones(40), (slice(20), slice(20, 40))
    train, test = dridge.summarize(X[a], Y[a]), dridge.summarize(X[b], Y[b])
    model = dridge.RidgeCV(ALPHAS, scoring=name).fit_summary(train, validation=test)
    expected = [losses(name, Y[b], predicted(X, Y, w, alpha, a, b), w[b]) for alpha in ALPHAS]
    assert_close(model.cv_errors_, expected)


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_a_prediction_that_is_only_rounding_has_no_correlation(solver):
    X, y = truth.regression(20, 30)
    model = dridge.RidgeCV([1e3, 1e22], cv=3, scoring="correlation", solver=solver).fit(X, y)
    assert model.cv_errors_[1] == 0


@pytest.mark.parametrize("name", ["r2", "correlation", "neg_max_error"])
@pytest.mark.parametrize("cv", ["loo", 3])
@pytest.mark.parametrize("p", [3, 30])
def test_targets_with_their_own_gaps(p, cv, name):
    X, Y = truth.regression(24, p, 2, noise=3)
    Y[::5, 0] = Y[3, 1] = np.nan
    settings = {"cv": cv, "scoring": name, "store_cv_results": cv == "loo"}
    model = dridge.RidgeCV(ALPHAS, missing="per_target", **settings).fit(X, Y)
    for j, y in enumerate(Y.T):
        alone = dridge.RidgeCV(ALPHAS, missing="drop", **settings).fit(X, y)
        assert_close(model.cv_errors_[:, j], alone.cv_errors_)
        if cv == "loo":
            assert_close(model.cv_results_[:, j], alone.cv_results_)


@pytest.mark.parametrize("cv", ["loo", 3])
def test_a_scored_fit_keeps_checkpoints(tmp_path, cv):
    X, y = truth.regression(60, 4)
    stored = stores.write(tmp_path / "X", X, (16, 4))
    for name in ("correlation", "neg_max_error"):
        model = dridge.RidgeCV(ALPHAS, cv=cv, scoring=name)
        with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
            found = model.fit(stored, y).cv_errors_
        assert_close(found, model.fit(X, y).cv_errors_)


def test_a_callable_scorer_is_not_saved_and_may_take_no_weights(tmp_path):
    (X, y), w = truth.regression(30, 3), truth.weights(30, zeros=0)
    model = dridge.RidgeCV(ALPHAS, scoring=lambda m, X, y: -abs(y - m.predict(X)).max())
    with pytest.warns(UserWarning, match="not weighted"):
        model.fit(X, y, w)
    assert_close(model.cv_errors_[0], abs(y - left_out(X, y[:, None], w, ALPHAS[0])[:, 0]).max())
    with pytest.warns(UserWarning, match=r"set_params\(scoring="):
        dridge.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="was not saved"):
        dridge.load(tmp_path / "model").fit(X, y)


@pytest.mark.parametrize(
    "settings", [{"store_cv_results": True}, {"scoring": "neg_max_error", "cv": 3}]
)
def test_results_for_each_row_are_refused_or_within_the_budget(settings):
    X, y = truth.regression(40_000, 2)
    model = dridge.RidgeCV(np.logspace(-1, 3, 40), **settings)
    with (
        dridge.set_options(memory_limit="30MB"),
        pytest.raises(ValueError, match="budget") as refusal,
    ):
        model.fit(X, y)
    limit = str(refusal.value).split('memory_limit="')[1].split('MB"')[0]
    tracemalloc.start()
    with dridge.set_options(memory_limit=f"{limit}MB"):
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < int(limit) * 1e6


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dridge.RidgeCV(scoring="r2", cv="reml"), "needs held-out rows"),
        (dridge.RidgeCV(scoring="r3"), "scoring must be"),
        (dridge.RidgeCV(scoring="accuracy"), "is for classes"),
        (dridge.RidgeCV(scoring="r2", cv=12), "the two that R²"),
        (dridge.RidgeCV(store_cv_results=True, cv=3), 'needs cv="loo"'),
        (dridge.RidgeCV(scoring="r2", solver="cg"), "With folds, as in cv=5"),
        (dridge.RidgeCV(gcv_mode="qr"), "gcv_mode must be"),
        (dridge.RidgeClassifierCV(scoring="accuracy", alpha_per_target=True), "together"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(truth.regression(12, 2)[0], np.arange(12) % 3)


def test_partial_fit_has_no_rows_to_score():
    with pytest.raises(ValueError, match="keeps no rows to hold out"):
        dridge.RidgeCV(scoring="r2").partial_fit(*truth.regression(12, 2))
