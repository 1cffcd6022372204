"""Timing, tables and test data for the benchmarks."""

import math
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

#: A miniature only shows that the benchmarks still run, and sets this to 1.
most_repeats = math.inf


def best_times(contenders, repeats=3):
    """The least time of each named function. They take turns, so that drift hits all alike."""
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(min(repeats, most_repeats)):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def table(title, header, rows):
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


@contextmanager
def scratch():
    """A directory for stores, removed afterwards. Set TMPDIR to choose its disk."""
    with tempfile.TemporaryDirectory(prefix="dridge-bench-") as directory:
        yield Path(directory)


def regression(n, p, t=None, dtype="float64", seed=0):
    """Gaussian X, and a noisy linear y."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p), dtype=dtype)
    y = X @ rng.standard_normal((p, t or 1), dtype=dtype) + rng.standard_normal((n, t or 1))
    return X, y if t else y[:, 0]


def write_store(path, X, y, chunks, **options):
    """Store X and y, by default with zarr's zstd, and return their paths."""
    import zarr  # the GPU benchmark shares this module, and can do without zarr

    zarr.create_array(path / "X", data=X, chunks=chunks, overwrite=True, **options)
    zarr.create_array(path / "y", data=y, chunks=(2**18, *y.shape[1:]), overwrite=True)
    os.sync()  # or the kernel would write the files out while the contenders are timed
    return str(path / "X"), str(path / "y")
