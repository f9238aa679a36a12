"""The draft's `graph.py`. Whatever was recorded is a literal or a vetted name by now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stepwell.improve.extraction.procedure import Decision, Fix, Input, Procedure, Step, Value
from stepwell.improve.extraction.syntax import annotation, is_name, literal

POLLS, POLL_SECONDS = 60, 5

_INDENT = "    "
_WIDTH = 100

_MODULE = '''\
"""Drafted from recorded work. SKILL.md describes the steps, and skill.toml grants the tools."""

{imports}


class Request(TypedDict):
{inputs}


class Result(TypedDict):
    steps: list[str]
    result: Any


@entrypoint()
async def graph(request: Request) -> Result:
    step = Steps()
{body}
    return {{"steps": step.taken, "result": step.last_result}}
'''


def render_graph(procedure: Procedure) -> str:
    body = "\n".join(_block(procedure.steps, _INDENT))
    inputs = "\n".join(_INDENT + _field(input) for input in procedure.inputs)
    inputs = inputs or f'{_INDENT}"""It takes no input."""'
    return _MODULE.format(imports=_imports(inputs + body), inputs=inputs, body=body)


def _imports(code: str) -> str:
    def used(*names: str) -> list[str]:
        return [name for name in names if name in code]

    ours = ", ".join(used("ToolError", "current_run", "pause_for"))
    groups: list[list[str | bool]] = [
        [
            "os.getenv(" in code and "import os",
            f"from typing import {', '.join(['Any', *used('NotRequired'), 'TypedDict'])}",
        ],
        ["from langgraph.func import entrypoint"],
        [ours and f"from stepwell import {ours}"],
        [
            "from .steps import Steps" + (", needed" if "needed(" in code else ""),
            "word_after(" in code and "from .words import word_after",
        ],
    ]
    paragraphs = ("\n".join(str(line) for line in group if line) for group in groups)
    return "\n\n".join(filter(None, paragraphs))


def _field(input: Input) -> str:
    kind = annotation(input.values.values())
    return f"{input.name}: {kind if input.is_required else f'NotRequired[{kind}]'}"


def _block(steps: Sequence[Step | Decision], indent: str) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Decision):
            yield f"{indent}if {step.condition}:"
            yield from _block(step.steps, indent + _INDENT)
            if step.otherwise:
                yield f"{indent}else:"
                yield from _block(step.otherwise, indent + _INDENT)
        elif step.for_each:
            item, items = step.for_each
            yield f"{indent}for {item} in {items.code}:"
            yield from _block([replace(step, for_each=None)], indent + _INDENT)
        elif step.until:
            yield from _waiting(step, indent)
        elif step.error:
            yield from _with_fixes(step, step.error.name, indent)
        else:
            yield from _call(step, indent)


def _waiting(step: Step, indent: str) -> Iterator[str]:
    inner = indent + _INDENT
    yield f"{indent}for _ in range({POLLS}):"
    yield from _call(step, inner)
    yield f"{inner}if {step.until}:"
    yield f"{inner}{_INDENT}break"
    yield f"{inner}pause_for({POLL_SECONDS})"
    yield f"{indent}else:"
    yield f"{inner}raise TimeoutError({literal(f'Gave up waiting on {step.tool}.')})"


def _with_fixes(step: Step, error: str, indent: str) -> Iterator[str]:
    inner, first = indent + _INDENT, step.fixes[0]
    yield f"{indent}try:"
    yield from _call(step, inner)
    is_read = first.phrase or (step.error and step.error.read)
    yield f"{indent}except ToolError{f' as {error}' if is_read else ''}:"
    if len(step.fixes) == 1:
        if first.phrase:
            yield f"{inner}if {literal(first.phrase)} not in str({error}):"
            yield f"{inner}{_INDENT}raise"
        yield from _fix(step, first, inner)
        return
    for fix in step.fixes:
        test = f"{'if' if fix is first else 'elif'} {literal(fix.phrase)} in str({error})"
        yield f"{inner}{test if fix.phrase else 'else'}:"
        yield from _fix(step, fix, inner + _INDENT)
    if step.fixes[-1].phrase:
        yield f"{inner}else:"
        yield f"{inner}{_INDENT}raise"


def _fix(step: Step, fix: Fix, indent: str) -> Iterator[str]:
    if fix.retry is None:
        going_on = f"{step.result.name} = None" if step.result.read else "pass"
        yield f"{indent}{going_on}  # The recordings went on without it."
        return
    if fix.only_waits(step):
        yield f"{indent}pause_for({POLL_SECONDS})"
    yield from _block([*fix.steps, fix.retry], indent)


def _call(step: Step, indent: str) -> Iterator[str]:
    start = f"{indent}{f'{step.result.name} = ' if step.result.read else ''}await step("
    parts = [literal(step.tool), *(_argument(*each) for each in step.arguments.items())]
    joined, inner = ", ".join(parts), indent + _INDENT
    if len(start + joined) < _WIDTH:
        yield f"{start}{joined})"
        return
    yield start
    yield from (
        [inner + joined] if len(inner + joined) <= _WIDTH else (f"{inner}{p}," for p in parts)
    )
    yield f"{indent})"


def _argument(key: str, value: Value) -> str:
    entry = f"{{{literal(key)}: {value.code}}}"
    if value.only_if:
        return f"**({entry} if {value.only_if} else {{}})"
    return f"{key}={value.code}" if is_name(key) else f"**{entry}"
