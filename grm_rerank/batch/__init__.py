"""Pick for every row of a file, in a way that survives being stopped at any moment.

`run` appends a line for each question to the `journal`, and `record` checks that a resumed batch has the same settings.
For JSON Lines the journal is the output. `tables` makes any other format from the journal at the end.
"""
