"""Judging: route a query to a direction, turn its reading into verdicts, and decide on a `Pick`."""
