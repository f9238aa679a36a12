"""`stepwell skills suggest`, `extract` and `drift`: what recorded runs say about skills."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import settings_for_skills, with_app
from stepwell.cli.shared import AsJson, out, print_table, printable, report, say, warn
from stepwell.cli.skills.skills import Name, Version
from stepwell.core.errors import InvalidInputError
from stepwell.core.files import read_at_most
from stepwell.skills.reading.names import short

if TYPE_CHECKING:
    from stepwell.improve.drift.findings import Comparison
    from stepwell.improve.extraction.draft import Written
    from stepwell.improve.extraction.suggestions import Suggestion

commands = typer.Typer()


@commands.command()
def suggest(
    at_least: Annotated[int, typer.Option(min=1, help="How often work must have recurred.")] = 3,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest runs to read.")] = 500,
    as_json: AsJson = False,
) -> None:
    """Find work that recurs in the assistant's runs, and that no skill does."""
    from stepwell.improve.extraction import suggestions

    found, notes = with_app(lambda app: suggestions.suggest(app, least=at_least, limit=limit))
    report(found, as_json, _show_suggestions)
    for note in notes:
        warn(note)


@commands.command()
def extract(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="RUN|FILE...", help="An agent's runs, or chat transcripts."),
    ],
    name: Annotated[str | None, typer.Option(help="By default, from the requests.")] = None,
    into: Annotated[Path, typer.Option(help="Where the draft's folder goes.")] = Path("drafts"),
    tools: Annotated[Path | None, typer.Option(help="A module with the tools' code.")] = None,
    polish: Annotated[bool, typer.Option("--polish", help="Let a model reword SKILL.md.")] = False,
    as_json: AsJson = False,
) -> None:
    """Draft a skill from recordings of one kind of work. The draft is not published."""
    from stepwell.improve.extraction.draft import Draft
    from stepwell.improve.extraction.sources.runs import read_runs
    from stepwell.improve.extraction.sources.transcripts import MAX_BYTES, read_transcript
    from stepwell.improve.extraction.writing.prose import Polisher

    settings = settings_for_skills()
    polisher = Polisher(settings) if polish else None
    ids = [each for each in sources if re.fullmatch(r"[\w-]+", each) and not os.path.lexists(each)]
    recordings, origin = with_app(lambda app: read_runs(app, ids)) if ids else ([], None)
    for file in dict.fromkeys(each for each in sources if each not in ids):
        recordings += read_transcript(Path(file))
    module = read_at_most(tools, MAX_BYTES) if tools else None
    draft = Draft(recordings, name=name, origin=origin, tools=module)
    if (into / draft.name).resolve().is_relative_to(Path("skills").resolve()):
        raise InvalidInputError(
            "The next run would publish a draft in ./skills.",
            "Write it elsewhere, and move it there once you have read it.",
        )
    if polisher:
        asyncio.run(draft.polish(polisher))
    report(draft.write(into), as_json, _show_draft)


@commands.command()
def drift(name: Name, version: Version = None, as_json: AsJson = False) -> None:
    """Say at which steps a version's recent runs differ from its earlier ones."""
    from stepwell.improve.drift.findings import compare

    comparison = with_app(lambda app: compare(app, name, version))
    report(comparison.findings, as_json, lambda _: _show_drift(comparison))


def _show_suggestions(suggestions: list[Suggestion]) -> None:
    if not suggestions:
        say("No work with tools recurs in the assistant's runs without a skill for it.")
    for each in suggestions:
        say(f"{each.name}: {each.count} times, {each.tokens:,} tokens", "bold")
        say(f"  Steps: {', '.join(each.steps)}")
        for request in each.requests[:3]:
            say(f"  Asked: {request}")
        say(f"  {shlex.join(['stepwell', 'skills', 'extract', '--name', each.name, *each.runs])}")


def _show_draft(draft: Written) -> None:
    recordings = f"{draft.recordings} recording{'s' * (draft.recordings > 1)}"
    say(f"Drafted {draft.name} from {recordings}, in {draft.path}: {', '.join(draft.files)}")
    for note in draft.notes:
        say(f"  {note}", "yellow")
    say("It is not published. Read it, since redaction can miss a name, and then:")
    for command in ("skills check", "eval", "skills publish"):
        say(f"  stepwell {command} {shlex.quote(draft.path)}")


def _show_drift(comparison: Comparison) -> None:
    from stepwell.improve.drift.rises import LEAST_EARLIER

    version, runs, findings = comparison
    too_few = f", and rates need more than {LEAST_EARLIER}" if runs <= LEAST_EARLIER else ""
    ended = f"{runs:,} ended run{'s' * (runs != 1)}"
    out.print(printable(f"{version.name} {short(version.digest)}: {ended}{too_few}."))
    print_table(
        ["step", "kind", "since", "evidence"],
        ([f.step, f.kind, f"{f.since.astimezone():%Y-%m-%d %H:%M}", f.evidence] for f in findings),
        empty="No drift.",
        whole=["kind"],
    )
    for finding in findings:
        if finding.runs:
            say(f"A failure at {finding.step}: `stepwell runs trace {finding.runs[0]}`")
