"""Arrays in memory, in files, and of other libraries."""
