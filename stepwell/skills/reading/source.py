"""What a skill's Python says without being run."""

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from stepwell.core.errors import SkillError

GRAPH = "graph.py"
TOOLS = "tools.py"

Import = ast.Import | ast.ImportFrom


def parse(name: str, source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        cause = str(getattr(error, "msg", error)).rstrip(".")
        is_miscoded = b"\0" in source or source.decode(errors="ignore").encode() != source
        raise SkillError(
            f"{name}, line {line}: {type(error).__name__}: {cause}.",
            f"{'Save the file as UTF-8' if is_miscoded else 'Fix it'} and publish again.",
        ) from None


def docstring(source: bytes) -> str:
    """The first paragraph of the graph's docstring."""
    text = (ast.get_docstring(parse(GRAPH, source)) or "").partition("\n\n")[0]
    return " ".join(text.split()).encode(errors="replace").decode()


def check_imports(files: Mapping[str, bytes], entries: Iterable[str], folder_name: str) -> None:
    """Refuse an absolute import of a sibling, which would bypass the version that is pinned."""
    pending = list(entries)
    if pending and "__init__.py" in files:
        pending.append("__init__.py")
    seen = set(pending)
    while pending:
        name = pending.pop()
        for node in _imports(parse(name, files[name])):
            if isinstance(node, ast.ImportFrom) and node.level:
                reached = set(_relative_targets(name, node)) & files.keys() - seen
                seen |= reached
                pending.extend(sorted(reached))
            elif fix := _relative_form(name, node, files, folder_name):
                raise SkillError(
                    f"{name}, line {node.lineno}: `{ast.unparse(node)}` names one of the skill's "
                    "own modules, which is not on a worker's path.",
                    f"Write  {fix}  instead.",
                )


def _imports(node: ast.AST) -> Iterator[Import]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Import):
            yield child
        elif not isinstance(child, ast.expr | ast.ExceptHandler):  # A handler's is a fallback.
            yield from _imports(child)


def _relative_targets(name: str, node: ast.ImportFrom) -> Iterator[str]:
    package = PurePosixPath(name).parts[: -node.level]
    module = [*package, *filter(None, (node.module or "").split("."))]
    for alias in node.names:
        parts = [*module, alias.name]
        for depth in range(1, len(parts) + 1):
            yield "/".join(parts[:depth]) + ".py"
            yield "/".join(parts[:depth]) + "/__init__.py"


def _relative_form(
    name: str, node: Import, files: Mapping[str, bytes], folder_name: str
) -> str | None:
    """How to write the import, if it names a module of the skill."""
    modules = [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module or ""]
    for module in modules:
        found = _locate(module.split("."), name, files, folder_name)
        if found is None:
            continue
        dots, parts = "." * found[0], found[1]
        if isinstance(node, ast.ImportFrom):
            return f"from {dots}{'.'.join(parts)} import {', '.join(map(ast.unparse, node.names))}"
        return f"from {dots}{'.'.join(parts[:-1])} import {parts[-1] if parts else 'MODULE'}"
    return None


def _locate(
    parts: list[str], importer: str, files: Mapping[str, bytes], folder_name: str
) -> tuple[int, list[str]] | None:
    """The level and the path of the relative import that reaches the same module."""
    package = PurePosixPath(importer).parts[:-1]
    if parts[:2] == ["skills", folder_name]:
        return len(package) + 1, parts[2:]
    if parts[0] in sys.stdlib_module_names:
        return None
    for level, base in ((1, package), (len(package) + 1, ())):
        stem = "/".join([*base, parts[0]])
        if importer == f"{stem}.py":
            return None  # A wrapper that is named after the package that it imports.
        if f"{stem}.py" in files or any(
            path.startswith(f"{stem}/") and path.endswith(".py") for path in files
        ):
            return level, parts
    return None
