"""A transformers model in this process. All the torch code for scoring is here."""
