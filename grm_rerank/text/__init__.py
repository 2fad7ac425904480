"""Pure functions on strings. Of the rest of the package, they import only `errors` and `records`."""
