"""`stepwell init`."""

import os
import shlex
import shutil
import sys
import sysconfig
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel

from stepwell.cli.shared import AsJson, out, report, say
from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.settings import load_settings
from stepwell.skills.reading.names import storable

commands = typer.Typer()

_STARTER = Path(__file__).with_name("starter")
_GITIGNORE = ".gitignore"
_FILES = (
    "skills/expense/graph.py",
    "skills/expense/skill.toml",
    "skills/expense/evals.jsonl",
    "handbook/expenses.md",
    "tests/test_expense.py",
    _GITIGNORE,
)


class NextCommand(BaseModel):
    command: str
    purpose: str


class Project(BaseModel):
    folder: str
    written: list[str]
    kept: list[str]
    next: list[NextCommand]


@commands.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="It is made if need be.")
    ] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a starter project: a skill, a document and a test. No file is overwritten."""
    try:
        written = _write_starter(folder)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot write {storable(str(error.filename or folder))}: {error.strerror}.",
            "Give `stepwell init` a folder that you can write to.",
        ) from None
    kept = [name for name in _FILES if name not in written]
    place = storable(str(folder.absolute()))
    report(Project(folder=place, written=written, kept=kept, next=_next(folder)), as_json, _show)


def _write_starter(folder: Path) -> list[str]:
    # In the package, a real .gitignore would apply to the package.
    contents = {name: (_STARTER / name.lstrip(".")).read_bytes() for name in _FILES}
    present = [name for name in _FILES if os.path.lexists(folder / name)]
    # Half of the starter must not land in a skill of the user's: its skill.toml grants memory.
    for name in present:
        path = folder / name
        if name != _GITIGNORE and not (path.is_file() and path.read_bytes() == contents[name]):
            raise ConflictError(
                f"{storable(str(path))} exists already, so nothing was written.",
                "Move it away, or give `stepwell init` another folder.",
            )
    missing = [name for name in _FILES if name not in present]
    for name in missing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in missing:
        with (folder / name).open("xb") as file:
            file.write(contents[name])
    return missing


def _next(folder: Path) -> list[NextCommand]:
    stepwell = _program("stepwell")
    run = f"{stepwell} run expense --user me --input"
    steps = {}
    if not folder.samefile("."):
        steps[f"cd {_quoted(folder)}"] = "Go to the project"
    with chdir(folder):
        if load_settings().redis_url:
            steps[f"{stepwell} skills publish"] = "Publish to your Redis, where a worker must run"
    steps |= {
        f"{stepwell} knowledge ingest handbook --collection handbook": "Ingest the document",
        f"""{run} '{{"item": "a train ticket", "euros": 40}}'""": "Run the skill",
        f"""{run} '{{"item": "a hotel", "euros": 300}}'""": "This run asks, and says how to answer",
        f"{stepwell} eval expense": "Measure the skill on its cases",
    }
    if not find_spec("pytest"):
        python = shlex.quote(sys.executable)
        pip = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
        steps[f"{pip} pytest"] = "Install pytest"
    steps[_program("pytest")] = "Test the skill, with no services"
    return [NextCommand(command=command, purpose=purpose) for command, purpose in steps.items()]


def _program(name: str) -> str:
    """The bare name only if that starts this environment's program, which need not be active."""
    found = shutil.which(name)
    own = Path(sysconfig.get_path("scripts"), name)
    if found and Path(found).is_absolute() and Path(found).resolve() == own.resolve():
        return name
    return shlex.quote(str(own)) if own.exists() else f"{shlex.quote(sys.executable)} -m {name}"


def _quoted(folder: Path) -> str:
    text = storable(str(folder))
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def _show(project: Project) -> None:
    say(f"A starter project is in {project.folder}:")
    for name in _FILES:
        out.print(f"  {name}" + (" (was there, and is unchanged)" if name in project.kept else ""))
    out.print("\nNext:")
    for step in project.next:
        say(f"  # {step.purpose}", "dim")
        say(f"  {step.command}")
