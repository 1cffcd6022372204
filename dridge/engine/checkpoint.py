"""A directory of finished results, from which a killed call resumes.

`pass-N.A-B.MARKS.npz` holds the merged result of the tasks of pass N from A up to B, and replaces
the files of the spans within it. The marks are digests of what it was computed from. A file gets
its name only once it is whole, so there is no moment at which the directory can mislead.
"""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dridge.core.errors import naming_full_disk, printable
from dridge.core.records import flatten, unflatten
from dridge.engine.graph import Span
from dridge.engine.task import Counted

_OURS = re.compile(r"pass-(\d+)\.(\d+)-(\d+)\.([0-9a-f-]+)\.(npz|partial)")

#: A hexadecimal digest of each thing that decides a result, by what a refusal calls it.
Identity = dict[str, str]

_removals: ContextVar[list[Callable[[], None]] | None] = ContextVar("removals", default=None)


@contextmanager
def keeping_checkpoints() -> Iterator[None]:
    """Calls that finish within it keep their checkpoints until it has ended without an error.

    It is for writing their results, which a kill or a full disk may yet prevent.
    """
    removals: list[Callable[[], None]] = []
    token = _removals.set(removals)
    try:
        yield
    finally:
        _removals.reset(token)
    for remove in removals:
        remove()


class Checkpoint:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        if self.path.exists() and not (
            self.path.is_dir() and all(map(_is_harmless, os.listdir(self.path)))
        ):
            raise ValueError(
                f'checkpoint="{printable(path)}" holds something other than a dridge checkpoint. '
                "Name a new or empty directory."
            )

    def of_pass(self, number: int, call: Identity, own: Identity) -> "SavedPass":
        """The results of a pass. Refuses those of another `call`, or of another such pass."""
        self.path.mkdir(parents=True, exist_ok=True)
        whats = [*call, *own]
        marks = _marks({**call, **own})
        spans = set()
        for file in self._files("npz"):
            is_this_pass = int(file[1]) == number
            expected = marks if is_this_pass else _marks(call)
            for what, mark, found in zip(whats, expected, file[4].split("-"), strict=False):
                if mark != found:
                    raise ValueError(
                        f'The checkpoint at "{printable(self.path)}" was made for {what}. '
                        "Delete it to start again, or name another directory."
                    )
            if is_this_pass:
                spans.add((int(file[2]), int(file[3])))
        return SavedPass(self.path, number, "-".join(marks), spans)

    def remove(self, call: Identity) -> None:
        """Delete this call's results, and the directory if nothing else is in it."""
        removals = _removals.get()
        if removals is not None:
            removals.append(partial(self.remove, call))
            return
        if not self.path.exists():
            return
        ours = [file for file in self._files("npz") if file[4].startswith("-".join(_marks(call)))]
        for file in (*self._files("partial"), *ours):
            (self.path / file[0]).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty, or it is a link or a mount point
            self.path.rmdir()

    def _files(self, ending: str) -> list[re.Match[str]]:
        found = map(_OURS.fullmatch, os.listdir(self.path))
        return [file for file in found if file and file[5] == ending]


def _is_harmless(name: str) -> bool:
    # File managers and NFS leave hidden files of their own.
    return name.startswith(".") or _OURS.fullmatch(name) is not None


def _marks(identity: Identity) -> list[str]:
    return [digest[:16] for digest in identity.values()]


class SavedPass(Mapping[Span, Counted]):
    """The results of one pass, by the span of tasks that each stands for."""

    def __init__(self, path: Path, number: int, marks: str, spans: set[Span]) -> None:
        self._path = path
        self._number = number
        self._marks = marks
        self._spans = spans

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __contains__(self, span: object) -> bool:
        return span in self._spans

    def __getitem__(self, span: Span) -> Counted:
        try:
            with open(self._file(span), "rb") as file, np.load(file, allow_pickle=False) as arrays:
                return unflatten(json.loads(str(arrays["tree"])), arrays)
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
            raise ValueError(
                f'The checkpoint file "{printable(self._file(span))}" is damaged. '
                "Delete it and run again."
            ) from error

    def covers(self, span: Span) -> bool:
        return any(_is_within(span, each) for each in self._spans)

    def save(self, span: Span, result: Counted) -> None:
        tree, arrays = flatten(result)
        named: dict[str, Any] = {"tree": json.dumps(tree), **arrays}
        unfinished = self._file(span).with_suffix(".partial")
        with naming_full_disk(unfinished), open(unfinished, "wb") as file:
            np.savez(file, **named)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self._file(span))
        within = {each for each in self._spans if _is_within(each, span)}
        for each in within - {span}:
            self._file(each).unlink(missing_ok=True)  # an interrupted fit's worker may be ahead
        self._spans = self._spans - within | {span}

    def _file(self, span: Span) -> Path:
        return self._path / f"pass-{self._number}.{span[0]}-{span[1]}.{self._marks}.npz"


def _is_within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
