"""Labelled states -> the unit vector that tells right from wrong, and scores that it has not learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from grm_rerank.errors import InputError
from grm_rerank.read.recipe import Method, Recipe
from grm_rerank.records.base import Array

# Ridges are multiples of the standardised Gram matrix's mean diagonal.
_RIDGE = 2.0
_RIDGE_FOR_SENTENCES = 1.0
# The question's own states vary mostly with its context, and take stronger whitening to see past it.
_RIDGE_WITH_QUESTION = 0.3


@dataclass(frozen=True)
class Rows:
    """One question's units, as a vector learns from them."""

    states: Array
    targets: Array
    weights: Array

    @classmethod
    def contrasted(cls, states: Array, right: Array) -> "Rows":
        """Rivals are compared with each other alone: their sum is the right state less the mean wrong one."""
        targets = np.where(right, 1 / right.sum(), -1 / (~right).sum())
        return cls(states - states.mean(axis=0), targets, np.ones(len(right)))


def ridge_for(method: Method, recipe: Recipe) -> float | None:
    """None stands for no whitening at all."""
    if method == "paper":
        return None
    if recipe.layout == "sentences":
        return _RIDGE_FOR_SENTENCES
    return _RIDGE_WITH_QUESTION if "question_last" in recipe.readouts else _RIDGE


def fit_vectors(questions: Sequence[Rows], ridge: float | None, folds: Array | None = None) -> Array:
    """A vector without each fold in turn, and last one with all. `folds` has a number for each question.

    Ridge regression on two classes gives shrinkage LDA's direction. Standardising first keeps a few loud
    dimensions from drowning the rest. It uses no label, so the folds can share it, and the rows' products.
    """
    rows = np.concatenate([each.states for each in questions], dtype=np.float32)
    shape, rows = rows.shape[1:], rows.reshape(len(rows), -1)
    targets = np.concatenate([each.targets for each in questions])
    weights = np.concatenate([each.weights for each in questions]).astype(np.float32)
    parts = [np.ones(len(rows), dtype=bool)]
    if folds is not None:
        fold_of = np.repeat(folds, [len(each.targets) for each in questions])
        parts = [*(fold_of != fold for fold in range(folds.max() + 1)), *parts]

    rows -= weights @ rows / weights.sum()
    rows *= np.sqrt(weights)[:, None]
    centred = [(targets - np.average(targets, weights=weights * part)) * part for part in parts]
    wanted = (np.sqrt(weights) * centred).astype(np.float32)
    vectors = wanted @ rows if ridge is None else _whitened(rows, wanted, parts, ridge)
    return np.array([unit(vector).reshape(shape) for vector in vectors])


def out_of_fold(states: Sequence[Array], vectors: Array, folds: Array) -> list[Array]:
    """Each question's scores by the vector that has not seen it.

    Each fit has its own zero. Moving them all to the final one's lets the folds compare.
    """
    flat = vectors.reshape(len(vectors), -1).T
    products = [each.reshape(len(each), len(flat)) @ flat for each in states]
    centres = np.concatenate(products).mean(axis=0)
    return [own[:, fold] - centres[fold] + centres[-1] for own, fold in zip(products, folds, strict=True)]


def differences(states: Sequence[Array], right: Sequence[Array]) -> Array:
    """For each question, its right state minus its mean wrong state."""
    pairs = zip(states, right, strict=True)
    return np.array([each[is_right].mean(axis=0) - each[~is_right].mean(axis=0) for each, is_right in pairs])


def unit(vector: Array) -> Array:
    if not (length := np.linalg.norm(vector)) > 1e-6:
        raise InputError("the right and the wrong answers have the same states: there is nothing to contrast")
    scaled: Array = (vector / length).astype(np.float32)
    return scaled


def _whitened(rows: Array, wanted: Array, parts: list[Array], ridge: float) -> Array:
    """`rows` is overwritten. The system is of rows by rows or of columns by columns, whichever is smaller."""
    variances = np.einsum("ij,ij->j", rows, rows)
    spread = np.sqrt(variances + 1e-3 * variances.mean() + 1e-9)
    rows /= spread
    is_wide = len(rows) < rows.shape[1]
    products = rows @ rows.T if is_wide else rows.T @ rows
    penalty = ridge * products.trace() / len(rows) + 1e-6
    solutions = np.zeros((len(parts), len(products)), dtype=np.float32)
    for solution, part, targets in zip(solutions, parts, wanted, strict=True):
        system = products[np.ix_(part, part)] if is_wide else products - rows[~part].T @ rows[~part]
        system[np.diag_indices_from(system)] += penalty
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solution[part if is_wide else ...] = cho_solve(factor, targets[part] if is_wide else targets @ rows)
    vectors: Array = (solutions @ rows if is_wide else solutions) / spread
    return vectors
