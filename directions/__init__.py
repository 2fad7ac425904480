"""Data only: the shipped directions and the starter set. README.md says how each was made."""
