"""What the fork server of `tests.processes` does once, so that its children need not."""

import gc
import importlib

SLOW_IMPORTS = [
    "dridge.estimators.saving",
    "dask.dataframe",
    "distributed.deploy.local",
    "pytest",
    "sklearn.model_selection",
    "xarray",
]

for name in SLOW_IMPORTS:
    importlib.import_module(name)
# A child's first collection would otherwise visit, and so copy, all that the imports have made.
gc.freeze()
