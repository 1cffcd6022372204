"""One small fit of every kind that can be saved, and all that can be asked of it afterwards.

`python -m tests.saved.samples` freezes them in `version-N.tar.xz`, N being today's format version.
Once a version is released its archive never changes: it stands for the files that users hold.
"""

import argparse
import json
import pickle
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.sparse import csr_array
from sklearn.model_selection import KFold

import dridge
from dridge.storage.layout import FORMAT_VERSION
from tests import internals

HERE = Path(__file__).parent


def table(n, p, start=0):
    """Irregular numbers that depend on no random generator."""
    counts = np.arange(start, start + n * p, dtype=float)
    # Every processor rounds a root alike. A power's last bit varies, and the sine would magnify it.
    return np.sin(counts * np.sqrt(counts)).reshape(n, p)


def rows(n, p, start=0):
    X = table(n, p, start) + np.arange(p)
    return X, X @ np.cos(np.arange(p)) + 0.5 * table(n, 1, start + 999)[:, 0]


def frame(X):
    return pd.DataFrame(X, columns=["área", "rooms", "age", "floor"])


def mixed(X):
    town = pd.Categorical(np.resize(["Ur", "Kiş", "007"], len(X)))
    floor = pd.Categorical(np.resize([2, 1], len(X)))
    return pd.DataFrame({"area": X[:, 0], "town": town, "look": list(X[:, 1:]), "floor": floor})


def with_hamlet(rows):
    """With a level that has one row."""
    return rows.assign(town=pd.Categorical(["Eridu", *rows["town"][1:]]))


def towns(X, count=3):
    return frame(X).assign(town=[f"town {i % count}" for i in range(len(X))])


INTERACTIONS = "poly(a, 2) + log(abs(b) + 1) * town + town * C(side)"
MIXED = "y ~ s(a, k=5) + re(town) + re(town, b) + offset(b / 2)"


def with_terms(X, y=0.0):
    """The columns that the formulas name."""
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "side": np.arange(len(X)) % 2})
    return rows.assign(town=np.resize(["Bern", "Chur", "Sion"], len(X)))


def field(X):
    coords = {"site": ["north", "south"], "day": np.array(["2020-01", "2020-02"], "M8[s]")}
    return xr.DataArray(X.reshape(-1, 2, 2), dims=("row", "site", "day"), coords=coords)


def by_row(cube):
    return dridge.select(cube, sample_dim="row")


def blocks(X):
    gaps = np.where(np.arange(len(X))[:, None] % 4 == [0, 3], np.nan, X[:, 2:])
    return {"first": X[:, :2], "gaps": gaps}


def pickled_without_room(model):
    with dridge.set_options(memory_limit=1000):
        return pickle.loads(pickle.dumps(model))


def as_if_large(model, X, y):
    """By the routes that only large data takes."""
    with pytest.MonkeyPatch.context() as patch:
        internals.set_thresholds(
            patch,
            least_order_without_vectors=1,
            least_operations_to_iterate=0,
            cost_of_an_entry=0.01,
            least_columns_to_refine=1,
            least_height_to_refine=0,
            large_factor=3,
            listed_levels=2,
            cost_of_eliminating=0,
        )
        return model.fit(X, y)


class OwnSplitter:
    def split(self, X, y):
        return KFold(3).split(X)


X, y = rows(30, 4)
Y = np.c_[y, X[:, 0] - y]
GAPS = np.where(np.eye(*Y.shape, dtype=bool), np.nan, Y)
WIDE = rows(8, 12)
TALL = rows(400, 4)
LABELS = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
GRID = [1e-6, 1e-2, 1.0, 1e2, 1e6]

SAMPLES = {
    "summary-gram": lambda: dridge.summarize(frame(X), y),
    "summary-tsqr": lambda: dridge.summarize(X, Y, 1 + X[:, 0] ** 2, solver="tsqr"),
    "ridge": lambda: dridge.Ridge([0.5, 2], penalty_factor=np.array([0, 1, 2, 1.0])).fit(X, Y),
    "ridge-labelled": lambda: dridge.Ridge(standardize=True).fit(by_row(field(X)), y),
    "ridge-dual": lambda: dridge.Ridge().fit(*WIDE),
    "ridge-dual-basis": lambda: dridge.Ridge(store_basis=True).fit(*WIDE),
    "ridge-undecomposed": lambda: pickled_without_room(dridge.Ridge().fit(*WIDE)),
    "ridge-table": lambda: dridge.Ridge().fit(mixed(X), y),
    "ridge-effects": lambda: dridge.Ridge(penalty_factor={"town": 0}).fit(mixed(X), y),
    "eliminated": lambda: as_if_large(dridge.Ridge(0), mixed(X), y),
    "eliminated-bands": lambda: as_if_large(dridge.BandedRidgeCV(), mixed(X), Y),
    "eliminated-withheld": lambda: as_if_large(dridge.RidgeCV(GRID[1:4]), with_hamlet(mixed(X)), y),
    "ridge-blocks": lambda: dridge.Ridge(missing="mean", penalty_factor={"first": 0}).fit(
        blocks(X), y
    ),
    "ridge-sparse-rows": lambda: as_if_large(
        dridge.Ridge(), csr_array(WIDE[0]), WIDE[1]
    ).set_params(store_basis=True),
    "ridgecv-tridiagonal": lambda: as_if_large(dridge.RidgeCV(), X, y),
    "ridge-refined": lambda: as_if_large(dridge.Ridge(), TALL[0].astype("f4"), TALL[1]),
    "ridge-cg": lambda: dridge.Ridge(solver="cg").fit(X, y),
    "ridgecv-gaps": lambda: dridge.RidgeCV(GRID, cv=3, missing="per_target").fit(X, GAPS),
    "ridgecv": lambda: dridge.RidgeCV().fit(frame(X), y),
    "ridgecv-matrix": lambda: dridge.RidgeCV(
        GRID, penalty_matrix=dridge.difference_penalty(X.shape[1], order=1)
    ).fit(X, y),
    "banded": lambda: dridge.BandedRidgeCV(np.arange(X.shape[1]) % 2).fit(X, Y),
    "banded-gaps": lambda: dridge.BandedRidgeCV(
        np.arange(X.shape[1]) % 2, candidates=3, cv=3, scoring="r2", missing="per_target"
    ).fit(X, GAPS),
    "kernel-gaps": lambda: dridge.KernelRidge(kernel="rbf", missing="per_target").fit(X, GAPS),
    "banded-wide": lambda: dridge.BandedRidgeCV(
        np.arange(12) % 2, alphas=GRID[1:], candidates=[[1, 1], [1, 9]], cv=2
    ).fit(*WIDE),
    "banded-wide-basis": lambda: dridge.BandedRidgeCV(np.arange(12) % 2, store_basis=True).fit(
        *WIDE
    ),
    "ridgecv-slabs": lambda: dridge.RidgeCV(GRID[1:4], cv=3, alpha_per_target=True).fit(
        X, table(30, 150)
    ),
    "ridgecv-factored": lambda: dridge.RidgeCV(GRID[1:4]).fit(WIDE[0], table(8, 150)),
    "ridgecv-cg": lambda: dridge.RidgeCV(GRID, solver="cg").fit(X, Y),
    "ridgecv-pending": lambda: dridge.RidgeCV(cv="reml").partial_fit(X, y),
    "ridgecv-dual": lambda: dridge.RidgeCV(GRID, store_basis=False).fit(*WIDE),
    "ridgecv-centred": lambda: dridge.RidgeCV(fit_intercept=False).fit(
        *(each - each.mean(axis=0) for each in WIDE)
    ),
    "ridgecv-folds": lambda: dridge.RidgeCV(
        cv=KFold(3, shuffle=True, random_state=np.random.RandomState(0)), alpha_per_target=True
    ).fit(X, Y),
    "ridgecv-scored": lambda: dridge.RidgeCV(GRID, scoring="r2", store_cv_results=True).fit(X, Y),
    "ridge-positive": lambda: dridge.Ridge(positive=True).fit(X, y),
    "ridgecv-own-splitter": lambda: dridge.RidgeCV(cv=OwnSplitter()).fit(X, y),
    "classifier": lambda: dridge.RidgeClassifierCV(class_weight={"low": 2.0}).fit(X, LABELS),
    "classifier-given": lambda: dridge.RidgeClassifier(2.0).partial_fit(X, LABELS),
    "classifier-calibrated": lambda: dridge.RidgeClassifierCV(calibrate=True).fit(X, LABELS),
    "glm": lambda: dridge.GLMRidge(family="gamma", standardize=True).fit(X, np.exp(Y / 4)),
    "glmcv-bands": lambda: dridge.GLMRidgeCV(bands=list("aabb")).fit(X, 9 * np.exp(y / 2)),
    "logistic": lambda: dridge.LogisticRidge(class_weight="balanced").fit(X, LABELS == "low"),
    "logisticcv-folds": lambda: dridge.LogisticRidgeCV(GRID[1:4], cv=3).fit(X, LABELS == "low"),
    "grouped": lambda: dridge.Grouped(dridge.RidgeCV(cv=3), "town").fit(towns(TALL[0]), TALL[1]),
    "grouped-own": lambda: dridge.Grouped(dridge.RidgeCV(cv="loo"), "town").fit(
        towns(TALL[0], 20), TALL[1]
    ),
    "grouped-cells": lambda: dridge.Grouped(dridge.Ridge(), "site").fit(
        field(X), field(X).sum("day") ** 2
    ),
    "formula": lambda: dridge.Ridge(0, formula=INTERACTIONS).fit(with_terms(TALL[0]), TALL[1]),
    "formula-mixed": lambda: as_if_large(
        dridge.BandedRidgeCV(formula=MIXED, store_basis=True), with_terms(TALL[0], TALL[1]), None
    ),
    "pcr": lambda: dridge.PCR(2).fit(X, y),
    "kernel-exact": lambda: dridge.KernelRidge(0.1, kernel="rbf", fit_intercept=True).fit(X, y),
    "kernel-cg": lambda: dridge.KernelRidge(kernel="rbf", solver="cg", random_state=0).fit(X, y),
    "kernel-nystrom": lambda: dridge.KernelRidge(
        kernel="matern32", solver="nystrom", n_components=8, random_state=0
    ).fit(X, Y),
    "kernelcv": lambda: dridge.KernelRidgeCV(gammas=[0.1, 1], kernel="rbf").fit(X, y),
    "kernelcv-nystrom": lambda: dridge.KernelRidgeCV(
        kernel="rbf", solver="nystrom", n_components=8, random_state=0
    ).fit(X, y),
}


def save(value, path):
    # Those with many targets are then cut into slabs, as large models are.
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        internals.set_thresholds(patch, slab_bytes=2**13)
        warnings.filterwarnings("ignore", "cv holds a OwnSplitter")
        dridge.save(value, path)


def results(name, value):
    """What a model or a summary gives, as lists by name. It changes a model, by `partial_fit`."""
    model = dridge.Ridge().fit_summary(value + value) if name.startswith("summary") else value
    if name.startswith("grouped"):
        return results_of_groups(name, model)
    new, target = rows(5, model.n_features_in_, start=5000)
    if name.startswith("formula"):
        new = with_terms(new)
    elif name == "ridge-labelled":
        new = field(new)
    elif name == "ridge-blocks":
        new = blocks(new)
    elif name in ("ridge-table", "ridge-effects") or name.startswith("eliminated"):
        new = mixed(new)
    elif hasattr(model, "feature_names_in_"):
        new = frame(new)
    found = {"predict": model.predict(new)}
    if np.ndim(found["predict"]) == 2:
        target = np.c_[target, -target]
    found.update({key: each for key, each in vars(model).items() if key.endswith("_")})
    questions = {
        "df_": lambda: model.df_,
        "noise_variance_": lambda: model.noise_variance_,
        "return_std": lambda: model.predict(new, return_std=True)[1],
        "decision_function": lambda: model.decision_function(new),
        "predict_proba": lambda: model.predict_proba(new),
        "coef_covariance": lambda: model.coef_covariance(),
        "log_marginal_likelihood_": lambda: model.log_marginal_likelihood_,
        "coef_table": lambda: model.coef_table()[["std", "low"]],
        "leverage": lambda: model.leverage(new),
        "path_.coef": lambda: model.path_.coef(),
        "path_.gcv": lambda: model.path_.gcv,
        "partial_fit": lambda: model.partial_fit(new, target).coef_,
    }
    for question, ask in questions.items():
        try:
            found[question] = ask()
        except (AttributeError, TypeError, ValueError):  # not every model can answer
            continue
    arrays = {key: np.asarray(each) for key, each in found.items()}
    return {key: a.tolist() for key, a in arrays.items() if a.dtype != object or a.ndim}


def results_of_groups(name, model):
    new, _ = rows(5, 4, start=5000)
    first = model[model.groups_[0]]
    found = {
        "predict": model.predict(field(new) if name == "grouped-cells" else towns(new)),
        **{key: getattr(model, key) for key in ("groups_", "coef_", "alpha_", "n_samples_")},
        "coef_std": first.coef_std(),
        "cv_errors_": getattr(first, "cv_errors_", 0),
    }
    return {key: np.asarray(each).tolist() for key, each in found.items()}


def unpack(version, directory, names=None):
    """Extract the frozen files of a format's version, or only the samples that are named."""
    with tarfile.open(HERE / f"version-{version}.tar.xz") as packed:
        members = packed.getmembers()
        if names is not None:
            starts = tuple(f"./{name}.zarr" for name in names)
            members = [member for member in members if member.name.startswith(starts)]
        # The archives are the project's own, and checking their paths takes seconds.
        packed.extractall(directory, members, filter="fully_trusted")


def freeze(archive):
    with tempfile.TemporaryDirectory() as directory:
        root, expected = Path(directory), {}
        for name, make in SAMPLES.items():
            save(make(), root / f"{name}.zarr")
            expected[name] = results(name, dridge.load(root / f"{name}.zarr"))
        (root / "expected.json").write_text(json.dumps(expected, indent=1))
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(
                root, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False)
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", action="store_true", help="replace this version's archive")
    target = HERE / f"version-{FORMAT_VERSION}.tar.xz"
    if not parser.parse_args().unreleased and target.exists():
        parser.error(f"{target.name} exists. Raise FORMAT_VERSION, unless it was never released.")
    freeze(target)
