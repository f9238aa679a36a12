"""`stepwell tune`: train on your own data, and keep the result only if it is better."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.connecting import publish_project, settings_for_skills, with_app
from stepwell.cli.shared import AsJson, err, out, parse_json, print_table, report, say, warn
from stepwell.core.errors import InvalidInputError
from stepwell.models.tuned_folders import require_tune_extra

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp
    from stepwell.improve.tuning.data.approved import Export
    from stepwell.improve.tuning.judging.verdict import Estimate, Verdict
    from stepwell.improve.tuning.progress import Progress

commands = typer.Typer(
    no_args_is_help=True, help="Train a router, an embedder, a reranker or a model."
)

_LOST_HIT_COST = 10
_LINES_A_STAGE = 5

Data = Annotated[list[Path] | None, typer.Option(help="JSON Lines to learn from. May be repeated.")]
Collection = Annotated[str, typer.Option(help="The collection whose queries to learn from.")]
Out = Annotated[Path, typer.Option("--out", help="A new folder for the model, if it is better.")]
Base = Annotated[str, typer.Option(help="The model to start from: on Hugging Face, or a folder.")]
Epochs = Annotated[int, typer.Option(min=1, max=1000, help="Passes over the training data.")]
LearningRate = Annotated[float, typer.Option(help="The size of the largest training step.")]


@commands.command()
def router(
    collection: Annotated[
        str | None,
        typer.Option(help="Learn which queries need this collection, and not which skill applies."),
    ] = None,
    data: Data = None,
    lost_hit_cost: Annotated[
        int, typer.Option(min=1, max=10**6, help="How many saved lookups a lost one outweighs.")
    ] = _LOST_HIT_COST,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to no tuned router.")] = False,
    as_json: AsJson = False,
) -> None:
    """Learn which skill a request is for, or whether a query needs a lookup at all."""
    from stepwell.improve.tuning import lookup_router, skill_router

    async def tune(app: InternalApp) -> Verdict:
        await publish_project(app)
        with _progress_shown() as progress:
            if collection is None:
                return await skill_router.tune(app, data or [], progress)
            return await lookup_router.tune(app, collection, data or [], lost_hit_cost, progress)

    if lost_hit_cost != _LOST_HIT_COST and collection is None:
        raise InvalidInputError("--lost-hit-cost is about lookups.", "Give --collection with it.")
    if reset:
        if data:
            raise InvalidInputError("--reset trains nothing.", "Give either it or --data.")
        if collection is None:
            with_app(skill_router.reset)
        else:
            with_app(lambda app: lookup_router.reset(app, collection))
        report({"reset": True}, as_json, "No tuned router is in use now.")
        return
    user = "Routing" if collection is None else "A retrieve_node with skippable=True"
    _conclude(with_app(tune), as_json, adoption=f"{user} uses it from now on.")


@commands.command()
def embedder(
    collection: Collection,
    folder: Out,
    data: Data = None,
    base: Base = "sentence-transformers/all-MiniLM-L6-v2",
    epochs: Epochs = 1,
    learning_rate: LearningRate = 5e-5,
    as_json: AsJson = False,
) -> None:
    """Teach the embedder which passages answer your queries."""
    verdict = _tune_search("embedder", collection, data, base, folder, epochs, learning_rate)
    adoption = (
        f"To use it, set STEPWELL_EMBEDDER={shlex.quote(str(folder))}, restart the memory service "
        "(`stepwell down`), and run `stepwell memory reindex`. It then embeds every tenant's "
        "knowledge, memories and routing, and only this collection was scored."
    )
    _conclude(verdict, as_json, adoption=adoption)


@commands.command()
def reranker(
    collection: Collection,
    folder: Out,
    data: Data = None,
    base: Base = "cross-encoder/ms-marco-MiniLM-L6-v2",
    epochs: Epochs = 1,
    learning_rate: LearningRate = 3e-5,
    as_json: AsJson = False,
) -> None:
    """Teach a cross-encoder to reorder the best passages."""
    verdict = _tune_search("reranker", collection, data, base, folder, epochs, learning_rate)
    adoption = (
        f"To use it, set STEPWELL_RERANKER={shlex.quote(str(folder))} and restart the memory "
        "service (`stepwell down`). It then reorders every collection, not only this one."
    )
    _conclude(verdict, as_json, adoption=adoption)


@commands.command()
def model(
    skill: Annotated[str | None, typer.Argument(help="Learn from its approved runs.")] = None,
    folder: Annotated[
        Path | None, typer.Option("--out", help="A new folder for the adapter, if it is better.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write the approved runs to this new file. Train nothing.")
    ] = None,
    runs: Annotated[
        list[str] | None, typer.Option("--run", help="Count this run as approved. May be repeated.")
    ] = None,
    data: Data = None,
    against: Annotated[
        str | None,
        typer.Option(help="The provider:model to beat, or base. Default: the one in use."),
    ] = None,
    schema: Annotated[
        str | None, typer.Option(help="JSON or @FILE: the JSON Schema of a valid reply.")
    ] = None,
    base: Base = "HuggingFaceTB/SmolLM2-135M-Instruct",
    epochs: Epochs = 1,
    learning_rate: LearningRate = 5e-4,
    as_json: AsJson = False,
) -> None:
    """Train a LoRA adapter on approved runs, or export them for another trainer."""
    if (export or runs) and not skill:
        raise InvalidInputError("Name the skill whose runs to take: `stepwell tune model SKILL`.")
    if export and skill:
        if folder or data or against or schema:
            raise InvalidInputError(
                "--export trains nothing.", "Leave out --out, --data, --against and --schema."
            )
        _export(skill, runs or [], export, as_json)
        return
    if not (folder and (skill or data)):
        raise InvalidInputError("To train, give a skill or --data FILE, and --out FOLDER.")

    from stepwell.improve.tuning.data.chats import Chat
    from stepwell.improve.tuning.data.examples import read_lines
    from stepwell.improve.tuning.training.recipe import Recipe

    require_tune_extra("Training a model")
    recipe, shape = Recipe(base, folder, epochs, learning_rate), _schema(schema)
    chats = [chat for path in data or () for chat in read_lines(path, Chat)]
    settings = settings_for_skills()
    in_use = settings.model
    if skill:
        approved = _approved(skill, runs or [])
        warn(approved.summary())
        chats += approved.chats
        in_use = approved.model or in_use

    from stepwell.improve.tuning.model import tune_model

    rival = None if against == "base" else against or in_use
    with _progress_shown() as progress:
        verdict = tune_model(
            chats, recipe, in_use=rival, schema=shape, settings=settings, progress=progress
        )
    adoption = f'To use it, put  model = "adapter:{folder}"  in skill.toml and publish.'
    _conclude(verdict, as_json, adoption=adoption)


def _tune_search(
    kind: str,
    collection: str,
    data: list[Path] | None,
    base: str,
    folder: Path,
    epochs: int,
    learning_rate: float,
) -> Verdict:
    from stepwell.improve.tuning.data.pairs import split_pairs
    from stepwell.improve.tuning.judging.search import Search
    from stepwell.improve.tuning.training.recipe import Recipe

    require_tune_extra(f"Tuning the {kind}")
    recipe = Recipe(base, folder, epochs, learning_rate)

    async def tune(app: InternalApp) -> Verdict:
        await publish_project(app)
        pairs = await split_pairs(app, collection, data or [])
        search = await Search.of(app, collection)

        # Only now, so that a fault in the data is reported before torch has been loaded.
        from stepwell.improve.tuning.embedder import tune_embedder
        from stepwell.improve.tuning.reranker import tune_reranker

        with _progress_shown() as progress:
            train = tune_embedder if kind == "embedder" else tune_reranker
            return await train(search, pairs, recipe, progress)

    return with_app(tune)


def _schema(option: str | None) -> dict[str, Any] | None:
    from stepwell.core.json.schemas import check_schema

    if option is None:
        return None
    if not isinstance(schema := parse_json("--schema", option), dict):
        raise InvalidInputError('Give --schema as a JSON object, such as {"type": "object"}.')
    check_schema(schema, "--schema")
    return schema


def _approved(skill: str, runs: list[str]) -> Export:
    from stepwell.improve.tuning.data.approved import approved_chats

    return with_app(lambda app: approved_chats(app, skill, runs))


def _export(skill: str, runs: list[str], file: Path, as_json: bool) -> None:
    approved = _approved(skill, runs)
    approved.write(file)
    counts = {"chats": len(approved.chats), "runs": approved.runs, "left_out": approved.left_out}
    report({"file": file, **counts}, as_json, f"{approved.summary()} Wrote {file}.")


@contextmanager
def _progress_shown() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and a few lines for each in a log."""
    from rich import progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bars = progress.Progress(
        "{task.description}", *columns, console=err, transient=True, disable=not err.is_terminal
    )
    tasks: dict[str, progress.TaskID] = {}
    logged: set[tuple[str, int]] = set()

    def advance(stage: str, done: int, total: int) -> None:
        _notice_interrupt()
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)
        mark = (stage, _LINES_A_STAGE * done // max(total, 1))
        if mark not in logged and not err.is_terminal:
            logged.add(mark)
            err.print(f"{stage}: {done:,} of {total:,}")

    with bars:
        yield advance


def _notice_interrupt() -> None:
    """Under asyncio Ctrl-C waits for the next `await`, and training has none for minutes."""
    with suppress(RuntimeError):  # No event loop runs, so Ctrl-C acts at once.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


def _conclude(verdict: Verdict, as_json: bool, *, adoption: str) -> None:
    """A script that deploys the result can rely on the exit code."""
    report(verdict, as_json, _show_verdict)
    if verdict.adopted:
        (warn if as_json else say)(f"Adopted. {adoption}")
        return
    warn(
        "Not adopted: it is no better than what is in use, so nothing was changed. "
        "More data is the likeliest remedy."
    )
    raise typer.Exit(1)


def _show_verdict(verdict: Verdict) -> None:
    say(
        f"Trained on {verdict.trained_on:,}, and scored on {verdict.held_out:,} others against "
        f"{verdict.against}."
    )
    rows = [
        (it.name, it.cases, f"{it.before.mean:.3f}", f"{it.after.mean:.3f}", _change(it.change))
        for it in verdict.measures
    ]
    print_table(["measure", "cases", "before", "after", "change (95% interval)"], rows)
    deciding = verdict.measures[0]
    if verdict.adopted and deciding.may_be_chance:
        out.print(f"The gain in {deciding.name} may be chance: its interval includes 0.")
    for note in verdict.notes:
        say(note, "dim")


def _change(change: Estimate) -> str:
    return f"{change.mean:+.3f} ({change.low:+.3f} to {change.high:+.3f})"
