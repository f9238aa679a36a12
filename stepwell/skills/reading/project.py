"""A `langgraph.json` project, read as one skill for each of its graphs."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from stepwell.core.errors import InvalidInputError, SkillError
from stepwell.core.text import decode_text
from stepwell.skills.reading.files import walk
from stepwell.skills.reading.folder import ProjectGraph, SkillFolder, digest_of
from stepwell.skills.reading.manifest import MANIFEST, Manifest, parse_manifest
from stepwell.skills.reading.names import canonical
from stepwell.skills.reading.source import docstring

PROJECT = "langgraph.json"

_UNPINNED = (
    "It runs unpinned, as an installed package: the library does not hold its code, so every "
    "worker needs the project, and a paused run resumes on whatever code is there by then."
)
_IGNORED = ("auth", "http", "checkpointer", "store")


class _Described(BaseModel):
    path: str
    description: str | None = None


class _Configuration(BaseModel, extra="allow"):
    graphs: dict[str, str | _Described] = Field(min_length=1)
    dependencies: list[str] = ["."]
    env: str | dict[str, str] | None = None


class Project:
    def __init__(self, path: Path) -> None:
        self._root = path.resolve()
        try:
            self._files = {
                name: (path / name).read_bytes()
                for name in (PROJECT, MANIFEST)
                if (path / name).is_file()
            }
            self._configuration = _parse(self._files[PROJECT])
            self._manifest = _manifest(self._files.get(MANIFEST))
            self._sources = digest_of(
                {
                    file.relative_to(path).as_posix(): file.read_bytes()
                    for file in walk(path, [])
                    if file.suffix == ".py"
                }
            )
        except (SkillError, InvalidInputError) as error:
            raise SkillError(f"Project at {path}: {error.cause}", error.remedy) from None
        except OSError as error:
            raise SkillError(f"Project at {path}: {error}") from None

    @property
    def graphs(self) -> list[str]:
        return list(self._configuration.graphs)

    def skill(self, name: str) -> SkillFolder:
        entry = self._configuration.graphs[name]
        entry = _Described(path=entry) if isinstance(entry, str) else entry
        if not canonical(name):
            raise SkillError(
                f"{PROJECT}: the name {name!r} has no letters or digits.", "Rename it."
            )
        graph = self._locate(name, entry.path)
        description = entry.description or ""
        if graph.file and not description:
            with suppress(SkillError):  # Importing it reports a syntax error under its own name.
                description = docstring((self._root / graph.file).read_bytes())
        warnings = [_UNPINNED]
        if ignored := [key for key in _IGNORED if key in (self._configuration.model_extra or {})]:
            warnings.append(f"These parts of {PROJECT} have no effect here: {', '.join(ignored)}.")
        return SkillFolder(
            name=canonical(name),
            description=description,
            manifest=self._manifest,
            files=self._files,
            project=graph,
            warnings=tuple(warnings),
        )

    def _locate(self, name: str, target: str) -> ProjectGraph:
        module, _, attribute = target.rpartition(":")
        where = f"{PROJECT}, graph {name!r}"
        if not module or not attribute or module.endswith((".ts", ".js", ".mts", ".mjs")):
            raise SkillError(
                f"{where}: {target!r} does not name a Python graph.",
                'Write it as "./path/to/file.py:variable" or "package.module:variable".',
            )
        local = [self._root / part for part in (*self._configuration.dependencies, ".")]
        paths = [path for folder in local if folder.is_dir() for path in _import_roots(folder)]
        file = None
        if module.endswith(".py"):
            source = (self._root / module).resolve()
            if not source.is_file():
                raise SkillError(f"{where}: there is no {source}.", "Correct the path.")
            file = str(source)
            base = _import_root(source, paths)
            paths.insert(0, base)
            module = ".".join(source.relative_to(base).with_suffix("").parts)
        # LangGraph's server also puts a dependency that is itself a package on the path.
        paths += [folder.resolve() for folder in local if folder.is_dir()]
        return ProjectGraph(
            root=str(self._root),
            module=module.removesuffix(".__init__"),
            attribute=attribute,
            file=file,
            import_paths=list(dict.fromkeys(map(str, paths))),
            env=self._configuration.env,
            sources=self._sources,
        )


def _parse(data: bytes) -> _Configuration:
    try:
        return _Configuration.model_validate(json.loads(decode_text(data, PROJECT)))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc'][:2])) or 'top level'}: {fault['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SkillError(
        f"{PROJECT} is unreadable ({cause}).",
        'It should hold  {"graphs": {"NAME": "./path/to/file.py:variable"}}.',
    )


def _manifest(data: bytes | None) -> Manifest:
    """A project's manifest. Its graphs expect LangGraph's store, and so have it by default."""
    manifest = Manifest() if data is None else parse_manifest(data)
    if "memory" in manifest.model_fields_set:
        return manifest
    return manifest.model_copy(update={"memory": "write"})


def _import_roots(dependency: Path) -> list[Path]:
    """What installing this folder would make importable."""
    folder = dependency.resolve()
    if (folder / "__init__.py").is_file():
        return [folder.parent]
    return [path for path in (folder / "src", folder) if path.is_dir()]


def _import_root(source: Path, paths: list[Path]) -> Path:
    """The folder from which `source` has the name that the project's own imports use."""
    base = source.parent
    while (base / "__init__.py").is_file() and base.name.isidentifier() and base not in paths:
        base = base.parent
    for path in paths:
        if base.is_relative_to(path) and all(map(str.isidentifier, base.relative_to(path).parts)):
            return path
    return base
