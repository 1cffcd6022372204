"""Temporary directories that go with the process that made them, however it ends."""

import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import dask.config

from dridge.core.errors import naming_full_disk

#: Removes the directories that it is told of, once the other end of its input is closed. A batch
#: system sends SIGTERM to every process of a job. It forks, so that a program which waits for all
#: of its children does not wait for this one.
_JANITOR = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork():
    sys.exit()
*directories, _ = sys.stdin.buffer.read().split(b"\\0")
import shutil
for directory in directories:
    shutil.rmtree(directory, ignore_errors=True)
"""

_ELSEWHERE = 'set Dask\'s "temporary-directory" to one on another disk'


def new_directory(kind: str, parent: str | None = None) -> tuple[str, Callable[[], None]]:
    """One in `parent`, by default Dask's temporary directory, and a function that removes it."""
    parent = parent or dask.config.get("temporary-directory", None)
    with naming_full_disk(parent or tempfile.gettempdir(), _ELSEWHERE):
        if parent is not None:
            os.makedirs(parent, exist_ok=True)
        directory = os.path.abspath(tempfile.mkdtemp(prefix=f"dridge-{kind}-", dir=parent))
    maker = os.getpid()
    if os.name == "posix":
        _remove_when_process_ends(directory)

    def remove() -> None:
        if os.getpid() == maker:  # a forked child has a copy of this function
            shutil.rmtree(directory, ignore_errors=True)

    return directory, remove


@contextmanager
def temporary_file(owner: object, name: str) -> Iterator[str]:
    """A path to write to. The file goes when its `owner` does, or at once if the writing fails."""
    directory, remove = new_directory("table")
    weakref.finalize(owner, remove)
    path = os.path.join(directory, name)
    try:
        with naming_full_disk(path, _ELSEWHERE):
            yield path
    except BaseException:
        remove()
        raise


def _remove_when_process_ends(directory: str) -> None:
    """A library may not take over a program's signals, so another process does the removing."""
    try:
        os.write(_janitor(os.getpid()), os.fsencode(directory) + b"\0")
    except OSError:  # it has been killed, or no process can be started. Only tidiness is lost
        _janitor.cache_clear()


@cache
def _janitor(_process_id: int) -> int:
    """The pipe to it, which the system closes when this process and its forks have ended."""
    reading, writing = os.pipe()
    subprocess.run(
        [sys.executable, "-I", "-S", "-c", _JANITOR],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
    os.close(reading)
    return writing
