"""Importing one version of a skill, beside any others."""

import asyncio
import atexit
import importlib
import importlib.util
import inspect
import linecache
import os
import re
import shutil
import sys
import tempfile
import threading
import traceback
import typing
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Self
from weakref import WeakValueDictionary

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from starlette.applications import Starlette

from stepwell.blobs.folder import locked_folder
from stepwell.core.errors import SkillError, StepwellError
from stepwell.core.inside import hosting
from stepwell.core.process import exiting
from stepwell.graphs.loading.factories import FactoryRuntime, build
from stepwell.graphs.loading.lifespan import app_lifespan
from stepwell.graphs.loading.projects import (
    classes_of,
    import_project_module,
    modules_of,
)
from stepwell.skills.reading.folder import ProjectGraph, SkillFolder
from stepwell.skills.reading.names import storable
from stepwell.skills.reading.project import locate
from stepwell.skills.reading.source import GRAPH

Graph = StateGraph[Any, Any, Any, Any] | Pregel[Any, Any, Any, Any]

log = structlog.get_logger()

_UNBUILT: Graph = StateGraph(dict).add_edge(START, END)  # type: ignore[type-var]
_PACKAGE = "_stepwell_"


class _Use:
    """What everyone who has loaded a version refers to. While it exists, the version stays."""

    def __init__(self) -> None:
        self.importing = threading.Lock()
        self.skill: LoadedSkill | None = None


_loaded: dict[str, "LoadedSkill"] = {}
_uses: WeakValueDictionary[str, _Use] = WeakValueDictionary()
_uses_lock, _workspace_lock = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class LoadedSkill:
    folder: SkillFolder
    root: Path
    """A real directory that holds the skill's files."""
    package: str | None
    """What the skill's modules are imported under. A project has its own names."""
    graph: Graph | None = None
    lifespan: Callable[..., AbstractAsyncContextManager[Any]] | None = None
    factory: Callable[..., Any] | None = None
    """A project's function that builds a graph. `graph` is what it built with no config."""
    use: _Use | None = field(default=None, compare=False)

    @property
    def is_unbuilt(self) -> bool:
        """Whether its factory needs what only a request has, so that `graph` is an empty one."""
        return self.graph is _UNBUILT

    def module(self, name: str) -> ModuleType:
        """Import one of the skill's modules."""
        with blaming(self.folder.name, self.root, "failed to import"):
            return importlib.import_module(f"{self.package}.{name}")

    def imported_modules(self) -> dict[str, ModuleType]:
        """Those of its modules that have been imported, by the names that its author gave them."""
        if project := self.folder.project:
            return modules_of(project) | {
                project.module: import_project_module(self.folder.name, project)
            }
        return {
            name.partition(".")[2]: module
            for name, module in sys.modules.copy().items()
            if name.partition(".")[0] == self.package
        }

    def project_classes(self) -> list[type]:
        """The classes of a project, which has no `package` to know them by."""
        return classes_of(self.folder.project) if self.folder.project else []

    @asynccontextmanager
    async def configured(
        self, config: RunnableConfig, runtime: FactoryRuntime
    ) -> AsyncIterator[Self]:
        """The skill for one run: a factory builds its graph anew from what the run was given."""
        if self.factory is None:
            yield self
            return
        source = getattr(self.graph, "builder", self.graph)
        schema = getattr(source, "context_schema", None)
        async with AsyncExitStack() as stack:
            with blaming(self.folder.name, self.root, "failed to build its graph"):
                graph = await build(self.factory, config, runtime, schema, stack)
            yield replace(self, graph=_checked(graph, self.folder, "What its factory returns"))


def load(folder: SkillFolder) -> LoadedSkill:
    """Run the skill's module-level code, unless it is loaded. It blocks, and is thread-safe."""
    with _uses_lock:
        use = _uses.setdefault(folder.digest, _Use())
    with use.importing, hosting():
        if folder.digest not in _loaded:
            project = folder.project
            _loaded[folder.digest] = _load_project(folder, project) if project else _load(folder)
        use.skill = use.skill or replace(_loaded[folder.digest], use=use)
        return use.skill


def unload(digest: str, forget: Callable[[str], None]) -> bool:
    """Remove a version's modules and files. False if it is still in use.

    `forget` gets the name of its package, before anyone can import that again.
    """
    with _uses_lock:
        if digest in _uses or _is_running(_PACKAGE + digest):
            return False
        # A project's modules go by their own names, and others may have imported them.
        if not ((skill := _loaded.pop(digest, None)) and skill.package):
            return True
        _remove_modules(skill.package, skill.root)
        forget(skill.package)
    shutil.rmtree(skill.root.parent, ignore_errors=True)
    return True


def _is_running(package: str) -> bool:
    """A thread that a skill has started holds no `_Use`, and may yet import or read its files."""
    return any(
        str(frame.f_globals.get("__name__")).partition(".")[0] == package
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )


def _remove_modules(package: str, root: Path) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)
    for by_path in (sys.path_importer_cache, linecache.cache):
        for path in list(by_path):
            if str(path).startswith(str(root)):
                by_path.pop(path, None)
    # Its caches hold each `Annotated[list, reducer]`, and through the reducer its whole module.
    for clear in getattr(typing, "_cleanups", ()):
        clear()


def project_object(folder: SkillFolder, target: str) -> Any:
    """Import what a project names as "./file.py:variable" or "module:variable". It blocks."""
    project = folder.project
    assert project is not None
    root = Path(project.root)
    place = locate(root, target, list(map(Path, project.import_paths)))
    paths = list(dict.fromkeys([*project.import_paths, str(place.base or root)]))
    at = project.model_copy(
        update={"module": place.module, "file": place.file, "import_paths": paths}
    )
    with hosting(), blaming(folder.name, root, f"failed to import {target!r}"):
        return getattr(import_project_module(folder.name, at), place.attribute)


def project_app(folder: SkillFolder) -> Starlette | None:
    """Import the project's `http.app`, if it has one. It blocks."""
    if not (target := folder.project_file and folder.project_file.http.app):
        return None
    if not isinstance(app := project_object(folder, target), Starlette):
        raise SkillError(
            f"Skill {folder.name!r}: http.app is of type {type(app).__name__}.",
            "Make it a Starlette or FastAPI app.",
        )
    return app


@contextmanager
def blaming(name: str, root: Path, failure: str) -> Iterator[None]:
    """Report whatever the skill's code raises at its own file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        own = [
            f" at {Path(file).relative_to(root)}, line {line}"
            for file, line in places
            if Path(file).is_relative_to(root) and "site-packages" not in Path(file).parts
        ]
        if isinstance(error, StepwellError) and not own:
            raise
        cause = f"{type(error).__name__}: {error}".replace(f"{root}{os.sep}", "").rstrip(". ")
        cause = storable(re.sub(rf"{_PACKAGE}[0-9a-f]+(?:\.|\b)", ".", cause))
        raise SkillError(
            f"Skill {name!r} {failure}{own[-1] if own else ''}: {cause}.", _remedy(error)
        ) from error


def _remedy(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and not (error.name or _PACKAGE).startswith(_PACKAGE):
        return (
            f"Install the package that provides {error.name!r} wherever this skill is published "
            "or run."
        )
    if isinstance(error, SystemExit):
        return 'Move what ends the process under  if __name__ == "__main__":  and publish again.'
    return "Fix it and publish again."


def _load(folder: SkillFolder) -> LoadedSkill:
    package = _PACKAGE + folder.digest
    skill = LoadedSkill(folder, _unpack(folder), package)
    runs_init = GRAPH in folder.files and "__init__.py" in folder.files
    try:
        with blaming(folder.name, skill.root, "failed to import"):
            _create_package(package, skill.root, runs_init=runs_init)
        return _with_graph(skill) if GRAPH in folder.files else skill
    except SkillError:
        # The next attempt starts afresh: the missing package may be installed by then.
        _remove_modules(package, skill.root)
        shutil.rmtree(skill.root.parent, ignore_errors=True)
        raise


def _with_graph(skill: LoadedSkill) -> LoadedSkill:
    module = skill.module("graph")
    name = skill.folder.name
    if not hasattr(module, "graph"):
        raise SkillError(
            f"Skill {name!r}: {GRAPH} defines no `graph`.",
            "Assign the StateGraph, compiled graph or @entrypoint to a variable of that name.",
        )
    lifespan = getattr(module, "lifespan", None)
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    if lifespan is not None and (not callable(lifespan) or inspect.iscoroutinefunction(lifespan)):
        raise SkillError(
            f"Skill {name!r}: `lifespan` in {GRAPH} is not an async context manager.",
            "Write it as an async function that yields once, under @asynccontextmanager.",
        )
    graph = _checked(module.graph, skill.folder, f"`graph` in {GRAPH}")
    return replace(skill, graph=graph, lifespan=lifespan)


@cache
def _workspace() -> Path:
    """Private to this process, so that nothing one worker writes there reaches another."""
    folder, _ = locked_folder("skills")
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    exiting.chores.append(remove)
    atexit.register(remove)
    return folder


def _unpack(folder: SkillFolder) -> Path:
    try:
        with _workspace_lock:  # Of two made at once, one would be deleted while in use.
            root = Path(tempfile.mkdtemp(dir=_workspace())) / folder.name[:60]
        root.mkdir()
        for name, content in folder.files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if content.startswith(b"#!"):
                path.chmod(0o700)
    except OSError as error:
        raise SkillError(
            f"Skill {folder.name!r} cannot be unpacked: {error}.",
            "Point TMPDIR at a folder that is writable and has room.",
        ) from None
    return root


def _create_package(name: str, root: Path, *, runs_init: bool) -> None:
    spec = importlib.util.spec_from_file_location(name, root / "__init__.py") if runs_init else None
    spec = spec or ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    if runs_init and spec.loader:
        spec.loader.exec_module(package)


def _load_project(folder: SkillFolder, project: ProjectGraph) -> LoadedSkill:
    skill = LoadedSkill(folder, Path(project.root), package=None)
    with blaming(folder.name, skill.root, "failed to import"):
        exported = getattr(import_project_module(folder.name, project), project.attribute)
    if folder.manifest.approvers:
        _import_other_graphs(folder)
    if app := project_app(folder):
        skill = replace(skill, lifespan=partial(app_lifespan, app))
    if isinstance(exported, StateGraph | Pregel) or not callable(exported):
        return replace(skill, graph=_checked(exported, folder, f"`{project.attribute}`"))
    skill = replace(skill, factory=exported)

    async def unconfigured() -> LoadedSkill:
        config: RunnableConfig = {"configurable": {"__is_for_execution__": False}}
        try:
            async with skill.configured(config, FactoryRuntime()) as built:
                return built
        except SkillError as error:
            # LangGraph's server calls it only for a request, and after the app's lifespan.
            if not (error.__cause__ and (app or inspect.signature(exported).parameters)):
                raise
            log.warning("the graph is unknown until a run builds it", error=error.cause)
            return replace(skill, graph=_UNBUILT)

    # In a thread of its own, since this one may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, unconfigured()).result()


def _import_other_graphs(folder: SkillFolder) -> None:
    """They share one `[approvers]`, where the names of their tools must not look misspelt."""
    for entry in folder.project_file.graphs.values() if folder.project_file else ():
        with suppress(SkillError):  # It is reported under that graph's own name.
            project_object(folder, entry if isinstance(entry, str) else entry.path)


def _checked(graph: object, folder: SkillFolder, subject: str) -> Graph:
    if isinstance(graph, StateGraph | Pregel):
        return graph
    raise SkillError(
        f"Skill {folder.name!r}: {subject} is of type {type(graph).__name__}.",
        "Make it a StateGraph, a compiled graph or an @entrypoint.",
    )
