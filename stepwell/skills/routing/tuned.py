"""A classifier that `stepwell tune router` trained, and how it corrects the untuned scores."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from stepwell.skills.routing.boundary import Boundary
from stepwell.skills.routing.scoring import Vectors

_FORMAT = 1
_STORED = "<f4"
_NOMINEES = 3


@dataclass(frozen=True)
class Reading:
    """What the untuned router makes of one part of a request."""

    vector: Vectors
    scores: Mapping[str, float]
    admits: Callable[[str], bool]
    """Whether a skill is live, and not ruled out by a counter-example."""


def stamp_of(boundary: Boundary) -> str:
    return hashlib.sha256(json.dumps([boundary.inside, boundary.outside]).encode()).hexdigest()[:16]


def probabilities(weights: Vectors, vectors: Vectors) -> Vectors:
    """A row of `weights` for each class, with its bias last."""
    logits = vectors @ weights[:, :-1].T + weights[:, -1]
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class TunedRouter:
    embedder: str
    stamps: Mapping[str, str]
    """The skills in the order of `weights`, each as it then was. The last row is for no skill."""
    weights: Vectors
    scale: float
    """Brings the best point at which to decline to `route_threshold`."""

    def rescore(
        self, reading: Reading, current: Mapping[str, str], threshold: float
    ) -> dict[str, float]:
        """A skill that is new, or whose texts have changed, is scored as if nothing was tuned."""
        scores = dict(reading.scores)
        leader = max(scores, key=scores.__getitem__, default=None)
        if leader and scores[leader] >= threshold and self.stamps.get(leader) != current[leader]:
            return scores  # The classifier would hand the request to some skill that it knows.
        shares = dict(zip(self.stamps, probabilities(self.weights, reading.vector), strict=False))
        nominees = sorted(shares, key=lambda name: -shares[name])[:_NOMINEES]
        for name in dict.fromkeys([*scores, *nominees]):
            if name in shares and self.stamps[name] == current.get(name) and reading.admits(name):
                blended = (scores.get(name, 0) + float(shares[name])) / 2
                # Squeezed and not clipped past 1, or the best few would tie.
                scores[name] = round(blended * self.scale / (1 + blended * (self.scale - 1)), 4)
        return scores

    def pack(self) -> bytes:
        header = {"format": _FORMAT, "embedder": self.embedder, "scale": self.scale}
        described = json.dumps(header | {"stamps": self.stamps})
        return f"{described}\n".encode() + self.weights.astype(_STORED).tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self | None:
        """None if a newer Stepwell wrote it. Routing works without."""
        line, _, numbers = packed.partition(b"\n")
        header = json.loads(line)
        if header.pop("format") != _FORMAT:
            return None
        weights = np.frombuffer(numbers, _STORED).reshape(len(header["stamps"]) + 1, -1)
        return cls(weights=weights, **header)
