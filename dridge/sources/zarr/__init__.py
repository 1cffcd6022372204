"""zarr arrays, on disk or in object storage."""
