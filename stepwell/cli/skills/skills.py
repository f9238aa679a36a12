"""`stepwell skills`: the library, from the command line."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from datetime import datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from stepwell.cli.connecting import settings_for_skills, stdout_kept_clean, with_app
from stepwell.cli.improve.evaluate import Cases, Threshold, passing_version
from stepwell.cli.improve.replay import Gate, unchanging_version
from stepwell.cli.shared import AsJson, out, print_table, report, say, warn
from stepwell.skills.reading.names import short

if TYPE_CHECKING:
    from stepwell import CanaryReport
    from stepwell.client.internal.app import InternalApp
    from stepwell.client.skills import Skills
    from stepwell.skills.checks.checking import Report
    from stepwell.skills.library.differences import Difference
    from stepwell.skills.library.publishing import Publication
    from stepwell.skills.library.version import Change, SkillVersion
    from stepwell.skills.routing.router import Route

T = TypeVar("T")

commands = typer.Typer(no_args_is_help=True, help="Publish, review and find skills.")

Folder = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DIR]",
        help="A skill, a folder of skills or a langgraph.json project. By default ./skills.",
        show_default=False,
    ),
]
Name = Annotated[str, typer.Argument(help="The skill's name.")]
Version = Annotated[str | None, typer.Argument(help="A digest, or its start.", show_default=False)]
Note = Annotated[str | None, typer.Option(help="Why, for the skill's history.")]
By = Annotated[str | None, typer.Option(help="Who, if not the login name.")]


def _percent(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise typer.BadParameter("Give a percentage, such as 10 or 2.5.") from None


Percent = Annotated[
    float | None,
    typer.Option(
        parser=_percent,
        metavar="PERCENT",
        help="Give it only this share of new threads, beside the live version.",
    ),
]

_STATUS_LINES = {
    "live": "is live",
    "pending": "waits for review: `stepwell skills approve {}`",
    "superseded": "is not the live version: `stepwell skills rollback {}` makes it so",
    "withdrawn": "stays withdrawn: change it, or run `stepwell skills approve {} --canary PERCENT`",
    "retired": "stays retired: change it, or run `stepwell skills rollback {}`",
}
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Switch(StrEnum):
    ON = "on"
    OFF = "off"


@commands.command()
def publish(
    folder: Folder = None,
    by: By = None,
    note: Note = None,
    canary: Percent = None,
    as_json: AsJson = False,
) -> None:
    """Store new versions, and make them live unless review is required."""
    from stepwell.skills.library.publishing import PublishError

    try:
        results = _ask(lambda skills: skills.publish(folder, by=by, note=note, canary=canary))
    except PublishError as error:
        report(error.results, as_json, _show_publications)
        raise
    report(results, as_json, _show_publications)


@commands.command("list")
def list_skills(
    retired: Annotated[bool, typer.Option("--retired", help="Include retired skills.")] = False,
    as_json: AsJson = False,
) -> None:
    """List live versions, canaries, and those that wait for review."""
    report(_ask(lambda skills: skills.list(retired=retired)), as_json, _show_library)


@commands.command()
def show(name: Name, version: Version = None, as_json: AsJson = False) -> None:
    """Show a skill, its versions with their feedback, and who changed what."""

    async def gather(app: InternalApp) -> dict[str, Any]:
        return dict(await app.skills.get(name, version)) | {
            "versions": await app.skills.versions(name),
            "history": await app.skills.history(name),
            "feedback": await app.runs.feedback_by_version(name),
        }

    report(with_app(gather), as_json, _show_skill)


@commands.command()
def check(
    folder: Folder = None,
    imports: Annotated[
        bool | None,
        typer.Option(
            "--import/--no-import",
            help="Import each graph.py, which RUNS ITS CODE. On unless review is required.",
            show_default=False,
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report what publishing would refuse, and give hints. For others' code, use --no-import."""
    from stepwell.client.inspector import inspect
    from stepwell.skills.checks.checking import check_skills

    settings = settings_for_skills()
    imports = not settings.require_review if imports is None else imports
    inspector = partial(inspect, seconds=settings.import_seconds) if imports else None
    with stdout_kept_clean():
        reports = asyncio.run(check_skills(folder, inspector))
    report(reports, as_json, _show_reports)
    if not all(each.ok for each in reports):
        raise typer.Exit(1)


@commands.command()
def route(text: Annotated[str, typer.Argument(help="A request.")], as_json: AsJson = False) -> None:
    """Say which skill fits a request, if any does."""
    report(_ask(lambda skills: skills.route(text)), as_json, _show_route)


@commands.command()
def diff(name: Name, old: Version = None, new: Version = None, as_json: AsJson = False) -> None:
    """Show what waits for review, or else the last change. It runs none of the skill's code."""
    report(_ask(lambda skills: skills.diff(name, old, new)), as_json, _show_difference)


@commands.command()
def approve(
    name: Name,
    version: Version = None,
    by: By = None,
    note: Note = None,
    canary: Percent = None,
    threshold: Threshold = None,
    cases: Cases = None,
    replay: Gate = None,
    as_json: AsJson = False,
) -> None:
    """Import a version that waits for review, and make it live if its cases meet --threshold."""
    if replay:
        version = unchanging_version(name, version, replay)
    if cases or threshold is not None:
        version = passing_version(name, version, cases, 1 if threshold is None else threshold)
    live = _ask(lambda skills: skills.approve(name, version, by=by, note=note, canary=canary))
    report(live, as_json, _standing(live))


@commands.command()
def canary(name: Name, as_json: AsJson = False) -> None:
    """Compare a skill's canary with its live version, by failures, feedback, cost and time."""
    report(_ask(lambda skills: skills.canary(name)), as_json, _show_canary)


@commands.command()
def share(
    name: Name,
    percent: Annotated[
        float, typer.Argument(parser=_percent, metavar="PERCENT", help="Its new share.")
    ],
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Change the canary's share of new threads. No thread changes sides."""
    version = _ask(lambda skills: skills.share(name, percent, by=by, note=note))
    report(version, as_json, _standing(version))


@commands.command()
def promote(name: Name, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """Make the canary live."""
    version = _ask(lambda skills: skills.promote(name, by=by, note=note))
    report(version, as_json, _standing(version))


@commands.command()
def withdraw(name: Name, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """End the canary. Its threads go on with the live version."""
    version = _ask(lambda skills: skills.withdraw(name, by=by, note=note))
    report(version, as_json, _standing(version))


@commands.command()
def reject(
    name: Name, version: Version = None, by: By = None, note: Note = None, as_json: AsJson = False
) -> None:
    """Refuse a version that waits for review. Its code never runs."""
    rejected = _ask(lambda skills: skills.reject(name, version, by=by, note=note))
    report(rejected, as_json, f"{rejected.name} {short(rejected.digest)} is rejected")


@commands.command()
def pending(as_json: AsJson = False) -> None:
    """List every version that waits for review."""
    versions = _ask(lambda skills: skills.pending())
    report(versions, as_json, _show_library if versions else "No version waits for review.")


@commands.command()
def rollback(
    name: Name, version: Version = None, by: By = None, note: Note = None, as_json: AsJson = False
) -> None:
    """Make the previous version live, or the one that is named. During a canary, withdraw that."""
    live = _ask(lambda skills: skills.rollback(name, version, by=by, note=note))
    report(live, as_json, f"{live.name} {short(live.digest)} is live")


@commands.command()
def retire(
    name: Name, version: Version = None, by: By = None, note: Note = None, as_json: AsJson = False
) -> None:
    """Refuse new runs of a skill, or of one version. Runs in flight carry on."""
    versions = _ask(lambda skills: skills.retire(name, version, by=by, note=note))
    report(versions, as_json, _show_library)


@commands.command()
def review(
    switch: Annotated[Switch | None, typer.Argument(show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Show or set whether new versions wait for approval, for the whole deployment."""
    required = _ask(lambda skills: skills.review(None if switch is None else switch is Switch.ON))
    state = "on" if required else "off"
    report({"required": required}, as_json, f"Review is {state}.")


def _ask(question: Callable[[Skills], Awaitable[T]]) -> T:
    with stdout_kept_clean():
        return with_app(lambda app: question(app.skills))


def _when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def _standing(version: SkillVersion) -> str:
    subject = f"{version.name} {short(version.digest)}"
    if version.canary and version.status == "canary":
        return f"{subject} {_as_canary(version.canary.percent)}"
    return f"{subject} is {version.status}"


def _as_canary(percent: float) -> str:
    return f"is the canary, with {percent:g}% of new threads"


def _show_canary(found: CanaryReport | None) -> None:
    from stepwell.client.internal.values import canary_rows

    if found is None:
        say("The skill has no canary. `stepwell skills show` says what became of one that it had.")
        return
    canary, live = short(found.canary.digest), short(found.live.digest)
    say(f"{found.skill} {canary} {_as_canary(found.percent)}, since {_when(found.since)}.", "bold")
    print_table(["", f"canary {canary}", f"live {live}"], canary_rows(found))


def status_line(result: Publication) -> str:
    """Whether a published skill is live, and if not, what would make it so."""
    if result.digest is None or result.status is None:
        return f"{result.name} is refused"
    subject = f"{result.name} {short(result.digest)}"
    if result.percent:
        return f"{subject} {_as_canary(result.percent)}"
    return f"{subject} {_STATUS_LINES[result.status].format(subject)}"


def _show_publications(results: list[Publication]) -> None:
    for result in results:
        if result.digest and result.status == "live" and not result.changed:
            say(f"{result.name} {short(result.digest)} is unchanged")
        else:
            say(status_line(result), "red" if result.error else "")
        for warning in result.warnings:
            warn(f"  {warning}", "yellow")


def _show_library(versions: list[SkillVersion]) -> None:
    print_table(
        ["skill", "version", "status", "description"],
        (
            [v.name, short(v.digest), v.status + ("" if v.pinned else ", unpinned"), _brief(v)]
            for v in versions
        ),
        empty="There are no skills. Add some with `stepwell skills publish`.",
    )


def _brief(version: SkillVersion) -> str:
    text = " ".join(version.description.split())
    return text if len(text) <= 80 else f"{text[:77]}..."


def _show_skill(skill: dict[str, Any]) -> None:
    say(f"{skill['name']} {short(skill['digest'])}, {skill['status']}", "bold")
    say(skill["description"])
    facts = {
        "input": list((skill["input_schema"] or {}).get("properties", ())),
        "steps": skill["steps"],
        "unpinned project": skill["project"],
        **skill["manifest"].model_dump(exclude_defaults=True),
    }
    for label, value in facts.items():
        if value:
            say(f"  {label} = {json.dumps(value, ensure_ascii=False)}")
    out.print()
    print_table(
        ["version", "status", "published", "author", "note"],
        ([short(v.digest), v.status, _when(v.time), v.author, v.note] for v in skill["versions"]),
    )
    if rated := [(v, it) for v in skill["versions"] if (it := skill["feedback"].get(v.digest))]:
        out.print()
        print_table(
            ["version", "rated runs", "negative", "mean score"],
            (
                [short(v.digest), f"{it.rated:,}", f"{it.negative:,}", f"{it.mean:.2f}"]
                for v, it in rated
            ),
        )
    if decisions := [it for it in skill["history"] if it.action != "publish" or it.percent]:
        out.print()
        print_table(
            ["version", "action", "time", "by", "note"],
            ([short(c.digest), _action(c), _when(c.time), c.by, c.note] for c in decisions),
        )


def _action(change: Change) -> str:
    return f"{change.action} {change.percent:g}%" if change.percent else change.action


def _show_reports(reports: list[Report]) -> None:
    for each in reports:
        if each.error or each.warnings:
            say(f"{each.name} ({each.path})", "bold")
        if each.error:
            say(f"  {each.error}", "red")
        for warning in each.warnings:
            say(f"  {warning}", "yellow")
    refused, hinted = sum(not r.ok for r in reports), sum(bool(r.warnings) for r in reports)
    say(f"{len(reports)} checked, {refused} refused, {hinted} with warnings.")


def _show_route(route: Route) -> None:
    say(route.skill or f"No skill applies: none scores {route.threshold:g} or more.", "bold")
    rows = ([name, f"{score:.2f}"] for name, score in route.scores.items())
    print_table(["skill", "score"], rows, empty="The library has no live skills.")


def _show_difference(difference: Difference) -> None:
    old = short(difference.old) if difference.old else "nothing"
    say(f"{difference.name}: from {old} to {short(difference.new)}", "bold")
    for file in difference.files:
        say(f"\n{file.path} ({file.change})", "bold")
        for line in file.patch.split("\n"):
            say(line, _PATCH_STYLES.get(line[:1], ""))
