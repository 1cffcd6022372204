"""Fits by conjugate gradients on the normal equations, for when no square matrix fits."""
