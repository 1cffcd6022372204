"""Formulas: their text as terms, what the terms learn of a table, and the view that they make."""
