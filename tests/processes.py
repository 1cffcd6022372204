"""New processes that start with the slow imports already made."""

import contextlib
import multiprocessing
import multiprocessing.forkserver
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]


def forking():
    """The `multiprocessing` context of such processes. The first call starts their server."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.preloaded"])
    with contextlib.chdir(ROOT):  # the server looks for modules in its directory
        multiprocessing.forkserver.ensure_running()
    return context


def in_new_process(function, *arguments):
    """The result of `function(*arguments)`, which is free to harm the process that it runs in."""
    with ProcessPoolExecutor(1, forking()) as process:
        return process.submit(function, *arguments).result(timeout=300)
