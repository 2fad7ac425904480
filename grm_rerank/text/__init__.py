"""Pure functions on strings. Nothing here imports the rest of the package."""
