"""Choosing alpha: the grid, the criteria that hold rows out, and the folds that they use."""
