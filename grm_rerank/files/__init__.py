"""Read users' files, or rows in memory, as examples and queries. `storage` handles the library's own files.

`sources` turns each format into rows. An `Entry` says what each column of a row means, by the names in `columns`, and
is the only way in which a row is read. `queries` and `examples` build the records from entries.
"""
