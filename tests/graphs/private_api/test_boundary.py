"""No module outside `private_api` uses a private name of LangGraph or LangChain."""

import ast
import sys
from collections import namedtuple
from pathlib import Path

import pytest
from langgraph._internal import _constants

import stepwell
import stepwell.graphs.engine.patches  # It imports every class of theirs that we use.

LIBRARIES = ("langgraph", "langchain")
FOR_SUBCLASSES = {"_generate", "_agenerate", "_stream", "_astream", "_llm_type"}
"""LangChain documents these as the way to write a chat model."""
IN_THE_HTTP_API = {"__interrupt__", "__error__"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def private_members(kind):
    code = getattr(getattr(kind.__init__, "__wrapped__", kind.__init__), "__code__", None)
    return set(filter(is_private, [*vars(kind), *getattr(code, "co_names", ())]))


CLASSES = {
    kind
    for name, module in list(sys.modules.items())
    if name.startswith(LIBRARIES)
    for kind in list(vars(module).values())
    if isinstance(kind, type) and kind.__module__.startswith(LIBRARIES)
}
MEMBERS = set().union(*map(private_members, CLASSES)) - set(dir(namedtuple("Any", [])))
KEYS = {
    key for name, key in vars(_constants).items() if name.isupper() and str(key).startswith("__")
} - IN_THE_HTTP_API


def private_uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in nodes:
        match node:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                paths = (f"{getattr(node, 'module', '')}.{it.name}".lstrip(".") for it in names)
                yield from (path for path in paths if path.startswith(LIBRARIES) and "._" in path)
            case ast.Attribute(value=owner, attr=name) if name in MEMBERS - own:
                if ast.unparse(owner) != "self":
                    yield name
            case ast.Constant(value=str(text)) if text in KEYS or text.startswith("branch:to:"):
                yield text
            case ast.ClassDef():
                yield from inherited_by(node)


def inherited_by(node):
    """What a subclass of one of their classes overrides, or reads from itself."""
    bases = [kind for kind in CLASSES if kind.__name__ in map(ast.unparse, node.bases)]
    theirs = {name for base in bases for kind in base.__mro__ for name in private_members(kind)}
    used = {getattr(each, "attr", None) or getattr(each, "name", None) for each in ast.walk(node)}
    return (used & theirs) - FOR_SUBCLASSES


def test_only_private_api_uses_private_names():
    root = Path(stepwell.__file__).parent
    files = [path for path in root.rglob("*.py") if "private_api" not in path.parts]

    assert [(path.name, use) for path in files for use in private_uses(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        "from langgraph.pregel._loop import PregelLoop",
        "from langgraph.pregel import _runner",
        "import langgraph._internal._config",
        "model._should_stream()",
        "node._wrap_tool_call",
        "config['__pregel_runtime']",
        "class Mine(BaseChatModel):\n def _should_stream(self): ...",
        "class Mine(BaseTool):\n def run(self): self._parse_input()",
    ],
)
def test_each_kind_of_use_is_found(source):
    assert list(private_uses(source))
