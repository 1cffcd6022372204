"""Fits on a GPU, beside what the hardware can do: a bare syrk, and a copy from pinned memory."""

import numpy as np
import scipy.linalg

import dridge
from ci.benchmarks import harness
from ci.benchmarks.harness import best_times, table
from dridge.backends import cuda

WIDTHS = (16, 64, 256, 1024, 4096)
#: The size of X, if the GPU has room for it.
RESIDENT_BYTES, HOST_BYTES = 16e9, 4e9


def run(scale):
    cupy = cuda.require_gpu()
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"\n## {name}, CuPy {cupy.__version__}")
    room = cupy.cuda.runtime.memGetInfo()[0] // 3
    shrink = min(scale, 1) ** 0.5
    widths = [max(int(p * shrink), 4) for p in WIDTHS]

    def shapes(n_bytes):
        return [(max(int(min(n_bytes, room) * scale**2) // (8 * p), 2 * p), p) for p in widths]

    table(
        "Data on the GPU, in ms. The floor is the larger of a crossing and the faster product. "
        "Target: summarize within 1.5× the floor from 1,024 columns, else within CuPy's products",
        [
            *("X", "dtype", "crossing", "syrk", "gemm", "X.T @ X, X.T @ y", "summarize"),
            *("RidgeCV.fit", "summarize / floor", "met"),
        ],
        (
            resident(cupy, *shape, dtype, is_wide=width >= 1024)
            for dtype in "df"
            for shape, width in zip(shapes(RESIDENT_BYTES), WIDTHS, strict=True)
        ),
    )
    p = int(min(8192 * shrink, (room / 80) ** 0.5))  # a smaller GPU gets fewer columns
    table(
        "A whole RidgeCV, in ms. Target: within 1.5× of syrk and eigh",
        ["X", "syrk, eigh", "RidgeCV.fit", "ratio", "met"],
        [whole_fit(cupy, max(min(int(100_000 * scale), room // (8 * p)), 4 * p), p)],
    )
    table(
        "5 folds, 20 alphas and an alpha for each target, in ms",
        ["X", "targets", "bare CuPy loop", "RidgeCV.fit", "ratio", "errors differ by"],
        [folds(cupy, max(int(3_000 * scale), 200), int(500 * shrink), int(20_000 * scale))],
    )
    table(
        "Data on the host, in ms. Target: 70% of the speed of the slower of pinned copy and syrk",
        ["X", "pinned copy", "syrk", "asarray, X.T @ X", "summarize", "share of speed", "met"],
        (streamed(cupy, *shape) for shape in shapes(HOST_BYTES)),
    )
    table(
        "Decompositions, transfers included, in ms",
        ["order", "eigh, GPU", "eigh, CPU", "svd, GPU", "svd, CPU"],
        (decompositions(cupy, max(p // 2, cuda.SMALLEST_ORDER)) for p in widths[2:]),
    )


def milliseconds(cupy, contenders):
    """The best time of each, to the end of its work on the GPU. First runs compile kernels."""

    def awaited(function):
        return lambda: (function(), cupy.cuda.get_current_stream().synchronize())

    cupy.cuda.get_current_stream().synchronize()
    times = best_times({name: awaited(function) for name, function in contenders.items()})
    return {name: 1000 * seconds for name, seconds in times.items()}


def regression(cupy, n, p, dtype):
    """X and y on the GPU. X repeats a block of random rows, which is as much work as any."""
    rng = np.random.default_rng(0)
    block = cupy.asarray(rng.standard_normal((min(n, max(2 * p, 1024)), p), dtype))
    X = cupy.tile(block, (n // len(block), 1))
    noise = cupy.asarray(rng.standard_normal(len(X), dtype)) * p**0.5
    return X, X @ cupy.asarray(rng.standard_normal(p, dtype)) + noise


def bare_syrk(cupy, X):
    out = cupy.zeros((X.shape[1],) * 2, X.dtype)
    return lambda: cupy.cublas.syrk("T", X, out=out, lower=True)


def resident(cupy, n, p, dtype, *, is_wide):
    X, y = regression(cupy, n, p, dtype)
    contenders = {
        "crossing": X.sum,
        "syrk": bare_syrk(cupy, X),
        "gemm": lambda: cupy.cublas.gemm("T", "N", X, X),
        "products": lambda: (X.T @ X, X.T @ y),
        "summarize": lambda: dridge.summarize(X, y),
        "fit": lambda: dridge.RidgeCV().fit(X, y),
    }
    with dridge.set_options(precision=X.dtype.name, progress=False):
        times = milliseconds(cupy, contenders)
    ratio = times["summarize"] / max(times["crossing"], min(times["syrk"], times["gemm"]))
    is_met = ratio <= 1.5 if is_wide else times["summarize"] <= times["products"]
    return f"{len(X):,} × {p:,}", X.dtype, *times.values(), ratio, "yes" if is_met else "no"


def whole_fit(cupy, n, p):
    X, y = regression(cupy, n, p, "d")
    product = bare_syrk(cupy, X)
    contenders = {
        "bare": lambda: cupy.linalg.eigh(product(), UPLO="L"),
        "fit": lambda: dridge.RidgeCV().fit(X, y),
    }
    with dridge.set_options(progress=False):
        bare, fit = milliseconds(cupy, contenders).values()
    return f"{len(X):,} × {p:,}", bare, fit, fit / bare, "yes" if fit <= 1.5 * bare else "no"


def bare_folds(cupy, X, Y, alphas, k=5):
    """Each alpha's mean squared error, and the coefficients at each target's best alpha."""

    def factor(X, Y):
        x_mean, y_mean = X.mean(axis=0), Y.mean(axis=0)
        centred = X - x_mean
        values, V = cupy.linalg.eigh(centred.T @ centred)
        return x_mean, y_mean, values[:, None], V, V.T @ (centred.T @ Y)

    errors = cupy.zeros((len(alphas), Y.shape[1]))
    for start in range(0, len(X), step := len(X) // k):
        rest = (cupy.concatenate([each[:start], each[start + step :]]) for each in (X, Y))
        x_mean, y_mean, values, V, z = factor(*rest)
        along, y = (X[start : start + step] - x_mean) @ V, Y[start : start + step] - y_mean
        for i, alpha in enumerate(alphas):
            errors[i] += ((along @ (z / (values + alpha)) - y) ** 2).sum(axis=0)
    _, _, values, V, z = factor(X, Y)
    best = cupy.asarray(alphas)[errors.argmin(axis=0)]
    return errors.get() / len(X), (V @ (z / (values + best))).get()


def folds(cupy, n, p, t):
    X, Y = map(cupy.asarray, harness.regression(n - n % 5, p, t))
    alphas = np.logspace(-2, 5, 20)
    model = dridge.RidgeCV(alphas, cv=5, alpha_per_target=True)
    contenders = {"bare": lambda: bare_folds(cupy, X, Y, alphas), "fit": lambda: model.fit(X, Y)}
    with dridge.set_options(progress=False):
        bare, fit = milliseconds(cupy, contenders).values()
    difference = abs(model.cv_errors_ / bare_folds(cupy, X, Y, alphas)[0] - 1).max()
    return f"{len(X):,} × {p:,}", f"{t:,}", bare, fit, fit / bare, f"{difference:.0e}"


def streamed(cupy, n, p):
    import cupyx

    on_gpu, y = regression(cupy, n, p, "d")
    X, y = on_gpu.get(), y.get()
    step = min(max(2**28 // (8 * p), 1), len(X))
    pinned, target = cupyx.empty_pinned((step, p)), cupy.empty((step, p))
    pinned[...] = X[:step]

    def copy():
        for start in range(0, len(X), step):
            target[: len(X) - start].set(pinned[: len(X) - start])

    def plain():
        whole = cupy.asarray(X)
        return whole.T @ whole

    contenders = {
        "copy": copy,
        "syrk": bare_syrk(cupy, on_gpu),
        "plain": plain,
        "summarize": lambda: dridge.summarize(X, y),
    }
    with dridge.set_options(device="cuda", progress=False):
        times = milliseconds(cupy, contenders)
    share = max(times["copy"], times["syrk"]) / times["summarize"]
    return f"{len(X):,} × {p:,}", *times.values(), f"{share:.0%}", "yes" if share >= 0.7 else "no"


def decompositions(cupy, order):
    matrix = np.random.default_rng(0).standard_normal((order, order))
    gram, backend = matrix.T @ matrix, cuda.CudaBackend.here()
    contenders = {
        "eigh": lambda: backend.eigh(gram),
        "host eigh": lambda: scipy.linalg.eigh(gram, driver="evd"),
        "svd": lambda: backend.svd(matrix),
        "host svd": lambda: scipy.linalg.svd(matrix),
    }
    return order, *milliseconds(cupy, contenders).values()
