"""`stepwell tune router`: which skill a request is for, or that it is for none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.core.errors import NotFoundError
from stepwell.improve.tuning.data.examples import (
    Line,
    last_message,
    live_cases,
    read_lines,
    split,
    wording,
)
from stepwell.improve.tuning.data.pairs import Text
from stepwell.improve.tuning.judging.verdict import Measure, Verdict
from stepwell.improve.tuning.progress import Progress, tracked
from stepwell.improve.tuning.training.logistic import best_cut, fit, folds
from stepwell.skills.reading.names import canonical, suggestion
from stepwell.skills.routing.router import Router, Survey
from stepwell.skills.routing.scoring import Reading, TunedRouter

_NEAR_END = 0.001


class Request(Line):
    example = '{"request": "I want my money back", "skill": "refund"}'

    request: Text
    skill: str | None
    """None if no skill should take it."""


@dataclass(frozen=True)
class _Example:
    skill: str | None
    readings: list[Reading]


async def tune(app: App, files: Sequence[Path], progress: Progress) -> Verdict:
    backend = tenant_of(app).backend
    router = Router(backend.library, backend.memory, backend.settings.route_threshold)
    given = [request for path in files for request in read_lines(path, Request)]
    survey = await router.survey()
    async for version, case in live_cases(backend.library):
        if version.name in survey.profiles and (text := last_message(case)):
            given.append(Request(request=text, skill=version.name))
    parts = _split(_labelled(given, survey))
    training, held_out = [
        [
            _Example(it.skill, await router.read(survey, it.request))
            for it in tracked(requests, phase, progress)
        ]
        for requests, phase in zip(parts, ("Embedding", "Scoring the router in use"), strict=True)
    ]
    packed = _train(survey, training, progress).pack()
    verdict = Verdict(
        measures=_measures(survey, held_out, TunedRouter.unpack(packed)),
        against="the tuned router in use" if survey.tuned else "the untuned router",
        trained_on=len(training),
        held_out=len(held_out),
    )
    if verdict.adopted:
        await backend.library.keep_tuned_router(packed)
    return verdict


async def reset(app: App) -> None:
    await tenant_of(app).backend.library.keep_tuned_router(None)


def _labelled(requests: Sequence[Request], survey: Survey) -> list[Request]:
    """One for each wording. A skill's own examples are known already, and so no fair test."""
    own = {wording(text) for it in survey.profiles.values() for text in it.boundary.texts}
    distinct: dict[str, Request] = {}
    for request in requests:
        name = None if request.skill is None else canonical(request.skill)
        if name is not None and name not in survey.profiles:
            raise NotFoundError(
                f"There is no live skill {request.skill!r:.140} to route "
                f"to.{suggestion(name, survey.profiles)}",
                'Publish it, or correct the data. A request that is for no skill has "skill": '
                "null.",
            )
        distinct.setdefault(wording(request.request), Request(request=request.request, skill=name))
    return [distinct[key] for key in sorted(distinct.keys() - own)]


def _split(requests: Sequence[Request]) -> tuple[list[Request], list[Request]]:
    inside = split(
        (it for it in requests if it.skill),
        lambda it: it.request,
        what="requests for a skill",
        remedy=f"Give them with --data, in lines like {Request.example}",
    )
    # Without these, the router would learn that some skill always applies.
    outside = split(
        (it for it in requests if not it.skill),
        lambda it: it.request,
        what="requests that are for no skill",
        remedy='Give them with --data, in lines like {"request": "will it rain?", "skill": null}',
    )
    return inside[0] + outside[0], inside[1] + outside[1]


def _train(survey: Survey, examples: list[_Example], progress: Progress) -> TunedRouter:
    """Where to decline is chosen on requests that the classifier had not seen."""
    weights = _weights(examples)
    scores, gains = np.zeros(len(examples), np.float32), np.zeros(len(examples))
    for left_out in tracked(list(folds(len(examples))), "Training", progress):
        partial = _fitted(
            survey, [it for it, out in zip(examples, left_out, strict=True) if not out]
        )
        for at in np.flatnonzero(left_out):
            example = examples[at]
            best, scores[at] = next(iter(survey.choose(example.readings, partial).scores.items()))
            gains[at] = weights[at] * ((best == example.skill) - (example.skill is None))
    cut, threshold = np.clip([best_cut(scores, gains), survey.threshold], _NEAR_END, 1 - _NEAR_END)
    scale = threshold / (1 - threshold) / (cut / (1 - cut))
    return replace(_fitted(survey, examples), scale=float(scale))


def _fitted(survey: Survey, examples: Sequence[_Example]) -> TunedRouter:
    """The skills' own texts are examples too, so that it knows a skill that the data lacks."""
    places = {name: at for at, name in enumerate([*survey.stamps, None])}
    rows = [(it.readings[0].vector, places[it.skill]) for it in examples]
    for name, profile in survey.profiles.items():
        rows += [(vector, places[name]) for vector in profile.inside]
    vectors, labels = zip(*rows, strict=True)
    weights = fit(np.stack(vectors), np.array(labels), len(places))
    return TunedRouter(survey.embedder, survey.stamps, weights, scale=1)


def _weights(examples: Sequence[_Example]) -> list[float]:
    """Requests for a skill and those for none count half each, however many there are."""
    inside = sum(it.skill is not None for it in examples)
    return [len(examples) / 2 / (inside if it.skill else len(examples) - inside) for it in examples]


def _measures(survey: Survey, examples: list[_Example], tuned: TunedRouter | None) -> list[Measure]:
    right = np.array(
        [
            [survey.choose(it.readings, router).skill == it.skill for it in examples]
            for router in (survey.tuned, tuned)
        ],
        dtype=float,
    )
    inside = np.array([it.skill is not None for it in examples])
    return [
        Measure.of("balanced accuracy", *right.tolist(), kinds=inside.tolist()),
        Measure.of("routed to their skill", *right[:, inside].tolist()),
        Measure.of("rightly declined", *right[:, ~inside].tolist()),
    ]
