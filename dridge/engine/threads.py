"""Keeps tasks and BLAS from asking for more threads or memory than the plan gave them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_lock = threading.Lock()
_limits = ExitStack()
_holders = 0


@cache
def _blas() -> ThreadpoolController:
    # Finding the libraries is slow. NumPy's and SciPy's were both loaded by the backends.
    return ThreadpoolController().select(user_api="blas")


def _set_threads(library: LibController, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl would ignore every other thread from now on, and one of them may restore.
    OpenBLASController.clear_controlling_thread()


@contextmanager
def blas_limit(threads: int) -> Iterator[None]:
    """Hold BLAS to at most `threads`. The limit is process-wide, so the last out restores it."""
    global _holders
    with _lock:
        for library in _blas().lib_controllers:
            if library.num_threads > threads:
                _limits.callback(_set_threads, library, library.num_threads)
                _set_threads(library, threads)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limits.close()


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """Give BLAS so many threads whenever no `blas_limit` holds. A worker starts with one."""
    with ExitStack() as restoring:
        for library in _blas().lib_controllers:
            restoring.callback(_set_threads, library, library.num_threads)
            _set_threads(library, threads)
        yield


def on_threads(
    function: Callable[[T], U], items: Iterable[T], threads: int, take: Callable[[U], None]
) -> None:
    """Have this thread `take` the `function` of each item, in order. Few wait at any time."""
    running: deque[Future[U]] = deque()
    with blas_limit(1), ThreadPoolExecutor(threads, "dridge") as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                take(running.popleft().result())
        for future in running:
            take(future.result())


class Slots(threading.Semaphore):
    """A semaphore of which each process that unpickles it gets a fresh copy."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Slots, (self.count,)
