"""Exact ridge regression on data that does not fit in memory."""

import importlib

import lazy_loader

# Names are imported on first use, so that workers and `dridge --help` do not load scikit-learn.
_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # `plots` is not in `__all__`, or `from dridge import *` would need Matplotlib.
    return importlib.import_module("dridge.plots") if name == "plots" else _public_name(name)
