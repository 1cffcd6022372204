"""Draws the guides' pictures from their own samples. Run it as `python -m ci.guide_pictures`."""

import contextlib
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import dridge

DOCS = Path(__file__).resolve().parents[1] / "docs"
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def big_table(guide: SimpleNamespace) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    dridge.plots.terms(guide.model, ax=figure.subplots(1, 2))
    return figure


def climate(guide: SimpleNamespace) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    guide.pattern.plot(ax=left)
    left.set_title("The coefficients")
    months = guide.estimate["time"]
    right.plot(months, guide.index[48:], color="0.35", label="observed")
    right.plot(months, guide.estimate, label="estimate")
    right.set_xticks(months[::6], months[::6].dt.strftime("%b %Y").values)
    right.set(title="The index in the test years", ylabel="Dobson units")
    right.legend(frameon=False)
    return figure


def encoding(guide: SimpleNamespace) -> Figure:
    figure = Figure((7, 2.6), layout="constrained")
    ax, bins = figure.subplots(), np.linspace(-1, 0.5, 61)
    for name, model in [("folds by run", guide.by_run), ("GCV", guide.by_gcv)]:
        ax.hist(model.score_targets(guide.X_test, guide.Y_test), bins, alpha=0.6, label=name)
    ax.axvline(0, color="0.35", linewidth=1)
    ax.set(xlabel="test R²", ylabel="voxels")
    ax.legend(frameon=False)
    return figure


def main() -> None:
    matplotlib.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    for draw in (big_table, climate, encoding):
        name, variables = draw.__name__.replace("_", "-"), {}
        samples = SAMPLE.findall((DOCS / "guides" / f"{name}.md").read_text())
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            exec("\n".join(samples), variables)
            figure = draw(SimpleNamespace(**variables))
        figure.savefig(DOCS / "images" / f"{name}.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
