"""`stepwell files`, and the files of `stepwell run`.

A model or a command may have chosen any name in a workspace, so none reaches the terminal or the
disk as it is.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer
from rich.filesize import decimal

from stepwell.cli.connecting import with_app
from stepwell.cli.shared import AsJson, print_table, report, say, warn
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.files import writing

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp
    from stepwell.client.internal.values import File

commands = typer.Typer(no_args_is_help=True, help="Put files into a thread, and get them out.")

Thread = Annotated[str, typer.Argument(help="The thread's id.")]

_FOLDER_FOR_ALL = Path("workspace")
"""Not the current one, where a new `.env` or `skills/` would count."""
_SUMMARISED = 20


@commands.command("list")
def list_files(thread: Thread, as_json: AsJson = False) -> None:
    """List a thread's files."""
    report(with_app(lambda app: app.files.list(thread)), as_json, _show_files)


@commands.command()
def get(
    thread: Thread,
    path: Annotated[
        str | None, typer.Argument(help="A file or a folder in the thread. By default all files.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="PATH",
            help="Where to, or - for stdout. By default its name, or ./workspace for all files.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace local files.")] = False,
    as_json: AsJson = False,
) -> None:
    """Copy files from a thread to this machine."""
    if out == Path("-"):
        if path is None or as_json:
            raise InvalidInputError("Stdout takes one file.", "Name one, and leave out --json.")
        return with_app(lambda app: _print_file(app, thread, path))

    async def work(app: InternalApp) -> list[dict[str, object]]:
        targets = _targets(thread, await app.files.list(thread), path, out)
        for target in targets.values():
            if not force and os.path.lexists(target):
                raise ConflictError(
                    f"{_shown(target)} exists, so nothing was written.",
                    "Choose another place with --out, or replace it with --force.",
                )
        written = []
        for source, target in targets.items():
            with writing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
            file = await app.files.download(thread, source, target)
            written.append(file.model_dump() | {"local_path": str(target)})
        return written

    def show(written: list[dict[str, object]]) -> None:
        say("\n".join(f"Wrote {_shown(it['local_path'])}" for it in written) or "It has no files.")

    return report(with_app(work), as_json, show)


@commands.command()
def put(
    thread: Thread,
    sources: Annotated[list[Path], typer.Argument(metavar="PATH", help="Local files or folders.")],
    name: Annotated[
        str | None,
        typer.Option("--as", metavar="PATH", help="Its path in the thread, if not its own name."),
    ] = None,
    user: Annotated[str | None, typer.Option(help="Whose the thread is, or will be.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy files into a thread, in place of any with the same path. A new thread is created."""
    if name is not None and len(sources) > 1:
        raise InvalidInputError("--as names one file or folder.", "Put them one at a time.")
    given = local_files(sources, name)

    async def work(app: InternalApp) -> list[File]:
        return [await app.files.put(thread, path, given[path], user=user) for path in given]

    report(with_app(work), as_json, _show_files)


@commands.command()
def delete(
    thread: Thread,
    path: Annotated[str, typer.Argument(help="A file or a folder in the thread.")],
    as_json: AsJson = False,
) -> None:
    """Delete a file, or a folder with all that it holds."""
    with_app(lambda app: app.files.delete(thread, path))
    report({"deleted": path}, as_json, f"Deleted {_shown(path)}")


def local_files(sources: Sequence[Path], name: str | None = None) -> dict[str, Path]:
    """The files by their paths in a workspace, where a file or a folder has its own name."""
    found: dict[str, Path] = {}
    for source in sources:
        top = Path(name or ("" if source.name == ".." else source.name))
        try:
            files = list(_walk(source)) if source.is_dir() else [source]
            source.stat()
        except OSError as error:
            cause = f"Cannot read {_shown(error.filename)}: {error.strerror}."
            raise NotFoundError(cause, "Check the path.") from None
        if not files:
            raise NotFoundError(f"The folder {_shown(source)} has no files.", "Check the path.")
        for file in files:
            path = (top / file.relative_to(source)).as_posix()
            if found.setdefault(path, file) != file:
                raise InvalidInputError(
                    f"{_shown(found[path])} and {_shown(file)} would both be {_shown(path)}.",
                    "Rename one, or give a folder that holds both.",
                )
    return found


def _walk(folder: Path) -> Iterator[Path]:
    """A `.env`, or a link to a file elsewhere, is sent only if it is named."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.is_symlink() or not (path.is_dir() or path.is_file()):
            warn(f"Left out {_shown(path)}, which is hidden, a link or no ordinary file.")
        elif path.is_dir():
            yield from _walk(path)
        else:
            yield path


def _targets(thread: str, files: list[File], path: str | None, out: Path | None) -> dict[str, Path]:
    """Where each of the wanted files goes on this machine."""
    wanted = Path(path or "")
    if wanted.as_posix() in {file.path for file in files}:
        name = _local_name(wanted.name)
        return {wanted.as_posix(): out / name if out and out.is_dir() else out or Path(name)}
    folder = out or (Path(_local_name(wanted.name)) if wanted.name else _FOLDER_FOR_ALL)
    sources: dict[Path, str] = {}
    for file in files:
        if Path(file.path).is_relative_to(wanted):
            target = folder.joinpath(*map(_local_name, Path(file.path).relative_to(wanted).parts))
            if not Path(os.path.realpath(target.parent)).is_relative_to(os.path.realpath(folder)):
                raise ConflictError(
                    f"A link leads {_shown(target)} out of {_shown(folder)}.",
                    "Choose another --out.",
                )
            if sources.setdefault(target, file.path) != file.path:
                raise ConflictError(
                    f"Two files would both be {_shown(target)}.", "Get them one at a time."
                )
    if wanted.name and not sources:
        raise NotFoundError(
            f"Thread {thread!r} has no file {path!r}.", "`stepwell files list` shows its files."
        )
    return {source: target for target, source in sources.items()}


def _local_name(name: str) -> str:
    return "".join(it if it.isprintable() else quote(it) for it in name)


async def _print_file(app: InternalApp, thread: str, path: str) -> None:
    async for chunk in app.files.stream(thread, path):
        sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()


def _show_files(files: list[File]) -> None:
    rows = [(_shown(file.path), decimal(file.size)) for file in files]
    print_table(["path", "size"], rows, "No files. `stepwell files put` adds some.")


def show_summary(thread: str, files: Sequence[File], write: Callable[[str], None]) -> None:
    """After a run, what its thread holds and how to get it."""
    if not files:
        return
    write(f"Files of thread {_shown(thread)}:")
    for file in files[:_SUMMARISED]:
        write(f"  {_shown(file.path)} ({decimal(file.size)})")
    if len(files) > _SUMMARISED:
        write(f"  and {len(files) - _SUMMARISED:,} more")
    write(f"`stepwell files get {shlex.quote(thread)}` copies them to ./{_FOLDER_FOR_ALL}.")


def _shown(name: object) -> str:
    """Quoted if a character of it could start a line of its own, or turn the text around."""
    return str(name) if str(name).isprintable() else repr(str(name))
