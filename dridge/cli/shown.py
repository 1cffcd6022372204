"""The files that `dridge show` writes: a picture, and the table of coefficients."""

from typing import TYPE_CHECKING

from dridge.core.errors import printable
from dridge.storage.places import OccupiedError, is_remote, local_path, refuse_existing
from dridge.storage.staging import move_into_place, scratch_beside

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator


def check_destination(output: str, flag: str, suffixes: tuple[str, ...], overwrite: bool) -> None:
    path = local_path(output)
    if is_remote(output) or path.suffix.lower() not in suffixes:
        raise ValueError(
            f"{flag} takes a local file that ends in {', '.join(suffixes)}; got "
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


def write_table(model: "Estimator", output: str, levels: bool) -> None:
    # Imported here because Arrow is optional.
    from dridge.cli.prediction_files import write_frame

    if not hasattr(model, "coef_table"):
        raise ValueError(
            f"A {type(model).__name__} has no table of coefficients. Leave out --table."
        )
    frame = model.coef_table(levels=levels).reset_index()
    path = local_path(output)
    with scratch_beside(path) as scratch:
        write_frame(frame, scratch / path.name)
        move_into_place(scratch / path.name, path)
