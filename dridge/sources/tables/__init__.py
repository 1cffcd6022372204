"""Tables: files, queries and frames whose columns are picked by name, and read through Arrow."""
