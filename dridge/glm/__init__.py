"""Generalised linear models: a loop of weighted ridge fits. Start reading at `fit.py`."""
