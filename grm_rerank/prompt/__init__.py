"""A query -> the tokens to read, and the spans to read out."""
