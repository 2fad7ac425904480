"""A conversation and its candidates -> units -> tokens and spans -> states."""
