"""CSV files.

When a table is made, `layout` and `header` look at the first lines of each file. At its first use,
`reading` goes through the files once: `text` decodes them, `blocks` cuts them between rows,
`parsing` gives the cells, and `traits` notes what those are. `store` then gives each column in the
form that is wanted.
"""
