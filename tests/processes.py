"""New processes that start with the slow imports already made."""

import multiprocessing
import multiprocessing.forkserver

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    ["dridge.estimators.saving", "dask.dataframe", "pytest", "sklearn.model_selection", "xarray"]
)


def start_server():
    """Start the process that the others are forked from, before Dask names its own imports."""
    multiprocessing.forkserver.ensure_running()
