"""Draws docs/images/path.png. Run it as `python ci/path_picture.py`."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import dridge

OUTPUT = Path(__file__).parents[1] / "docs" / "images" / "path.png"


def main() -> None:
    # Few rows of correlated columns, so that least squares is visibly unstable.
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 24)) + 0.6 * rng.normal(size=(40, 24))
    y = X @ rng.normal(size=24) + 5 * rng.normal(size=40)
    model = dridge.RidgeCV(np.geomspace(1e-2, 1e4, 121), standardize=True).fit(X, y)

    with matplotlib.rc_context({"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((9, 3.2), layout="constrained")
        left, right = figure.subplots(1, 2)
        dridge.plots.trace(model, ax=left).set_title("Every coefficient at every alpha")
        dridge.plots.cv_curve(model, ax=right).set_title("The criterion that chooses among them")
        figure.savefig(OUTPUT, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
