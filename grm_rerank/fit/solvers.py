"""The arithmetic of a fit: a vector from labelled states, and a head from labelled features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import expit

from grm_rerank.direction.heads import SORTERS, Form, Linear
from grm_rerank.errors import InputError
from grm_rerank.read.reading import Method, Recipe
from grm_rerank.records.base import Array
from grm_rerank.text.words import Novelty

# Ridges are multiples of the standardised Gram matrix's mean diagonal.
_RIDGE = 2.0
_RIDGE_FOR_SENTENCES = 1.0
# The question's own states vary mostly with its context, and take stronger whitening to see past it.
_RIDGE_WITH_QUESTION = 0.3

# The pull of each standardised weight towards zero, which keeps a few separable examples from claiming 1.0.
_PRIOR = 1.0
# The pull towards an earlier head's weights, which rest on far more examples than feedback has.
_TRUST = 10.0
_FIRM_TRUST = 100.0
# Whatever a few noisy examples suggest, a higher score is better, and so is another vote, and a word that
# the context lacks is worse.
_BOUNDS: dict[str, tuple[float | None, float | None]] = {
    **dict.fromkeys(("score", *SORTERS), (0.01, None)),
    **dict.fromkeys(
        ("pieces", "brief", "place", "is_worked", "listed", "seconded", "weighted_votes", "agreed_with"),
        (0.0, None),
    ),
    **dict.fromkeys((*Novelty._fields, "new_literal"), (None, 0.0)),
}


@dataclass(frozen=True)
class Rows:
    """One question's units, as a vector learns from them."""

    states: Array
    targets: Array
    weights: Array

    @classmethod
    def contrasted(cls, states: Array, right: Array) -> "Rows":
        """Compare rivals only with each other. The rows times their targets sum to right less mean wrong state."""
        targets = np.where(right, 1 / right.sum(), -1 / (~right).sum())
        return cls(states - states.mean(axis=0), targets, np.ones(len(right)))


def ridge_for(method: Method, recipe: Recipe) -> float | None:
    """Give the ridge for this method and recipe, or None for no whitening at all."""
    if method == "paper":
        return None
    if recipe.layout == "sentences":
        return _RIDGE_FOR_SENTENCES
    return _RIDGE_WITH_QUESTION if "question_last" in recipe.readouts else _RIDGE


def fit_vectors(questions: Sequence[Rows], ridge: float | None, folds: Array | None = None) -> Array:
    """Fit a vector with each fold left out in turn, and a last one on all. `folds` gives each question's fold.

    Ridge regression on two classes gives shrinkage LDA's direction. Standardising first keeps a few loud
    dimensions from drowning the rest. It uses no label, so the folds share both it and the Gram matrix.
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

    Each fold's vector has its own mean score. All are shifted to the final vector's, so that they can be compared.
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
    """Solve each part's ridge regression in the smaller of its primal and dual forms. This overwrites `rows`."""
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


def fit_linear(
    features: Mapping[str, Array],
    right: Array,
    *,
    form: Form = "logistic",
    sizes: Sequence[int] = (),
    weights: Array | float = 1.0,
    earlier: Linear | None = None,
    is_firm: bool = False,
) -> tuple[Linear, float]:
    """Fit a head by maximum likelihood with a prior, and give it with the loss that it reaches.

    `sizes` splits the rows into questions, for a softmax. With `earlier`, the prior pulls towards that head.
    """
    table, right = np.column_stack(list(features.values())).astype(np.float64), right.astype(float)
    starts = np.cumsum(sizes) - sizes
    if form == "softmax":  # Only differences within a question count, and they set the scale.
        table = np.concatenate([rows - rows.mean(axis=0) for rows in np.split(table, starts[1:])])
    mean, spread = table.mean(axis=0), np.where(table.std(axis=0) > 1e-9, table.std(axis=0), 1.0)
    design = np.column_stack([(table - mean) / spread, np.ones(len(table))])
    prior, centre = np.append(np.full(len(features), _PRIOR), 0.0), np.zeros(len(features) + 1)
    if earlier:
        before = np.array([earlier.weights.get(name, 0.0) for name in features])
        prior = np.full(len(prior), _FIRM_TRUST if is_firm else _TRUST)
        centre = np.append(before * spread, earlier.bias + before @ mean)

    def loss_and_gradient(trial: Array) -> tuple[float, Array]:
        logits, moved = design @ trial, trial - centre
        if form == "logistic":
            losses, expected = np.logaddexp(0, logits) - right * logits, expit(logits)
        else:
            totals = np.logaddexp(
                np.logaddexp.reduceat(logits, starts), -np.inf if form == "softmax" else 0.0
            )
            # A question counts once for each right option, or once for having none.
            counts = np.add.reduceat(right, starts).clip(min=1)
            losses = np.repeat(counts * totals / sizes, sizes) - right * logits
            expected = np.exp(logits - np.repeat(totals, sizes)) * np.repeat(counts, sizes)
        gradient = design.T @ (weights * (expected - right)) + prior * moved
        return np.sum(weights * losses) + prior @ moved**2 / 2, gradient

    bounds = [*(_BOUNDS.get(name, (None, None)) for name in features), (None, None)]
    best = minimize(loss_and_gradient, centre, jac=True, bounds=bounds, method="L-BFGS-B")
    found = best.x[:-1] / spread
    head = Linear(
        form=form,
        weights=dict(zip(features, found.tolist(), strict=True)),
        bias=float(best.x[-1] - found @ mean),
    )
    return head, float(best.fun)
