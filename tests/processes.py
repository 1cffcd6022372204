"""New processes that start with the slow imports already made."""

import multiprocessing

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["dridge.saving", "pytest", "sklearn.model_selection", "xarray"])
