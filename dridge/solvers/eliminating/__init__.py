"""The primal solver for a table with a large factor, which it eliminates from a sparse summary."""
