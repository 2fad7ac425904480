"""Fit a direction from labelled examples."""
