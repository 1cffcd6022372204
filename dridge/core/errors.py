"""Warnings and errors, and the wording that they share."""

import errno
import inspect
import os
import string
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from dridge.core.redaction import redacted

if TYPE_CHECKING:  # `dridge --help` imports this module, and no NumPy
    from dridge.core.arrays import Labels

#: The ways in which a disk has no room.
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FullDiskError(OSError):
    """It names the file that could not be written."""


class DeniedError(PermissionError):
    """It names the file that could not be reached."""


class AccuracyWarning(UserWarning):
    """Rounding may have cost a result more digits than dridge aims to keep."""


class BudgetError(ValueError):
    """The work cannot be done within the memory budget. Raised before any data is read."""


class NeverWrittenError(ValueError):
    """A part of a stored array was never written, and its fill value is no data."""


class NoRowsError(ValueError):
    """No row is left to fit."""


class Setting(NamedTuple):
    """A parameter or an option, with a value that a remedy recommends."""

    name: str
    value: object

    def __str__(self) -> str:
        value = self.value
        if isinstance(value, str):
            value = repr(value) if '"' in value or value.endswith("\\") else f'"{value}"'
        text = f"{self.name}={value}"
        is_option = self.name in ("memory_limit", "absent_chunks")
        return f"dridge.set_options({text})" if is_option else text


class Message(str):
    """Text that keeps the settings it names as data, so that the command can show them as flags.

    Join messages with `+`, since an f-string would keep only the text.
    """

    parts: tuple[str | Setting, ...]

    def __new__(cls, *parts: str | Setting) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(inner for each in parts for inner in getattr(each, "parts", [each]))
        return message

    def __reduce__(self) -> tuple[type, tuple[str | Setting, ...]]:
        return Message, self.parts

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def spelled(self, spell: Callable[[Setting], str]) -> str:
        return "".join(spell(each) if isinstance(each, Setting) else each for each in self.parts)


def advice(template: str, **values: object) -> Message:
    """`template` with each `{name}` as the setting of that name."""
    parts: list[str | Setting] = []
    for text, name, _, _ in string.Formatter().parse(template):
        parts += [text] if name is None else [text, Setting(name, values[name])]
    return Message(*parts)


_collected: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar(
    "warnings", default=None
)


@contextmanager
def collected_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Gathers what this thread passes to `warn`, for another process to show."""
    found: list[tuple[str, type[Warning]]] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For work that would say the same thing for each alpha, or for each set of rows."""
    with collected_warnings() as found:
        yield
    for message, category in dict.fromkeys(found):
        warn(message, category)


def warn(message: str, category: type[Warning] = AccuracyWarning) -> None:
    """Warn, pointing at the user's line however deep in the package the cause was found."""
    collected = _collected.get()
    if collected is not None:
        collected.append((message, category))
        return
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    # A `with` block that warns as it ends does so through contextlib.
    skipped = (package, contextmanager.__code__.co_filename)
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(skipped):
        level += 1
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def naming_full_disk(
    location: object, remedy: str = "name a path on another disk"
) -> Iterator[None]:
    """Name the file in the error of a full disk, as the system does not."""
    try:
        yield
    except OSError as error:
        # Some libraries give the system's words without its number.
        codes = [code for code in _FULL if os.strerror(code) in str(error)]
        if not codes or isinstance(error, FullDiskError):
            raise
        raise FullDiskError(
            codes[0],
            f'"{printable(location)}" cannot be written: {os.strerror(codes[0])}. Free some '
            f"space, or {remedy}.",
        ) from None


@contextmanager
def naming_denial(location: object) -> Iterator[None]:
    """Name the file in the error of a server that denies access to it."""
    try:
        yield
    except Exception as error:
        is_denial = isinstance(error, PermissionError) or getattr(error, "status", 0) in (401, 403)
        if not is_denial or isinstance(error, DeniedError) or getattr(error, "filename", None):
            raise
        raise DeniedError(
            f'Access to "{printable(location)}" is denied ({printable(error).rstrip(".")}). Check '
            "the permissions and the credentials."
        ) from None


def printable(text: object) -> str:
    """`text` without the secrets of URLs, and with control characters escaped for a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in redacted(str(text)))


def quoted(names: "Sequence[object] | Labels", most: int = 10) -> str:
    """The first few of `names`, as `"a", "b" and 3 more`."""
    shown = ", ".join(f'"{printable(name)}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def about(count: float) -> str:
    return f"about {float(f'{count:.2g}'):,.0f}"


def size(n_bytes: float) -> str:
    """A byte count in the decimal units that `memory_limit` accepts."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= factor:
            return f"{n_bytes / factor:,.1f} {unit}"
    return f"{n_bytes:.0f} B"


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a parameter that is none of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")
