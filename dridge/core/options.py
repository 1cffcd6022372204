"""How the work runs, as opposed to what is fitted. Kept in `dask.config` under `dridge`.

`dask.config` is one dictionary for all threads, and holds each option's latest value. Beside it
is a list of the `set_options` calls with what each replaced. From that a thread looks beneath the
blocks of others, and a block is undone without disturbing those that were opened after it.
"""

import os
import threading
import weakref
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import Any, Literal

import dask.config
from dask.utils import parse_bytes

from dridge.core.errors import check_choice, printable

_UNCHANGED: Any = ...
_ABSENT = object()


@dataclass(frozen=True)
class Options:
    """The options as they stood when a call began."""

    device: str = "cpu"
    memory_limit: int | None = None
    precision: str = "float64"
    progress: bool | str = "auto"
    checkpoint: str | None = None
    absent_chunks: str = "raise"


_NAMES = {field.name: field.name.replace("_", "-") for field in fields(Options)}


@dataclass(eq=False)
class _Call:
    values: dict[str, object]
    replaced: dict[str, object]
    block: "weakref.ref[_OptionsInForce]"  #: once this is dead, the call can never be undone
    thread: threading.Thread
    entered: bool = False


_calls: list[_Call] = []  # oldest first
_lock = threading.RLock()


class _OptionsInForce:
    """Sets options at once, since nothing says yet whether a `with` will follow."""

    def __init__(self, values: dict[str, object]) -> None:
        with _lock:
            while _calls and _calls[0].block() is None:
                del _calls[0]
            self._call = _Call(values, _configured(), weakref.ref(self), threading.current_thread())
            _calls.append(self._call)
            for name, value in values.items():
                _configure(name, value)

    def __enter__(self) -> None:
        self._call.thread = threading.current_thread()
        self._call.entered = True

    def __exit__(self, *_: object) -> None:
        with _lock:
            call = self._call
            if call not in _calls:
                return
            later = _calls[_calls.index(call) + 1 :]
            _calls.remove(call)
            for name, value in call.values.items():
                # Any other value was written through `dask.config`, and is not ours to undo.
                above = next((each for each in later if name in each.values), None)
                if above is None and _configured()[name] == value:
                    _configure(name, call.replaced[name])
                elif above is not None and above.replaced[name] == value:
                    above.replaced[name] = call.replaced[name]


def current_options() -> Options:
    """This thread's options, whether from `set_options`, Dask's YAML or the environment."""
    with _lock:
        values = _configured()
        _look_beneath_other_threads(values)
    return Options(**{k: _checked(k, value) for k, value in values.items() if value is not _ABSENT})


def _look_beneath_other_threads(values: dict[str, object]) -> None:
    """Take out of `values` what other threads have set since this one opened a block.

    Their plain calls stay, for the options that this thread's blocks do not name.
    """
    thread = threading.current_thread()
    own = [call for call in _calls if call.entered and call.thread is thread]
    if not own:
        return
    named = {name for call in own for name in call.values}
    settled: set[str] = set()
    for call in reversed(_calls[_calls.index(own[0]) + 1 :]):
        hidden = call.thread is not thread
        for name in call.values.keys() - settled:
            if hidden and (call.entered or name in named) and values[name] == call.values[name]:
                values[name] = call.replaced[name]
            else:
                settled.add(name)


def _configured() -> dict[str, object]:
    # One look-up, which is quicker than one for each. Dask lets a name be spelled with hyphens.
    section = dask.config.get("dridge", None) or {}
    return {name: section.get(name, section.get(other, _ABSENT)) for name, other in _NAMES.items()}


def _configure(name: str, value: object) -> None:
    if value is _ABSENT:
        dask.config.pop(f"dridge.{name}")
    else:
        dask.config.set({f"dridge.{name}": value})


def set_options(
    *,
    device: Literal["cpu", "cuda"] = _UNCHANGED,
    memory_limit: int | float | str | None = _UNCHANGED,
    precision: Literal["float64", "float32"] = _UNCHANGED,
    progress: bool | Literal["auto"] = _UNCHANGED,
    checkpoint: str | os.PathLike[str] | None = _UNCHANGED,
    absent_chunks: Literal["raise", "fill"] = _UNCHANGED,
) -> AbstractContextManager[None]:
    """Set how dridge runs: for good as a call, or for a block as a context manager.

    Options that are not named keep their values. They are not stored in a model. Among threads,
    each one's own block wins, and a thread without one sees the latest that is open.

    Parameters
    ----------
    device : {"cpu", "cuda"}
        Where the arithmetic is done. CuPy input implies "cuda".
    memory_limit : int, str or None
        Host memory that one process may use for the work, in bytes or as text such as "8GB".
        None is half of the machine's (or container's) memory, and half of a Dask worker's limit.
    precision : {"float64", "float32"}
        Precision of the products within one tile. Sums across tiles are always float64.
    progress : bool or "auto"
        Whether passes that last more than a moment show a bar on stderr. "auto" shows it in
        terminals and notebooks.
    checkpoint : path or None
        A directory where a fit keeps its finished tasks, so that it can resume after a crash.
    absent_chunks : {"raise", "fill"}
        Whether a chunk of a zarr or HDF5 array that was never written is an error, unless the
        fill value is plausible there, or is always read as that value.
    """
    given = {
        "device": device,
        "memory_limit": memory_limit,
        "precision": precision,
        "progress": progress,
        "checkpoint": checkpoint,
        "absent_chunks": absent_chunks,
    }
    return _OptionsInForce(
        {k: _checked(k, value) for k, value in given.items() if value is not _UNCHANGED}
    )


def _checked(name: str, value: Any) -> Any:
    if name == "memory_limit":
        return None if value is None else _byte_count(value)
    if name == "checkpoint":
        if value is not None and "://" in os.fspath(value):
            shown = printable(repr(value))
            raise ValueError(f"checkpoint must be a directory, not a URL; got {shown}.")
        return None if value is None else os.path.abspath(os.path.expanduser(value))
    choices: dict[str, tuple[object, ...]] = {
        "device": ("cpu", "cuda"),
        "precision": ("float64", "float32"),
        "progress": (True, False, "auto"),
        "absent_chunks": ("raise", "fill"),
    }
    check_choice(name, value, choices[name])
    return value


def _byte_count(value: Any) -> int:
    try:
        count = parse_bytes(value) if isinstance(value, str) else int(value)
    except (TypeError, ValueError, OverflowError):
        count = 0
    if count <= 1:
        raise ValueError(f'memory_limit must be a size such as "8GB" or 500e6; got {value!r}.')
    return count
