"""Keeps the passwords and signatures of URLs out of everything that dridge shows."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_HIDDEN = "***"
#: The first group of each is kept, and the rest of the match is hidden.
_CREDENTIALS = (
    # A password, which may hold a slash as AWS's keys do. Digits before a slash are a port.
    re.compile(r"""(://[^\s/:@"\[]*:)(?!\d*/|:)(?:(?!://)[^\s"])+(?=@)"""),
    # The same in a URL whose scheme another library has taken off.
    re.compile(r"""((?:[/"']|, )[^\s/:@"']+:)[^\s/"]+(?=@[\w\[])"""),
    # A token in the place of the user's name.
    re.compile(r"""(https?://)[^\s/:@"]+(?=@)"""),
    # Either of those as a header of the request, which aiohttp's errors hold.
    re.compile(r"""(Authorization': ')[^']+"""),
)
_QUERY = re.compile(r"""(?<=\?)[\w.%-]+=[^\s"'<>]*""")
_SECRET_NAME = re.compile("sig|token|key|secret|pass|pwd|cred|auth|code|policy|hmac|jwt|sas", re.I)
#: A value of this length could be a secret, whatever it is called.
_LONG = 16


def redacted(text: str) -> str:
    """`text` with the secrets of each URL in it replaced by asterisks."""
    if "@" in text or "Authorization" in text:
        for pattern in _CREDENTIALS:
            text = pattern.sub(rf"\1{_HIDDEN}", text)
    if "?" in text:
        text = _QUERY.sub(lambda query: "&".join(map(_parameter, query[0].split("&"))), text)
    return text


def _parameter(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    if value and (_SECRET_NAME.search(name) or len(value) >= _LONG):
        return f"{name}={_HIDDEN}"
    return parameter


def redacting_errors(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that reaches a URL through libraries whose own errors quote it."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if not any(map(_reveals, _with_causes(error))):
                raise
            clean = _redacted_error(error)
        raise clean  # outside the handler, or it would keep the original as its context

    return wrapper


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _reveals(error: BaseException) -> bool:
    text = " ".join([str(error), repr(error), *getattr(error, "__notes__", ())])
    # `repr` escapes quotes, and a backslash after a hidden value is no secret.
    text = text.replace("\\", " ")
    return redacted(text) != text


def _redacted_error(error: Exception) -> Exception:
    """`error` without its causes, and as the nearest built-in class if it has a secret itself."""
    if not _reveals(error):
        error.__cause__ = None
        error.__context__ = None
        return error
    kinds = (FileNotFoundError, PermissionError, OSError, ImportError, ValueError, TypeError)
    kind = next((each for each in kinds if isinstance(error, each)), OSError)
    text = str(error) if type(error) is kind else f"{type(error).__name__}: {error}"
    return kind(redacted(text)).with_traceback(error.__traceback__)
