"""A directory of finished results, from which a killed call resumes.

`pass-N.A-B.MARKS.npz` holds the merged result of the tasks of pass N from A up to B, and replaces
the files of the spans within it. The marks are digests of what it was computed from. A file gets
its name only once it is whole, so there is no moment at which the directory can mislead.
"""

import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from dask.base import tokenize

from dridge.core.errors import naming_full_disk, printable
from dridge.core.options import Options
from dridge.core.records import flatten, unflatten
from dridge.core.version import VERSION
from dridge.engine.plan import PassPlan
from dridge.engine.task import Counted, Span
from dridge.sources import Source

_OURS = re.compile(r"pass-(\d+)\.(\d+)-(\d+)\.([0-9a-f-]+)\.(npz|partial)")

#: For each of the marks in turn, what a file is said to be made for if that mark differs.
_MADE_FOR = (
    "another version of dridge",
    "other inputs",
    "other settings",
    "other resources, which gave another plan",
    "other splits or random draws",
)

_to_remove: ContextVar[list["Checkpoint"] | None] = ContextVar("to remove", default=None)


@contextmanager
def keeping_checkpoints() -> Iterator[None]:
    """Calls that finish within it keep their checkpoints until it has ended without an error.

    It is for writing their results, which a kill or a full disk may yet prevent.
    """
    finished: list[Checkpoint] = []
    token = _to_remove.set(finished)
    try:
        yield
    finally:
        _to_remove.reset(token)
    for checkpoint in finished:
        checkpoint.remove()


class Checkpoint:
    """That of one call, whose result follows from its `sources`, `settings` and `options`."""

    is_lent = False  #: whether it is a worker's copy, which leaves the removal to the client

    def __init__(
        self, path: str, sources: list[Source], settings: object, options: Options
    ) -> None:
        self.path = Path(path)
        self._sources = sources
        self._settings = (settings, replace(options, progress=False, checkpoint=None))
        if self.path.exists() and not (
            self.path.is_dir() and all(map(_is_harmless, os.listdir(path)))
        ):
            raise ValueError(
                f'checkpoint="{printable(path)}" holds something other than a dridge checkpoint. '
                "Name a new or empty directory."
            )

    def __getstate__(self) -> dict[str, object]:
        # A worker that carries on needs no more of the inputs than their marks.
        return {"path": self.path, "marks": self.marks, "is_lent": True}

    @cached_property
    def marks(self) -> list[str]:
        """The first marks of each of the call's files. To find them reads some of the data."""
        return _marks(VERSION, [each.fingerprint() for each in self._sources], self._settings)

    def of_pass(
        self, number: int, plan: PassPlan, sources: Iterable[Source], detail: object
    ) -> "SavedPass":
        """The results of a pass. Refuses those of another call, or of another such pass."""
        self.path.mkdir(parents=True, exist_ok=True)
        # The budget decides how many targets a pass takes, and so the shapes that it sees.
        shapes = [source.shape for source in sources]
        layout = (plan.name, shapes, plan.edges, plan.blocks, plan.tile, plan.round_size)
        marks = self.marks + _marks(layout, detail)
        saved = SavedPass(self.path, number, "-".join(marks), set())
        for file in self._files("npz"):
            expected = self.marks
            if int(file[1]) == number:
                expected = marks
                saved.spans.add((int(file[2]), int(file[3])))
            for what, mark, found in zip(_MADE_FOR, expected, file[4].split("-"), strict=False):
                if mark != found:
                    raise ValueError(
                        f'The checkpoint at "{printable(self.path)}" was made for {what}. '
                        "Delete it to start again, or name another directory."
                    )
        return saved

    def remove(self) -> None:
        """Delete this call's results, and the directory if nothing else is in it."""
        later = _to_remove.get()
        if later is not None:
            later.append(self)
        elif self.path.exists():
            ours = [file for file in self._files("npz") if file[4].startswith("-".join(self.marks))]
            for file in self._files("partial") + ours:
                (self.path / file[0]).unlink(missing_ok=True)
            with suppress(OSError):  # it is not empty, or it is a link or a mount point
                self.path.rmdir()

    def _files(self, ending: str) -> list[re.Match[str]]:
        found = map(_OURS.fullmatch, os.listdir(self.path))
        return [file for file in found if file and file[5] == ending]


def _is_harmless(name: str) -> bool:
    # File managers and NFS leave hidden files of their own.
    return name.startswith(".") or _OURS.fullmatch(name) is not None


def _marks(*things: object) -> list[str]:
    return [tokenize(each)[:16] for each in things]


@dataclass
class SavedPass:
    """The results of one pass, by the span of tasks that each stands for."""

    path: Path
    number: int
    marks: str
    spans: set[Span]

    def covers(self, span: Span) -> bool:
        return any(_is_within(span, each) for each in self.spans)

    def load(self, span: Span) -> Counted:
        path = self._file(span)
        try:
            with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
                return unflatten(json.loads(str(arrays["tree"])), arrays)
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
            raise ValueError(
                f'The checkpoint file "{printable(path)}" is damaged. Delete it and run again.'
            ) from error

    def save(self, span: Span, result: Counted) -> None:
        """It takes the place of the results within its span, which must not be saved yet."""
        tree, arrays = flatten(result)
        named: dict[str, Any] = {"tree": json.dumps(tree), **arrays}
        unfinished = self._file(span).with_suffix(".partial")
        with naming_full_disk(unfinished), open(unfinished, "wb") as file:
            np.savez(file, **named)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self._file(span))
        for each in list(self.spans):
            if _is_within(each, span):
                self._file(each).unlink(missing_ok=True)  # an interrupted fit's worker may be ahead
                self.spans.remove(each)
        self.spans.add(span)

    def _file(self, span: Span) -> Path:
        return self.path / f"pass-{self.number}.{span[0]}-{span[1]}.{self.marks}.npz"


def _is_within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
