"""Runs a command as a process: errors and warnings become single lines, and an exit status."""

import json
import logging
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import typer

from dridge.cli.commands import app
from dridge.cli.given import flag
from dridge.core.errors import Message, Setting, printable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `dridge` with these arguments, by default the process's, and return its exit status."""
    try:
        with _as_a_command():
            status = app(_with_values(arguments), prog_name="dridge", standalone_mode=False)
            sys.stdout.flush()
            return status or 0
    except typer.TyperException as error:
        _say("error", f"{error.format_message().removeprefix('Invalid value: ')} See --help.")
        return error.exit_code
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("DRIDGE_TRACEBACK"):
            raise
        expected = isinstance(error, ValueError | OSError | ImportError)
        unexpected = f"{type(error).__name__}: {error} (DRIDGE_TRACEBACK=1 shows where)"
        _say("error", _in_flags(error) if expected else unexpected)
        return 1


def _in_flags(problem: Exception) -> str:
    """The message of an error or a warning, with its remedies as flags."""
    message = problem.args[0] if len(problem.args) == 1 else None
    return message.spelled(_as_flag) if isinstance(message, Message) else str(problem)


def _with_values(arguments: Sequence[str] | None) -> list[str]:
    """Two flags may stand alone, but the parser knows no option whose value is optional."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    for place, (word, following) in enumerate(pairwise([*words, "-"])):
        is_path = os.path.exists(following) or "/" in following or "*" in following
        has_value = not (following.startswith("-") or (word == "--standardize" and is_path))
        if word in ("--bands", "--standardize") and not has_value:
            words[place] += "="
    return words


def _as_flag(setting: Setting) -> str:
    from dridge.sources.tables.csv import options  # here, so that --help imports no source

    if setting.name in options.NAMES:
        value = setting.value if isinstance(setting.value, str) else json.dumps(setting.value)
        return f"--reader-option {shlex.quote(f'{setting.name}={value}')}"
    name = flag(setting.name)
    return name if setting.value is True else f"{name} {shlex.quote(str(setting.value))}"


def _say(level: str, message: object) -> None:
    line = " ".join(filter(None, (part.strip() for part in str(message).split("\n"))))
    print(f"dridge: {level}: {printable(line)}", file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say("warning", record.getMessage())


@contextmanager
def _as_a_command() -> Iterator[None]:
    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        _say("warning", message if isinstance(message, str) else _in_flags(message))

    # A batch system stops a job by SIGTERM. Unwinding removes unfinished files and ends workers.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logger = logging.getLogger("dridge")
    notes = _Notes(logging.WARNING)
    logger.addHandler(notes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(notes)
        signal.signal(signal.SIGTERM, earlier)
