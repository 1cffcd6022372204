"""Kernel ridge regression: exactly, by conjugate gradients, or from landmarks."""
