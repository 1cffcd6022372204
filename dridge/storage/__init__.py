"""Models and summaries in files: versioned zarr groups that hold numbers and text, and no code."""
