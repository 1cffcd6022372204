"""Ridge regression from a sparse summary, with its largest factor eliminated.

A vector of coefficients here has p + 1 entries. The last is the intercept of the centred numbers,
which is treated as a factor with one level. A `ridge` is the diagonal that a penalty adds, and an
infinite entry of it holds that coefficient at 0.
"""
