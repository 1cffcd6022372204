"""The picture of `dridge show --plot`."""

from typing import TYPE_CHECKING

from dridge.core.errors import printable
from dridge.storage.places import OccupiedError, is_remote, local_path, refuse_existing
from dridge.storage.staging import move_into_place, scratch_beside

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator

_SUFFIXES = (".png", ".svg", ".pdf")


def check_destination(output: str, overwrite: bool) -> None:
    path = local_path(output)
    if is_remote(output) or path.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--plot takes a local file that ends in {', '.join(_SUFFIXES)}; got "
            f'"{printable(output)}".'
        )
    if path.is_dir():
        raise OccupiedError(f'"{printable(output)}" is a directory. Name a file.')
    if path.exists():
        refuse_existing(output, overwrite)


def draw(model: "Estimator", output: str) -> None:
    # Imported here because Matplotlib is optional.
    from dridge.plots._overview import overview

    figure = overview(model)
    path = local_path(output)
    with scratch_beside(path) as scratch:
        figure.savefig(scratch / path.name, dpi=150)
        move_into_place(scratch / path.name, path)
