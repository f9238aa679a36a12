"""Choosing the live skill that fits a request, with no chat model."""

import asyncio
import hashlib
import json
from collections.abc import Collection, Mapping
from itertools import islice

import numpy as np
from pydantic import BaseModel, ConfigDict

from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import run_on
from stepwell.memory.connection import MemoryConnection
from stepwell.skills.boundary import Boundary
from stepwell.skills.library import Library
from stepwell.skills.names import ASSISTANT
from stepwell.skills.scoring import Profile, Scorer, unit

_STORED = "<f2"
_SHOWN = 5
_PART = 300


class Route(BaseModel):
    model_config = ConfigDict(frozen=True)

    skill: str | None
    """The best skill, or None if its score is below the threshold."""
    scores: dict[str, float]
    """The nearest skills, best first, from 0 to 1."""
    threshold: float


class Router:
    """Keep one for as long as the connection. It is usable from any event loop."""

    def __init__(self, library: Library, memory: MemoryConnection, threshold: float) -> None:
        self._library, self._memory, self._threshold = library, memory, threshold
        self._refreshing = asyncio.Lock()
        self._revision = self._embedder = ""
        self._boundaries: dict[str, Boundary] = {}
        self._profiles: dict[str, Profile] = {}
        self._scorer: Scorer | None = None

    async def route(self, text: str, *, exclude: Collection[str] = ()) -> Route:
        if not isinstance(text, str) or not text.strip():
            raise InvalidInputError("There is no request to route. Give it as text.")
        scorer, names = await run_on(self._memory.loop, self._current())
        scored: list[tuple[str, float]] = []
        if scorer:
            parts = _parts(text.strip())
            for part, vector in zip(parts, await self._memory.embed(parts), strict=True):
                scored += scorer.scores(part, vector, among=names.difference(exclude)).items()
        scores: dict[str, float] = {}
        for name, score in sorted(scored, key=lambda pair: -pair[1]):
            scores.setdefault(name, score)
        best = next(iter(scores), None)
        return Route(
            skill=best if best and scores[best] and scores[best] >= self._threshold else None,
            scores=dict(islice(scores.items(), _SHOWN)),
            threshold=self._threshold,
        )

    async def _current(self) -> tuple[Scorer | None, set[str]]:
        async with self._refreshing:
            revision, versions = await self._library.catalogue(since=self._revision)
            if versions is not None:
                self._boundaries = {
                    version.name: Boundary.of(version.name, version.description, version.manifest)
                    for version in versions
                    # The assistant routes, so a request that was routed to it would go in a circle.
                    if version.status == "live" and version.name != ASSISTANT
                }
                self._revision, self._scorer = revision, None
            if not self._boundaries:
                return None, set()
            if (embedder := await self._memory.embedder()) != self._embedder:
                self._embedder, self._profiles, self._scorer = embedder, {}, None
            if self._scorer is None:
                self._scorer = Scorer(await self._refresh_profiles())
            return self._scorer, set(self._boundaries)

    async def _refresh_profiles(self) -> list[Profile]:
        known = {
            name: profile
            for name, profile in self._profiles.items()
            if profile.boundary == self._boundaries.get(name)
        }
        wanted = {
            name: boundary for name, boundary in self._boundaries.items() if name not in known
        }
        for name, packed in (await self._packed_vectors(wanted)).items():
            vectors = np.frombuffer(packed, _STORED).reshape(len(wanted[name].texts), -1)
            known[name] = Profile(name, wanted[name], vectors.astype(np.float32))
        self._profiles = known
        return [known[name] for name in self._boundaries]

    async def _packed_vectors(self, boundaries: Mapping[str, Boundary]) -> dict[str, bytes]:
        """From the library where it has them, so that a deployment embeds each skill once."""
        stamps = {name: self._stamp(boundary) for name, boundary in boundaries.items()}
        packed = await self._library.vectors(stamps)
        missing = [name for name in boundaries if name not in packed]
        embedded = iter(await self._memory.embed([t for n in missing for t in boundaries[n].texts]))
        for name in missing:
            vectors = np.array(list(islice(embedded, len(boundaries[name].texts))), np.float32)
            packed[name] = unit(vectors).astype(_STORED).tobytes()
        await self._library.keep_vectors({name: (stamps[name], packed[name]) for name in missing})
        return packed

    def _stamp(self, boundary: Boundary) -> bytes:
        """Covers all that the stored bytes depend on, their format included."""
        source = json.dumps([_STORED, self._embedder, boundary.texts])
        return hashlib.sha256(source.encode()).digest()


def _parts(request: str) -> list[str]:
    """A pasted log would drown the ask, which as a rule comes before it or after it."""
    if len(request) <= _PART:
        return [request]
    opening, ending = request[:_PART], request[-_PART:]
    lines = (opening.partition("\n")[0], ending.rpartition("\n")[2])
    return list(dict.fromkeys([opening, ending, *(line for line in lines if " " in line)]))
