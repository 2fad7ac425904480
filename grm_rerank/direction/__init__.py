"""Directions, which turn hidden states into a score and a confidence, and the files that hold them."""
