"""Features and labels -> a head."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from grm_rerank.direction.heads import SORTERS, Form, Linear
from grm_rerank.records.base import Array
from grm_rerank.text.overlap import Novelty

# The pull of each standardised weight towards zero, which keeps a few separable examples from claiming 1.0.
_PRIOR = 1.0
# Its pull towards the weight that an earlier head had, which rests on far more examples than feedback has.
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
    """By maximum likelihood with a prior, and the loss that it reaches.

    A softmax is over runs of rows, of these `sizes`. With `earlier`, it stays as near that head as the labels let it.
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
