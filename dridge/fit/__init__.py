"""The course of a fit, above the solvers. Start reading at `fit.py`."""
