"""Tell a model by its states, whatever it is called and whatever number type it runs in."""

import numpy as np

from grm_rerank.records.base import Array

# Part of file format 1: stored fingerprints are the states of exactly these texts.
FINGERPRINT_TEXTS = (
    ("2 + 2?", "4"),
    ("Is ice hot?", "Yes"),
    ("Capital of Peru?", "Lima"),
    ("Who are you?", "I cannot say."),
)

MIN_SIMILARITY = 0.97


def similarity(first: Array, second: Array) -> float:
    """The cosine of two fingerprints. They are mean-centred, since all states share a large common part."""
    if first.shape != second.shape:
        return 0.0
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))
