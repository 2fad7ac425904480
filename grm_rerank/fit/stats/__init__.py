"""Figures of merit, their intervals, and the bound on the error rate."""
