"""The cases of an evaluation, as a skill's `evals.jsonl` holds them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.plain import strictly_plain
from stepwell.core.text import decode_text
from stepwell.runtime.trace import Step, Trace
from stepwell.skills.names import suggestion

EVALS = "evals.jsonl"
MAX_BYTES = 32 * 2**20

CALLS = "$calls"
"""`{"$calls": [first, second]}` stands in for each call in turn. The last one repeats."""
RAISE = "$raise"
"""`{"$raise": "KeyError", "arguments": ["x"]}` stands in for a call that fails."""
FIRST, AFTER = "$first", "$after"
"""`{"$first": a, "$after": {"migrate": b}}` gives `b` once a call of `migrate` has succeeded."""


class Case(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str | None = None
    input: Any
    expected: Any
    """What the output must contain. It alone decides whether the case passes."""
    memories: list[str | dict[str, Any]] = []
    """What is known of the user: texts, or dicts with `text` and perhaps `kind` and `key`.

    Each should be recalled, unless its `needed` is false.
    """
    answers: list[Any] | dict[str, Any] = []
    """In order, or by a part of their question."""
    effects: dict[str, Any] = {}
    """By the name of an effect or a tool, the result that stands in for calling it."""
    functions: dict[str, Any] = {}
    """The same for plain functions of the skill, by `module.function`."""
    sources: list[str] = []
    """The documents that should be retrieved, by `Passage.source`."""
    quotes: list[str] = []
    """Texts that the retrieved passages should hold, since a document may have many."""
    steps: list[str] = []
    """The steps, tools or effects that the run should come to, in this order."""
    user: str = "eval-user"
    groups: list[str] = []
    context: Any = None


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise NotFoundError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return parse_cases(data, str(path))


def parse_cases(data: bytes, name: str = EVALS) -> list[Case]:
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"{name} is past the limit of {MAX_BYTES:,} bytes. Split it.")
    # Not `splitlines`, which also breaks at characters that JSON allows inside a text.
    lines = enumerate(decode_text(data, name).split("\n"), 1)
    return [_parse(line, f"{name}, line {number}") for number, line in lines if line.strip()]


def format_cases(cases: Iterable[Case]) -> bytes:
    lines = (json.dumps(c.model_dump(exclude_defaults=True), ensure_ascii=False) for c in cases)
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")


def write_cases(
    path: str | os.PathLike[str], cases: Iterable[Case], *, append: bool = False
) -> None:
    """In one rename, so that a failure leaves the earlier cases as they were."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        earlier = decode_text(target.read_bytes(), str(path)) if append and target.exists() else ""
        kept = f"{earlier.rstrip()}\n" if earlier.strip() else ""
        draft.write_bytes(kept.encode() + format_cases(cases))
        draft.replace(target)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def case_from_trace(trace: Trace, *, name: str | None = None) -> Case:
    """A case that expects what the run gave. It holds the user's data, unredacted.

    A trace has the results of an agent's tools, and not those of a graph's effects.
    """
    run = trace.run
    if run.status != "succeeded":
        raise ConflictError(
            f"Run {run.id} is {run.status}, so it has no output to expect. Choose one that "
            "succeeded, or write the case by hand."
        )
    passages = (passage for step in trace.steps for passage in step.passages)
    return Case(
        name=name,
        input={} if trace.input is None else trace.input,
        expected=reply_of(run.output) or _lasting(run.output),
        memories=list(_known_before(trace.steps)),
        answers=[answer.value for answer in trace.answers if not answer.timed_out],
        effects={tool: in_turn(results) for tool, results in _tool_results(trace.steps).items()},
        sources=list(dict.fromkeys(passage["source"] for passage in passages)),
        steps=[step for step, _ in groupby(steps_taken(trace.steps))],
    )


def in_turn(results: Sequence[Any]) -> Any:
    """The stand-in that gives these results, one a call."""
    return results[0] if all(each == results[0] for each in results) else {CALLS: list(results)}


def reply_of(output: Any) -> str | None:
    """The last thing said, if the output is a conversation."""
    match output:
        case {"messages": [*_, {"content": str() as text}]}:
            return text
        case {"messages": [*_, {"content": list() as blocks}]}:
            return "".join(b.get("text", "") if isinstance(b, dict) else str(b) for b in blocks)
    return None


def steps_taken(steps: Iterable[Step]) -> list[str]:
    """The steps that finished. For an agent, whose steps are all alike, the tools it called."""
    finished = [step for step in steps if step.status == "finished"]
    names = {step.name for step in finished}
    if "model" in names and names <= {"model", "tool", "summarise", "route", "activate"}:
        return [message["name"] for message in tool_messages(finished)]
    return [step.name for step in finished]


def tool_messages(steps: Iterable[Step]) -> Iterator[Mapping[str, Any]]:
    for step in steps:
        match step.name, step.update:
            case "tool", {"messages": [{"name": str(), "content": _} as message]}:
                yield message


def _lasting(output: Any) -> Any:
    """Without memories and passages, whose ids and scores differ from one run to the next."""

    def is_context(value: Any) -> bool:
        match value:
            case [{"id": _, "text": _, "score": _}, *_]:
                return True
        return False

    if isinstance(output, dict):
        return {key: value for key, value in output.items() if not is_context(value)}
    return output


def _tool_results(steps: Sequence[Step]) -> dict[str, list[Any]]:
    results = defaultdict(list)
    for message in tool_messages(step for step in steps if step.effects):
        if message["name"] not in ("recall", "remember", "retrieve", "read_file", "find_skill"):
            results[message["name"]].append(message["content"])
    return results


def _known_before(steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
    seen = {memory["id"] for step in steps for memory in step.remembered}
    for memory in (memory for step in steps for memory in step.memories):
        if memory["id"] not in seen:
            seen.add(memory["id"])
            yield {field: memory[field] for field in ("text", "kind", "key") if field in memory}


def _parse(line: str, place: str) -> Case:
    try:
        return Case.model_validate(strictly_plain(json.loads(line), "It", MAX_BYTES))
    except ValidationError as error:
        fault = _explain(error.errors()[0])
    except InvalidInputError as error:
        fault = str(error)
    except (ValueError, RecursionError) as error:
        fault = f"It is not JSON ({getattr(error, 'msg', 'too large')}). {_SHAPE}"
    raise InvalidInputError(f"{place}: {fault}")


_SHAPE = 'Write one case on each line, as in {"input": {...}, "expected": {...}}.'


def _explain(fault: ErrorDetails) -> str:
    if not fault["loc"]:
        return f"It is no case. {_SHAPE}"
    field = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"The case has no {field!r}. {_SHAPE}"
    if fault["type"] == "extra_forbidden":
        known = Case.model_fields
        remedy = suggestion(field, known) or f" The fields are: {', '.join(known)}."
        return f"Unknown field {field!r:.80}.{remedy}"
    return f"{field!r} {fault['msg'].removeprefix('Input ')}, not {fault['input']!r:.80}."
