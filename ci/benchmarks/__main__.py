"""Runs the benchmarks that are named, or all of those for the CPU."""

import argparse
import importlib
import os

# These hold OpenBLAS to slower, more portable code, and are read when it is loaded.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

NAMES = [
    "tall",
    "shapes",
    "products",
    "start",
    "memory",
    "solvers",
    "accuracy",
    "criteria",
    "classes",
    "glm",
    "targets",
    "cluster",
    "scaling",
    "sparse",
    "tables",
    "arrays",
    "groups",
    "bands",
    "factors",
    "formulas",
    "kernel",
    "iterative",
    "any_size",
]


def make_miniature():
    """Give up fair figures, to learn quickly whether the benchmarks still run."""
    import dask.config

    from ci.benchmarks import harness, peak
    from tests.processes import forking

    harness.most_repeats = 1
    peak.context = forking()
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m ci.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join([*NAMES, "gpu"]))
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the data by this factor")
    parser.add_argument(
        "--miniature", action="store_true", help="only check that they run, once each on tiny data"
    )
    arguments = parser.parse_args()
    if arguments.miniature:
        arguments.scale = 0.005
        make_miniature()
    for name in arguments.names:
        importlib.import_module(f"ci.benchmarks.{name}").run(arguments.scale)
