"""The progress bars of a pass, and of an iteration."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from dridge.core.on_demand import OnDemand
from dridge.engine.plan import PassPlan

if TYPE_CHECKING:
    import tqdm
else:
    tqdm = OnDemand("tqdm")

#: A pass that is over sooner than this many seconds shows nothing.
DELAY = 1.0
_screen: ContextVar[Any] = ContextVar("screen", default=None)


class StoppedError(Exception):
    """Ends a task whose pass has failed or been interrupted."""


def is_shown(setting: bool | str) -> bool:
    """Whether the option `progress` asks for a bar on this process's stderr."""
    if sys.stderr is None or setting != "auto":
        return sys.stderr is not None and bool(setting)
    # A notebook's stderr is no terminal, but it does redraw a line.
    return "ipykernel" in type(sys.stderr).__module__ or sys.stderr.isatty()


@contextmanager
def shown_on(screen: Any) -> Iterator[None]:
    """Write every bar of this thread to that file, whatever the option `progress` says."""
    token = _screen.set(screen)
    try:
        yield
    finally:
        _screen.reset(token)


def pass_counter(name: str, setting: bool | str) -> "tqdm.tqdm":
    """A bar that counts the passes of an iteration. Their number is not known beforehand."""
    return tqdm.tqdm(
        desc=f"dridge {name}",
        delay=DELAY,
        disable=not is_shown(setting),
        unit="pass",
        bar_format="{desc}: {n_fmt} passes in {elapsed}, {rate_fmt}{postfix}",
    )


class Progress:
    """Counts the lines that tasks have finished, and tells them when to give up.

    Lines that are `done` already, by a run that is being resumed, do not count towards the rate.
    """

    def __init__(self, plan: PassPlan, setting: bool | str, done: int = 0) -> None:
        self.shown = is_shown(setting) or _screen.get() is not None
        self._bytes_per_line = plan.n_bytes / (plan.edges[-1] - plan.edges[0])
        self._lock = threading.Lock()
        self._stopped = False
        self._bar = tqdm.tqdm(
            desc=f"dridge {plan.name}",
            total=plan.n_bytes,
            initial=min(done * self._bytes_per_line, plan.n_bytes),
            unit="B",
            unit_scale=True,
            delay=DELAY,
            disable=not self.shown,
            file=_screen.get(),
            # Tasks finish in bursts, so the mean rate predicts better than the latest.
            smoothing=0,
            bar_format="{l_bar}{bar}| {n_fmt}B/{total_fmt}B, {rate_noinv_fmt}, {remaining} left",
        )

    def advance(self, lines: float) -> None:
        if self._stopped:
            raise StoppedError
        with self._lock:
            self._bar.update(min(lines * self._bytes_per_line, self._bar.total - self._bar.n))

    def finish(self) -> None:
        """Fill the bar: news of a cluster's last tasks can come after their result."""
        self._bar.n = self._bar.total

    def close(self) -> None:
        self._stopped = True
        self._bar.close()
