"""Inputs of every kind behind one interface: a 2-D array that can be read a strip at a time."""

from dridge.sources.alignment import aligned
from dridge.sources.common.base import Source, Window
from dridge.sources.opening import open_source

__all__ = ["Source", "Window", "aligned", "open_source"]
