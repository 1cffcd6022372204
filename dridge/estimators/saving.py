"""`save` and `load`."""

import importlib
from typing import TYPE_CHECKING, Any

from dridge.core.arrays import Location
from dridge.core.errors import printable
from dridge.core.redaction import redacting_errors
from dridge.results.summary import Summary, statistics_of
from dridge.storage import files
from dridge.storage.files import CLASSES
from dridge.storage.places import place_of

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator


@redacting_errors
def save(
    model_or_summary: "Estimator | Summary", path: Location, *, overwrite: bool = False
) -> None:
    """Write a fitted model or a summary to a file that every later version of dridge can load.

    A save that is killed, or runs out of disk, leaves an earlier file at `path` whole.

    A linear model is written without what would give away its training rows, unless it has
    `store_basis=True`. A kernel model needs its rows, and its file holds them.

    Parameters
    ----------
    model_or_summary : fitted estimator or Summary
    path : path or URL
        It becomes a zarr directory, or one file if it ends in ".zip".
    overwrite : bool
        Whether to replace a dridge file that is already there. Nothing else is ever replaced.
    """
    place = place_of(path)
    kind = kind_of(model_or_summary, "save")
    place.check_writable(overwrite)
    if isinstance(model_or_summary, Summary):
        files.write(place, kind, "summary", statistics_of(model_or_summary))
        return
    # Imported late: summaries are saved, loaded and merged without loading scikit-learn.
    from dridge.estimators.portable import as_saved

    files.write(place, kind, "model", as_saved(model_or_summary))


@redacting_errors
def load(path: Location, *, lazy: bool = False) -> Any:
    """Read a model or a summary that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : path or URL
    lazy : bool
        Whether a linear model's arrays with a target axis stay in the file, to be read a tile of
        targets at a time. `coef_`, `cv_errors_` and `fold_errors_` are then Dask arrays.

    Raises
    ------
    FileNotFoundError
        If there is nothing at `path`.
    ValueError
        If it is not a dridge file, is damaged, or has a format newer than this dridge knows.
    """

    def build(kind: str, value: Any) -> "Estimator | Summary":
        if kind == "Summary":
            return Summary(value)
        from dridge.estimators.portable import from_saved  # late, as in `save`

        return from_saved(_class_named(kind), value, lazy=lazy)

    return files.read(place_of(path), build, lazy=lazy)


def kind_of(saved: object, taker: str) -> str:
    """The name of its class, by which a file is loaded again."""
    kind = type(saved).__name__
    if kind not in CLASSES or type(saved) is not _class_named(kind):
        raise ValueError(
            f"{taker} takes a dridge {', '.join(CLASSES[:-1])} or {CLASSES[-1]}, and no subclass; "
            f"got {printable(kind)}."
        )
    return kind


def _class_named(name: str) -> type:
    return getattr(importlib.import_module("dridge"), name)
