"""The arguments of a command, as they were given."""

from types import SimpleNamespace
from typing import Any

import typer


class Given(SimpleNamespace):
    """It has an attribute for each flag. One that the command lacks is None, as if not given."""

    def __getattr__(self, name: str) -> Any:
        return None

    def refuse(self, complaint: str, *names: str) -> None:
        """Refuse the first of these flags that was given. It takes the place of `{}`."""
        for name in names:
            if getattr(self, name):
                raise typer.BadParameter(complaint.format(flag(name)))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
