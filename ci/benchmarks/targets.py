"""Encoding models with many targets, beside himalaya."""

import numpy as np
import zarr
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from sklearn.model_selection import KFold

import dridge
from ci.benchmarks import peak
from ci.benchmarks.harness import best_times, scratch, table


def voxels(n, p, t, seed=0):
    """float32 features, and targets that they explain from hardly at all to half."""
    rng = np.random.default_rng(seed)
    X = np.random.default_rng(0).standard_normal((n, p), np.float32)
    signal = rng.uniform(0.1, 1, t).astype(np.float32) / np.float32(p**0.5)
    Y = X @ (rng.standard_normal((p, t), np.float32) * signal)
    Y += rng.standard_normal((n, t), np.float32)
    return X, Y


def settings(count=20):
    alphas = np.logspace(1, 6, count)
    return {"alphas": alphas, "cv": 5, "alpha_per_target": True, "fit_intercept": False}


def compare(title, X, Y, peer, others):
    """Answers are compared in the choice of alpha, and in predictions where that is the same."""
    found = {}
    fits = {
        name: lambda fit=fit, name=name: found.update({name: fit()}) for name, fit in others.items()
    }
    (slow,) = best_times({"peer": lambda: peer.fit(X, Y)}, repeats=1).values()
    times, first = best_times(fits, repeats=2), found[next(iter(others))]
    same = np.isclose(first.alpha_, peer.best_alphas_, rtol=1e-4)
    ours, theirs = (each.predict(X[:100])[:, same] for each in (first, peer))
    rows = [(f"himalaya's {type(peer).__name__}", slow, 1.0)]
    table(
        title, ["", "seconds", "times as fast"], rows + [(k, v, slow / v) for k, v in times.items()]
    )
    gap = abs(ours - theirs).max() / abs(ours).max()
    print(
        f"\nThe same alpha for {same.mean():.2%} of the targets, and predictions within {gap:.0e}."
    )


def within(limit, X, Y):
    with dridge.set_options(memory_limit=limit):
        return dridge.RidgeCV(**settings()).fit(X, Y)


def to_file(X, Y, out):
    model = dridge.RidgeCV(**settings()).fit(X, Y, out=out)
    return model.plan_.memory


def tall(scale, shape):
    n, p, t = (int(size * scale ** (1 / 3)) for size in shape)
    X, Y = voxels(n - n % 5, p, t)
    fits = {
        f"RidgeCV, {count} alphas": lambda count=count: dridge.RidgeCV(**settings(count)).fit(X, Y)
        for count in (20, 100)
    }
    peer = RidgeCV(settings()["alphas"], cv=KFold(5), solver_params={"n_targets_batch": 2000})
    compare(f"{len(X):,} × {p:,}, {t:,} targets, 5 folds", X, Y, peer, fits)


def wide(scale):
    n, p, t = (int(size * scale ** (1 / 3)) for size in (1_200, 4_800, 6_000))
    X, Y = voxels(n - n % 5, p, t)
    peer = KernelRidgeCV(settings()["alphas"], cv=KFold(5), solver_params={"n_targets_batch": 1000})
    fits = {"RidgeCV under 300 MB": lambda: within("300MB", X, Y)}
    compare(f"{len(X):,} × {p:,}, {t:,} targets, 5 folds", X, Y, peer, fits)
    with scratch() as path:
        np.save(path / "X.npy", X)
        zarr.create_array(path / "Y", data=Y, chunks=(len(X), 500))
        _, used, _ = peak.measured(
            peak.plan, settings(), path / "X.npy", path / "Y", memory_limit="300MB"
        )
    print(f"From files, its peak is {used // 10**6} MB.")


def whole_brain(scale):
    """Too long for every run: `python -m ci.benchmarks.targets` makes it."""
    n, p, t = (int(size * scale ** (1 / 3)) for size in (3_600, 4_800, 80_000))
    with scratch() as path:
        stored = zarr.create_array(
            path / "Y", shape=(n, t), dtype="f4", chunks=(n, 1000), compressors=None
        )
        for first in range(0, t, 4000):
            X, stored[:, first : first + 4000] = voxels(n, p, min(4000, t - first), first + 1)
        zarr.create_array(path / "X", data=X, chunks=(n, 400), compressors=None)
        paths = (path / name for name in ("X", "Y", "model"))
        planned, used, seconds = peak.measured(to_file, *paths, memory_limit="2GB")
    row = (planned // 10**6, used // 10**6, seconds)
    table(f"{n:,} × {p:,}, {t:,} targets, to a file", ["planned, MB", "peak, MB", "seconds"], [row])


def run(scale):
    tall(scale, (2_500, 400, 6_000))
    tall(scale, (3_000, 500, 20_000))
    wide(scale)


if __name__ == "__main__":
    whole_brain(1.0)
