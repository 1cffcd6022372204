"""A fresh process: the imports and a first small fit, and the command's help."""

import os
import subprocess
import sys
from functools import partial

from ci.benchmarks.harness import best_times, table

DATA = "import numpy; X = numpy.random.default_rng(0).normal(size=(500, 20)); y = X.sum(axis=1)"
THEIRS = "scikit-learn's `Ridge`"
FITS = {
    THEIRS: f"{DATA}; from sklearn.linear_model import Ridge; Ridge().fit(X, y)",
    "`Ridge`": f"{DATA}; import dridge; dridge.Ridge().fit(X, y)",
    "`RidgeCV`": f"{DATA}; import dridge; dridge.RidgeCV().fit(X, y)",
}
HELPS = {
    "`dridge --help`": "from dridge.cli import main; main(['--help'])",
    "`dridge fit --help`": "from dridge.cli import main; main(['fit', '--help'])",
}


def in_fresh_process(script):
    """The first run caches the bytecode, as an installation does."""
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", script]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def times_of(scripts):
    contenders = {name: partial(in_fresh_process, script) for name, script in scripts.items()}
    return best_times(contenders, repeats=5)


def run(scale):
    fits = times_of(FITS)
    rows = [(name, seconds, seconds / fits[THEIRS]) for name, seconds in fits.items()]
    table("A first fit of 500 × 20", ["", "seconds", "ratio (target: 1.1)"], rows)
    table("Help", ["", "seconds (target: 0.5)"], times_of(HELPS).items())
