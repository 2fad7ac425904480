"""Features and labels -> the weights of a logistic or a softmax."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from grm_rerank.records import Array

# The pull of each standardised weight towards zero, which keeps a few separable examples from claiming 1.0.
_PRIOR = 1.0
_BOUNDS = {1: (0.01, None), 0: (None, None), -1: (None, 0.0)}


def fit_linear(
    table: Array,
    right: Array,
    signs: Sequence[int],
    *,
    sizes: Sequence[int] | None = None,
    weights: Array | float = 1.0,
) -> tuple[Array, float, float]:
    """By maximum likelihood with a weak prior: each column's weight, the bias, and the loss that they reach.

    A weight keeps its column's sign, unless that is 0. With `sizes`, each run of rows is one softmax.
    """
    right = right.astype(float)
    if sizes is not None:  # Only differences within a question count, and they set the scale.
        starts = np.cumsum(sizes) - sizes
        table = np.concatenate([rows - rows.mean(axis=0) for rows in np.split(table, starts[1:])])
    mean, spread = table.mean(axis=0), np.where(table.std(axis=0) > 1e-9, table.std(axis=0), 1.0)
    design = np.column_stack([(table - mean) / spread, np.ones(len(table))])
    prior = np.append(np.full(len(signs), _PRIOR), 0.0)

    def loss_and_gradient(trial: Array) -> tuple[float, Array]:
        logits = design @ trial
        if sizes is None:
            losses, expected = np.logaddexp(0, logits) - right * logits, expit(logits)
        else:
            logits -= np.repeat(np.logaddexp.reduceat(logits, starts), sizes)
            losses, expected = (
                -right * logits,
                np.exp(logits) * np.repeat(np.add.reduceat(right, starts), sizes),
            )
        gradient = design.T @ (weights * (expected - right)) + prior * trial
        return np.sum(weights * losses) + prior @ trial**2 / 2, gradient

    bounds = [_BOUNDS[sign] for sign in (*signs, 0)]
    best = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B")
    found = best.x[:-1] / spread
    return found, float(best.x[-1] - found @ mean), float(best.fun)
