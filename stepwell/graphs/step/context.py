"""How a step reaches memory and knowledge: always as the run's user, and within its grants."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from stepwell.config import limits
from stepwell.core.errors import GrantError
from stepwell.core.json.plain import check_size, fingerprint
from stepwell.core.memories import Memory, MemoryKind, Provenance, TurnDict
from stepwell.core.passages import Passage
from stepwell.graphs.journal.attempt import Attempt, active, current_attempt
from stepwell.graphs.journal.observing import observed
from stepwell.graphs.step.context_block import ContextBlock, Turn, assemble
from stepwell.graphs.step.grants import require_collection, require_memory

Scope = Literal["chunks", "documents", "auto"]

TRACED_CHARACTERS = 2000


async def recall(
    query: str, *, k: int = 5, kind: MemoryKind | None = None, as_of: datetime | None = None
) -> list[Memory]:
    """Find the `k` memories of the run's user and groups that bear most on `query`.

    It searches what holds now, or held `as_of`. Without a `memory` grant it raises `GrantError`.
    """
    attempt = current_attempt("recall()")
    require_memory(attempt, "read")
    options = {"k": k, "kind": kind, "as_of": as_of}
    with observed("recall") as span, attempt.looking_up():
        memories = await attempt.host.memories.recall(query, **options)
        span.set({"stepwell.found": len(memories)})
    await _restrict(attempt, [[memory.group] for memory in memories if memory.group])
    attempt.note_lookup("recall", {"query": query, **options}, map(_without_score, memories))
    attempt.trace("recall", query=query[:TRACED_CHARACTERS], memories=list(map(_cite, memories)))
    return memories


async def remember(
    text: str,
    *,
    kind: MemoryKind = "fact",
    key: str | None = None,
    valid_from: datetime | None = None,
    expires_at: datetime | None = None,
    metadata: Mapping[str, object] | None = None,
    group: str | None = None,
) -> Memory:
    """Keep something about the run's user, or one of their groups. A replay keeps it once.

    It supersedes an earlier memory with the same `key`. Without the grant `memory = "write"` it
    raises `GrantError`.
    """
    attempt = current_attempt("remember()")
    require_memory(attempt, "write")
    _refuse_recalled(attempt, text)
    memory = await attempt.host.memories.remember(
        text,
        kind=kind,
        key=key,
        valid_from=valid_from,
        expires_at=expires_at,
        metadata=metadata,
        group=group,
        provenance=_provenance(attempt),
        write_id=fingerprint(attempt.call_key("remember", text, kind, key, group)),
    )
    await _restrict(attempt, [[memory.group]] if memory.group else [])
    attempt.trace("remember", memories=[_cite(memory)])
    return memory


async def remember_turns(
    turns: Iterable[TurnDict | Mapping[str, object]], *, conversation: str | None = None
) -> list[Memory]:
    """Keep the turns of a conversation, by default the thread's, as memories of the run's user.

    Without the grant `memory = "write"` it raises `GrantError`.
    """
    attempt = current_attempt("remember_turns()")
    require_memory(attempt, "write")
    said = list(turns)
    _refuse_recalled(attempt, said)
    memories = await attempt.host.memories.remember_turns(
        said,
        conversation=conversation or attempt.host.run.thread,
        provenance=_provenance(attempt),
        write_id=fingerprint(attempt.call_key("remember_turns", said, conversation)),
    )
    attempt.trace("remember", memories=list(map(_cite, memories)))
    return memories


async def retrieve(
    collection: str,
    query: str,
    *,
    k: int = 5,
    where: Mapping[str, object] | None = None,
    scope: Scope = "chunks",
    budget: int | None = None,
) -> list[Passage]:
    """Find the `k` best passages that the run's user may read and whose metadata matches `where`.

    `scope="documents"` gives whole documents, and `"auto"` does if they fit `budget` tokens. A
    collection that the skill is not granted raises `GrantError`.
    """
    attempt = current_attempt("retrieve()")
    require_collection(attempt, collection)
    options = {"k": k, "where": where, "scope": scope, "budget": budget}
    with observed(f"retrieve {collection}") as span, attempt.looking_up():
        passages = await attempt.host.knowledge.retrieve(collection, query, **options)
        span.set({"stepwell.found": len(passages)})
    await _restrict(attempt, [passage.groups for passage in passages if passage.groups])
    asked = {"collection": collection, "query": query, **options}
    attempt.note_lookup("retrieve", asked, map(_without_score, passages))
    attempt.host.drift_sample.read(attempt.sampled_as, collection, passages)
    attempt.trace("retrieve", query=query[:TRACED_CHARACTERS], passages=list(map(_cite, passages)))
    return passages


async def skips_lookup(collection: str, query: str) -> bool:
    """Whether the collection's tuned router finds the query needless. The trace then says so."""
    attempt = current_attempt("retrieve()")
    require_collection(attempt, collection)
    if why := await attempt.host.knowledge.skip(collection, query):
        cut = query[:TRACED_CHARACTERS]
        attempt.trace("lookup_skipped", collection=collection, query=cut, **why)
    return bool(why)


def build_context(
    *,
    memories: Iterable[Memory] = (),
    passages: Iterable[Passage] = (),
    turns: Iterable[Turn] = (),
    budget: int = 4000,
) -> ContextBlock:
    """Put memories, passages and recent turns into one text for a prompt, within `budget` tokens.

    What does not fit is left out, and shows in the trace.
    """
    block = assemble(memories=memories, passages=passages, turns=turns, budget=budget)
    if attempt := active.get():
        cited = block.citations.values()
        attempt.trace(
            "context",
            memories=[_cite(item) for item in cited if isinstance(item, Memory)],
            passages=[_cite(item) for item in cited if isinstance(item, Passage)],
            dropped=block.dropped,
        )
    return block


async def _restrict(attempt: Attempt, choices: list[list[str]]) -> None:
    """Before the step, or its trace, gets what only these groups may read."""
    if choices and attempt.host.restrict:
        await attempt.host.restrict(choices)


def _refuse_recalled(attempt: Attempt, value: object) -> None:
    check_size(value, "What the step remembers", limits.STATE_BYTES)
    _refuse_each_recalled(attempt, value)


def _refuse_each_recalled(attempt: Attempt, value: object) -> None:
    if isinstance(value, Memory | Passage | ContextBlock):
        raise attempt.error(
            "it tried to remember something that was recalled or retrieved, and is kept already.",
            "Write what this run has learned in a sentence of its own.",
            GrantError,
        )
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _refuse_each_recalled(attempt, part)


def _provenance(attempt: Attempt) -> Provenance:
    run = attempt.host.run
    return Provenance(run=run.id, step=attempt.step.name, skill=run.skill, version=run.version)


def _without_score(item: Memory | Passage) -> dict[str, Any]:
    return item.model_dump(exclude={"score"})


def _cite(item: Memory | Passage) -> dict[str, Any]:
    fields = {"id", "kind", "key", "group", "collection", "source", "heading", "page", "score"}
    cited = item.model_dump(mode="json", include=fields, exclude_none=True)
    return cited | {"text": item.text[:TRACED_CHARACTERS]}
