"""Labelled states -> the unit vector that tells right from wrong."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve

from grm_rerank.calibration.labelled import FOLDS
from grm_rerank.errors import InputError
from grm_rerank.prompt.recipe import Method, Recipe
from grm_rerank.records import Array

# Ridges are multiples of the Gram matrix's mean diagonal.
_RIDGE = 2.0
# The question's own states vary mostly with its context, and take stronger whitening to see past it.
_RIDGE_WITH_QUESTION = 0.3


def ridge_for(method: Method, recipe: Recipe) -> float | None:
    """None stands for no whitening at all."""
    if method == "paper":
        return None
    return _RIDGE_WITH_QUESTION if "question_last" in recipe.readouts else _RIDGE


def fit_vector(
    states: Sequence[Array], right: Sequence[Array], ridge: float | None, *, contrast: bool
) -> Array:
    """`states` and `right` have an array for each question, with a row for each of its texts.

    With `contrast`, answers are compared with their own question's; else all questions' are pooled.
    """
    shape = states[0].shape[1:]
    rows = [each.reshape(len(each), -1) for each in states]
    pooled = np.concatenate([each - each.mean(axis=0) for each in rows] if contrast else rows)
    labels = np.concatenate(right)
    means = np.stack([pooled[~labels].mean(axis=0), pooled[labels].mean(axis=0)])
    difference = differences(rows, right).mean(axis=0) if contrast else means[1] - means[0]
    if ridge is not None:
        pooled -= means[labels.astype(int)]
        difference = _whiten(difference, pooled, ridge)
    return unit(difference).reshape(shape)


def fold_vectors(states: Array, right: Array, weights: Array, folds: Array, ridge: float) -> Array:
    """Shrinkage LDA on many weighted rows: without each fold in turn, and then with all.

    Here the ridge is a multiple of the covariance's own diagonal. The products of the rows are worked out once.
    """
    rows = states.reshape(len(states), -1).astype(np.float32)
    sorts = [~right, right]
    means = np.array(
        [np.average(rows[sort], axis=0, weights=weights[sort].astype(np.float32)) for sort in sorts]
    )
    rows -= means[right.astype(int)]
    parts = [folds != fold for fold in range(FOLDS)] + [np.ones(len(rows), dtype=bool)]
    # A part without one of the sorts falls back on the mean of all.
    shifts = np.array(
        [
            [(weights * sort * part) / max((weights * sort * part).sum(), 1e-9) for sort in sorts]
            for part in parts
        ]
    )
    steps = np.diff(means + shifts.astype(np.float32) @ rows, axis=1)[:, 0]

    rows *= np.sqrt(weights, dtype=np.float32)[:, None]
    variances = np.einsum("ij,ij->j", rows, rows)
    spread = np.sqrt(variances + 1e-3 * variances.mean() + 1e-12)
    rows /= spread
    vectors = []
    is_wide = len(rows) < rows.shape[1]
    products = rows @ rows.T if is_wide else rows.T @ rows
    for part, step in zip(parts, steps / spread, strict=True):
        system = products[np.ix_(part, part)] if is_wide else products - rows[~part].T @ rows[~part]
        system[np.diag_indices_from(system)] += ridge * part.mean()
        factor = cho_factor(system, overwrite_a=True, check_finite=False)
        # By Woodbury's identity, a system of rows by rows gives the same vector.
        whitened = (
            step - cho_solve(factor, rows[part] @ step) @ rows[part] if is_wide else cho_solve(factor, step)
        )
        vectors.append(unit(whitened / spread).reshape(states.shape[1:]))
    return np.array(vectors)


def differences(states: Sequence[Array], right: Sequence[Array]) -> Array:
    """For each question, its right state minus its mean wrong state."""
    pairs = zip(states, right, strict=True)
    return np.array([each[is_right].mean(axis=0) - each[~is_right].mean(axis=0) for each, is_right in pairs])


def unit(vector: Array) -> Array:
    if not (length := np.linalg.norm(vector)) > 1e-9:
        raise InputError("the right and the wrong answers have the same states: there is nothing to contrast")
    scaled: Array = (vector / length).astype(np.float32)
    return scaled


def _whiten(difference: Array, residuals: Array, ridge: float) -> Array:
    """(RᵀR + λ·diag(RᵀR))⁻¹ · difference, up to scale. `residuals` is overwritten.

    Shrinking towards the diagonal, and not the identity, keeps a few loud dimensions from drowning the rest.
    Woodbury's identity makes the system examples by examples.
    """
    variances = np.einsum("ij,ij->j", residuals, residuals)
    spread = np.sqrt(variances + 1e-3 * variances.mean() + 1e-12)
    residuals /= spread
    difference = difference / spread
    gram = (residuals @ residuals.T).astype(np.float64)
    gram[np.diag_indices_from(gram)] += ridge * gram.diagonal().mean() + 1e-12
    weights = solve(gram, residuals @ difference, assume_a="pos", overwrite_a=True)
    whitened: Array = (difference - weights.astype(np.float32) @ residuals) / spread
    return whitened
