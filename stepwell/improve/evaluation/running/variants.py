"""The forms of a skill that are compared: as it is, or with one thing changed."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_core.runnables import RunnableLambda

from stepwell.core.errors import InvalidInputError
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.improve.evaluation.report.figures import CHUNKS, DOCUMENTS
from stepwell.improve.evaluation.running.shelf import Subject
from stepwell.runtime.runs.trace import Trace
from stepwell.skills.reading.document import DOCUMENT
from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.reading.names import suggestion
from stepwell.skills.reading.source import GRAPH

Scope = Literal["chunks", "documents"]

MECHANISMS = ("knowledge", "memory", "procedure")
STEP = "step:"

_SEARCHES = {"knowledge": "retrieve", "memory": "recall"}


@dataclass(frozen=True)
class Variant:
    label: str
    subject: Subject
    change: str = ""
    """What differs from the skill as it is, in a sentence."""
    has_knowledge: bool = True
    has_memories: bool = True
    scope: Scope | None = None
    skipped: frozenset[str] = frozenset()


class NothingToChangeError(Exception):
    """The skill does not have what was to be changed. Its argument says so."""


def removals(given: Sequence[str], steps: Collection[str]) -> list[str]:
    wanted = [each for what in given for each in (MECHANISMS if what == "each" else [what])]
    for what in wanted:
        _check_removal(what, steps)
    return list(dict.fromkeys(wanted))


def _check_removal(what: str, steps: Collection[str]) -> None:
    name = what.removeprefix(STEP)
    if name != what and name not in steps:
        remedy = suggestion(name, steps).strip() or f"Its steps are: {', '.join(steps)}."
        raise InvalidInputError(f"The skill has no step {name!r:.80} to take away.", remedy)
    if name == what and what not in MECHANISMS:
        raise InvalidInputError(
            f"{what!r:.80} cannot be taken away.",
            f"Give {', '.join(MECHANISMS)}, each or {STEP}NAME.",
        )


def without(what: str, subject: Subject, steps: Sequence[str], runs: Sequence[Trace]) -> Variant:
    """The variant with one thing taken away. `runs` are those of the skill as it is."""
    variant = Variant(f"without {what}", subject)
    if what in _SEARCHES:
        _require_search(_SEARCHES[what], runs, f"The {what} was not taken away")
    if what == "knowledge":
        return replace(variant, change="Every retrieval finds nothing.", has_knowledge=False)
    if what == "memory":
        return replace(variant, change="Nothing is known of the user.", has_memories=False)
    if what == "procedure" and subject.skill.pinned and GRAPH not in subject.skill.files:
        change = "The agent has its description and tools, and no instructions or references."
        bare = replace(subject, skill=_uninstructed(subject.skill))
        return replace(variant, change=change, subject=bare)
    skipped = _unusual(steps, runs) if what == "procedure" else [what.removeprefix(STEP)]
    change = f"The graph skips {', '.join(skipped)}"
    reason = ", which at most half of the cases take." if what == "procedure" else "."
    return replace(variant, change=change + reason, skipped=frozenset(skipped))


def scoped(scope: Scope, subject: Subject, runs: Sequence[Trace]) -> Variant:
    given = DOCUMENTS if scope == "documents" else CHUNKS
    _require_search("retrieve", runs, f"The skill was not tried with {given}")
    return Variant(given, subject, f"Every retrieval gives {given}.", scope=scope)


def skipping(graph: CompiledGraph, steps: Collection[str]) -> CompiledGraph:
    """The graph in which these steps do nothing, and their edges are followed."""
    nodes = {
        name: node.copy({"bound": RunnableLambda(lambda _: None)}) if name in steps else node
        for name, node in graph.nodes.items()
    }
    return graph.copy({"nodes": nodes, "auto_validate": False}) if steps else graph


def _require_search(kind: str, runs: Sequence[Trace], consequence: str) -> None:
    """Refuse a variant that changes nothing: it costs, and a model's whims pass for a change."""
    if not any(it["kind"] == kind for run in runs for step in run.steps for it in step.searches):
        raise NothingToChangeError(f"{consequence}: no case came to a {kind}.")


def _unusual(steps: Sequence[str], runs: Sequence[Trace]) -> list[str]:
    """The steps of a graph's branches and fixes. It can lose those, but needs its trunk to run."""
    takers = Counter(
        name
        for trace in runs
        for name in {step.name for step in trace.steps if step.version == trace.run.version}
    )
    if unusual := [name for name in steps if 0 < takers[name] <= len(runs) / 2]:
        return unusual
    raise NothingToChangeError(
        "The procedure was not taken away: no case takes a branch of the top graph that most do "
        f"not. Add such a case, or name a step with --without {STEP}NAME."
    )


def _uninstructed(skill: SkillFolder) -> SkillFolder:
    kept = {
        name: content
        for name, content in skill.files.items()
        if not (name.startswith("references/") or name.lower().endswith(".md"))
    }
    return replace(skill, instructions="", files=kept | {DOCUMENT: b""})
