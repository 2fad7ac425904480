"""Users' files and rows in memory, as examples and queries; and, in `storage`, our own files.

`sources` turns each format into rows, `columns` finds our fields by the tables in `names`, `shapes` says what a
labelled row holds, and `examples` and `queries` build the records.
"""
