"""Targets that each have their own rows, fitted in shared passes."""
