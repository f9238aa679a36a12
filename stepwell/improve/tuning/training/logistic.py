"""Logistic regression on embeddings. It is small enough to need no torch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepwell.skills.routing.scoring import Vectors, one_blas_thread, probabilities

# Unit vectors lie close together, so the weights must be free to grow large.
_INVERSE_PENALTY = 30
_STEPS = 200
_FOLDS = 4
_RATE, _MOMENTUM, _MEMORY = 0.3, 0.9, 0.99


def fit(vectors: Vectors, labels: NDArray[np.intp], classes: int) -> Vectors:
    """The weights that `probabilities` takes, by Adam on all examples at once."""
    inputs = np.hstack([vectors, np.ones((len(vectors), 1), np.float32)])
    weights = np.zeros((classes, inputs.shape[1]), np.float32)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    with one_blas_thread():
        for step in range(1, _STEPS + 1):
            errors = probabilities(weights, vectors)
            errors[np.arange(len(labels)), labels] -= 1
            gradient = errors.T @ inputs
            gradient[:, :-1] += weights[:, :-1] / _INVERSE_PENALTY
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            spread = np.sqrt(square / (1 - _MEMORY**step)) + 1e-8
            weights -= _RATE * (1 - step / _STEPS) * mean / (1 - _MOMENTUM**step) / spread
    return weights


def folds(count: int) -> Iterator[NDArray[np.bool_]]:
    """Masks of the examples to leave out in turn. A threshold is chosen on these."""
    places = np.random.default_rng(0).permutation(count) % _FOLDS
    return (places == fold for fold in range(_FOLDS))


def best_cut(scores: Vectors, gains: NDArray[np.float64]) -> float:
    """The threshold that gains most, where an example at or above it gains its entry in `gains`.

    It lies midway between two scores, since the next request may fall anywhere in that gap.
    """
    order = np.argsort(-scores, kind="stable")
    edges = np.concatenate([[1], scores[order], [0]])
    totals = np.concatenate([[0.0], np.cumsum(gains[order])])
    totals[edges[:-1] == edges[1:]] = -np.inf  # No threshold parts equal scores.
    best = int(np.argmax(totals))
    return float(edges[best] + edges[best + 1]) / 2
