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
    "memory",
    "solvers",
    "accuracy",
    "criteria",
    "classes",
    "targets",
    "cluster",
    "scaling",
    "sparse",
    "tables",
    "arrays",
    "bands",
    "kernel",
    "iterative",
    "any_size",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m ci.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join([*NAMES, "gpu"]))
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the data by this factor")
    arguments = parser.parse_args()
    for name in arguments.names:
        importlib.import_module(f"ci.benchmarks.{name}").run(arguments.scale)
