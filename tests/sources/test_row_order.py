"""A shuffled, merged or sampled Dask frame gives every pass the same rows, and they are Dask's."""

import itertools
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut

import dridge
from dridge.design.opening import open_aligned
from tests import truth

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FEATURES = ["a", "b", "c"]
N = 60
X, Y = truth.regression(N, 3)
TABLE = pd.DataFrame(X, columns=FEATURES).assign(
    y=Y, key=np.random.default_rng(0).permutation(N), town=np.arange(N) * 7 % 5
)
COEF, INTERCEPT = truth.ridge(X, Y, 1.0)
_arrivals = itertools.count()


def dawdle(part):
    """Makes the partitions reach a shuffle in another order each time."""
    time.sleep(0.001 * (next(_arrivals) * 3 % 5))
    return part


def lazy(n_partitions=3):
    return dd.from_pandas(TABLE, n_partitions).map_partitions(dawdle, meta=TABLE[:0])


def keys():
    return dd.from_pandas(pd.DataFrame({"key": range(N)}), 2)


MOVES = {
    "shuffle": lambda f: f.shuffle("key"),
    "shuffle on disk": lambda f: f.shuffle("key", shuffle_method="disk"),
    "shuffle by tasks": lambda f: f.shuffle("key", shuffle_method="tasks"),
    "merge": lambda f: f.merge(keys(), on="key"),
    "set_index": lambda f: f.set_index("town", drop=False),
    "sort_values": lambda f: f.sort_values("town"),
    "drop_duplicates": lambda f: dd.concat([f, f]).drop_duplicates("key", shuffle_method="disk"),
    "groupby": lambda f: f.groupby("key").mean(split_out=3),
    "sample of a shuffle": lambda f: f.shuffle("key").sample(frac=1.0, random_state=0),
}


@pytest.fixture(autouse=True)
def four_threads():
    with dask.config.set(num_workers=4):
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Parquet with unused columns, so that Dask joins the files by how many are asked for."""
    path = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(TABLE.assign(**dict.fromkeys("defghij", 0.0)), 6).to_parquet(path)
    return path


def columns(frame, as_arrays=False):
    given = frame[FEATURES], frame["y"], frame["town"]
    return [each.to_dask_array() for each in given] if as_arrays else given


def check_dual(X, y, _):
    truth.assert_close(dridge.Ridge(solver="dual").fit(X, y).coef_, COEF)


def check_cg(X, y, _):
    truth.assert_close(dridge.Ridge(solver="cg", tol=1e-12).fit(X, y).coef_, COEF)


def check_errors(expected, by_town=False, **settings):
    def check(X, y, towns):
        model = dridge.RidgeCV([1.0], **settings).fit(X, y, groups=towns if by_town else None)
        truth.assert_close(model.cv_errors_, [expected])

    return check


def check_classes(lazy_X, _, towns):
    model = dridge.RidgeClassifierCV([1.0], solver="dual").fit(lazy_X, towns)
    codes = np.where(TABLE["town"].to_numpy()[:, None] == np.arange(5), 1, -1)
    truth.assert_close(model.coef_, truth.ridge(X, codes, 1.0)[0])


def check_kernel(lazy_X, y, _):
    model = dridge.KernelRidge(1.0, kernel="linear", fit_intercept=True).fit(lazy_X, y)
    truth.assert_close(model.predict(TABLE[FEATURES]), X @ COEF + INTERCEPT)


def check_score(lazy_X, y, _):
    model = dridge.Ridge().fit(lazy_X, y)
    residuals = Y - X @ COEF - INTERCEPT
    truth.assert_close(model.score(lazy_X, y), 1 - np.mean(residuals**2) / Y.var())


LOO = truth.loo_error(X, Y, 1.0)
BY_TOWN = truth.cv_error(X, Y, 1.0, list(GroupKFold(5).split(X, Y, TABLE["town"])))
FITS = {
    "dual": check_dual,
    "cg": check_cg,
    "loo": check_errors(LOO, cv="loo"),
    "dual loo": check_errors(LOO, cv="loo", solver="dual"),
    "dual gcv": check_errors(truth.gcv(X, Y, 1.0), cv="gcv", solver="dual"),
    "groups": check_errors(BY_TOWN, True, cv=5),
    "dual groups": check_errors(BY_TOWN, True, cv=5, solver="dual"),
    "splitter": check_errors(BY_TOWN, True, cv=LeaveOneGroupOut()),
    "classes": check_classes,
    "kernel": check_kernel,
    "score": check_score,
}


@pytest.mark.parametrize("fit", FITS)
def test_every_fit_sees_one_order(fit):
    FITS[fit](*columns(lazy().shuffle("key")))


@pytest.mark.parametrize("move", MOVES)
def test_every_move_leaves_one_order(move):
    check_dual(*columns(MOVES[move](lazy())))


@pytest.mark.parametrize("move", ["shuffle", "merge", "set_index"])
def test_arrays_from_one_frame_have_one_order(move):
    check_dual(*columns(MOVES[move](lazy()), as_arrays=True))


@pytest.mark.parametrize("move", ["merge", "sample of a shuffle"])
def test_moves_of_parquet_files(move, files):
    FITS["splitter"](*columns(MOVES[move](dd.read_parquet(files))))


@pytest.mark.parametrize(
    ("move", "as_arrays"),
    [("shuffle", True), ("shuffle on disk", False), ("merge", False)],
)
def test_one_order_on_a_cluster(client, move, as_arrays):
    check_dual(*columns(MOVES[move](lazy()), as_arrays))


def test_a_peer_to_peer_shuffle_has_the_order_that_dask_gives(client):
    frame = lazy().shuffle("key")
    table = frame.compute()
    model = dridge.Ridge().fit(frame[FEATURES], table["y"].to_numpy())
    truth.assert_close(model.predict(frame[FEATURES]), table[FEATURES] @ COEF + INTERCEPT)


def test_a_disk_shuffle_has_the_order_of_the_others_and_leaves_no_files(tmp_path):
    with dask.config.set(temporary_directory=str(tmp_path)):
        source = open_aligned({"X": lazy().shuffle("key", shuffle_method="disk")[FEATURES]})[0]["X"]
    expected = lazy().shuffle("key", shuffle_method="tasks")[FEATURES].compute()
    np.testing.assert_array_equal(source.collections()[0].compute(), expected)
    assert not list(tmp_path.iterdir())


STEADY = {
    "sample": lambda f: f.sample(frac=0.8, random_state=0),
    "sample of a sample": lambda f: f.sample(frac=0.9, replace=True).sample(frac=0.9),
    "random_split": lambda f: f.random_split([0.7, 0.3], random_state=0, shuffle=True)[0],
    "set_index": lambda f: f.set_index("key"),
    "sort_values": lambda f: f.sort_values(["town", "key"]),
    "look-up": lambda f: f.merge(pd.DataFrame({"town": range(5)}), on="town", how="left"),
    "groupby": lambda f: f.groupby("key").mean(),
}


@pytest.mark.parametrize(
    ("move", "y_is"),
    [
        *((move, "computed") for move in STEADY),
        *((move, "an array") for move in ("sample", "set_index", "sort_values")),
        *((move, "a column") for move in ("sample of a sample", "random_split")),
    ],
)
def test_rows_are_those_that_dask_gives(move, y_is, files):
    frame = STEADY[move](dd.read_parquet(files, columns=list(TABLE)))
    table = frame.compute()
    coef, intercept = truth.ridge(table[FEATURES], table["y"], 1.0)
    y = table["y"] if y_is == "computed" else frame["y"]
    model = dridge.Ridge().fit(frame[FEATURES], y.values if y_is == "an array" else y)
    truth.assert_close(model.coef_, coef)
    truth.assert_close(model.predict(frame[FEATURES]), table[FEATURES] @ coef + intercept)


@pytest.mark.parametrize("move", ["shuffle by tasks", "set_index"])
def test_a_shuffle_by_tasks_has_the_order_that_dask_gives(move):
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        frame = MOVES[move](lazy())
        check_dual(frame[FEATURES], frame["y"].compute(), None)


@pytest.mark.parametrize("move", ["merge", "set_index", "sort_values"])
def test_an_order_that_dask_does_not_fix_is_not_paired_with_another(move):
    frame = MOVES[move](lazy())
    with pytest.raises(
        ValueError, match=r"rows of X come out of a Dask shuffle.*y was not.*persist"
    ):
        dridge.Ridge().fit(frame[FEATURES], Y)
    with pytest.raises(ValueError, match=r"rows of y come out of a Dask shuffle.*X was not"):
        dridge.Ridge().fit(lazy()[FEATURES], frame["y"].values)
    model = dridge.Ridge().fit(TABLE[FEATURES], Y)
    with pytest.raises(ValueError, match=r"need not line up.*map_partitions.*persist"):
        model.predict(frame[FEATURES])
    inside = frame.map_partitions(lambda part: part.assign(p=predicted(model, part))).compute()
    truth.assert_close(inside["p"], inside[FEATURES] @ COEF + INTERCEPT)
    kept = frame.persist()
    truth.assert_close(dridge.Ridge().fit(kept[FEATURES], kept["y"].compute()).coef_, COEF)
    truth.assert_close(model.predict(kept[FEATURES]), kept.compute()[FEATURES] @ COEF + INTERCEPT)


def predicted(model, part):
    return model.predict(part[FEATURES]) if len(part) else 0.0


@pytest.mark.parametrize(
    "wrap",
    [
        dridge.table,
        lambda X: {"all": X},
        lambda X: dridge.select(X, rows=slice(9)),
        lambda X: X.astype({"c": "category"}),
    ],
)
def test_no_result_for_each_row_is_given_in_an_order_that_dask_does_not_fix(wrap):
    frame = dd.from_pandas(TABLE.round(), 2).shuffle("key")
    X, y = wrap(frame[FEATURES]), frame["y"]
    if "selection" in repr(X):
        y = wrap(y)
    model = dridge.Ridge().fit(X, y)
    assert model.score(X, y) > 0
    for call in (model.predict, model.leverage, lambda X: model.loo_residuals(X, y)):
        with pytest.raises(ValueError, match="need not line up"):
            call(X)


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_a_merge_of_parquet_files_is_not_paired_with_another_computation(files, filesystem):
    # Dask shuffles into fewer partitions for one column than for several.
    frame = dd.read_parquet(files, columns=[*TABLE, *"defg"], filesystem=filesystem)
    frame = frame.merge(keys(), on="key", shuffle_method="tasks", broadcast=False)
    wide = frame[[*FEATURES, *"defg"]]
    pairs = [(wide, frame["y"].compute()), (wide.values, frame["y"].values)]
    for X, y in pairs if filesystem == "fsspec" else pairs[:1]:
        with pytest.raises(ValueError, match="order that Dask does not fix"):
            dridge.Ridge().fit(X, y)


def test_a_shuffle_that_only_feeds_a_mean_moves_no_row():
    frame = lazy()
    shift = frame.shuffle("key")["a"].map_partitions(lambda part: part).mean()
    check_dual(frame[FEATURES] - shift, Y, None)


def test_different_draws_are_not_paired():
    X, y = (lazy()[c].sample(frac=0.8, random_state=s) for s, c in enumerate([FEATURES, "y"]))
    with pytest.raises(ValueError, match="X and y come from different random draws"):
        dridge.Ridge().fit(X, y)


def test_a_resumed_fit_sees_the_order_of_the_first_run(tmp_path, monkeypatch):
    monkeypatch.setattr("dridge.solvers.dual.solver.held", lambda *_: None)  # as if X were large
    calls, fail_at = itertools.count(), [None]

    def fragile(part):
        if next(calls) == fail_at[0]:
            raise OSError("the disk has gone")
        return part

    def fit():
        frame = lazy(4).shuffle("key").map_partitions(Opaque(fragile), meta=TABLE[:0])
        with dridge.set_options(checkpoint=tmp_path / "saved"):
            return dridge.Ridge(solver="dual").fit(frame[FEATURES], frame["y"])

    fit()
    fail_at[0] = 2 * next(calls)  # the last read of the next fit
    with pytest.raises(OSError, match="gone"):
        fit()
    assert list((tmp_path / "saved").iterdir())
    truth.assert_close(fit().coef_, COEF)


class Opaque:
    """A function whose state is no part of its token."""

    def __init__(self, function):
        self.function = function

    def __call__(self, part):
        return self.function(part)

    def __dask_tokenize__(self):
        return "opaque"
