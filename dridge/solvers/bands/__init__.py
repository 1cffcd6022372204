"""Solvers for bands of columns that each have their own alpha."""
