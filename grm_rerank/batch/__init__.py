"""Pick for every row of a file, in a way that survives being stopped at any moment.

`run` appends a line for each question to the `journal`, and `record` holds it to what it was begun with. For JSON
Lines the journal is the output. Any other output is made from it at the end, by `tables`.
"""
