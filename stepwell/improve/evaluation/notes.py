"""What a reader must know before trusting an evaluation's figures."""

from collections.abc import Mapping, Sequence

from stepwell.client.app import App
from stepwell.core.errors import InvalidInputError
from stepwell.graphs.journal.kinds.effects import effect_names
from stepwell.improve.cases import Case
from stepwell.improve.evaluation.diagnosis import names_of
from stepwell.improve.evaluation.running.trials import Trial
from stepwell.skills.reading.manifest import Manifest
from stepwell.skills.reading.names import suggestion


async def about_collections(app: App, manifest: Manifest, cases: Sequence[Case]) -> list[str]:
    if not manifest.knowledge:
        return []
    knowledge = app.knowledge
    present = {collection.name for collection in await knowledge.list()}
    if missing := [name for name in manifest.knowledge if name not in present]:
        return [
            f"There is no collection {name!r}. Run `stepwell knowledge ingest PATH --collection "
            f"{name}` first."
            for name in missing
        ]
    wanted = dict.fromkeys(source for case in cases for source in case.sources)
    listings = [await knowledge.list(name) for name in manifest.knowledge if wanted]
    known = {document.source for listing in listings for document in listing}
    return [
        f"None of the skill's collections has the source {source!r}.{suggestion(source, known)}"
        for source in [source for source in wanted if source not in known][:5]
    ]


def check_stand_ins(cases: Mapping[str, Case]) -> None:
    """Refuse a stand-in for nothing. A child's or a server's names are known only after a run."""
    for name, case in cases.items():
        for unknown in sorted(case.effects.keys() - effect_names):
            raise InvalidInputError(
                f"In {name!r:.80}: `effects` names {unknown!r:.80}, which is no effect or tool of "
                f"the skill.{suggestion(unknown, effect_names)}",
                "Correct or remove it.",
            )


def about_names(cases: Sequence[Case], trials: Sequence[Trial], steps: Sequence[str]) -> list[str]:
    """Notes on steps that seem misspelt, which would be diagnosed as skipped."""
    taken = [step for trial in trials for step in trial.trace.steps]
    known = {*steps, *(name for step in taken for name in names_of(step))}
    named = (name for case in cases for name in case.steps)
    return [
        f"A case names {name!r:.80}, and no run came to a step, tool or effect of that name.{hint}"
        for name in dict.fromkeys(named)
        if name not in known | effect_names and (hint := suggestion(name, known))
    ]


def about_trials(cases: Sequence[Case], trials: Sequence[Trial]) -> list[str]:
    notes = [
        f"{name} was not called, and gave None. Give its result under `effects`, or pass --live."
        for name in dict.fromkeys(name for trial in trials for name in trial.held_back)
    ]
    notes += [
        f"The stand-in for {name} was never used. It cannot replace a function that is a node, "
        "or is held in a table: the real one then runs."
        for name in dict.fromkeys(name for case in cases for name in case.functions)
        if not any(name in trial.stood_in_for for trial in trials)
    ]
    calls = [call for trial in trials for call in trial.model_calls]
    notes += [
        f"The model {model} has no price, so no cost is given. Set model_prices."
        for model in dict.fromkeys(call["model"] for call in calls if not call["priced"])
    ]
    if any(call["estimated"] for call in calls):
        notes.append("A model reported no usage, so its tokens are estimated.")
    return notes
