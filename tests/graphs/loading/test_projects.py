import json
import os
import shutil
import sys

import pytest

from stepwell import SkillError
from stepwell.client.skills import Skills
from stepwell.graphs.loading.importing import load
from stepwell.runtime.runs.program import load_program
from stepwell.skills.library.store import Library
from stepwell.skills.reading.finding import find_skills
from tests.support.skill_folders import graph_source, write

FACTORIES = """
from contextlib import asynccontextmanager
from dataclasses import dataclass
from langgraph.graph import START, StateGraph
from langgraph_sdk.runtime import ServerRuntime

@dataclass
class Context:
    tone: str

def plain(config):
    answer = config["configurable"].get("tone", "default")
    return StateGraph(dict).add_node("a", lambda _: {"answer": answer}).add_edge(START, "a")

async def awaited(config):
    return plain(config)

@asynccontextmanager
async def managed(config):
    yield plain(config)

@asynccontextmanager
async def served(runtime: "ServerRuntime[Context]"):
    run = runtime.execution_runtime
    yield plain({"configurable": {"tone": run.context.tone} if run else {}})

def both(runtime: ServerRuntime, config):
    return plain(config)

def bare():
    return plain({"configurable": {"tone": "warm"}})
"""
PACKAGE = {
    "src/shop_agent/__init__.py": "",
    "src/shop_agent/rates.py": "class Rate:\n    value = 7",
    "src/shop_agent/graph.py": graph_source("Rate.value", "from shop_agent.rates import Rate"),
}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    yield
    for name in [name for name in sys.modules if name.startswith("shop_agent")]:
        del sys.modules[name]


def project(root, target, files, **more):
    configuration = json.dumps({"dependencies": ["."], "graphs": {"Agent": target}, **more})
    [found] = find_skills(write(root, {"langgraph.json": configuration, **files}))
    return found


def answer(loaded):
    return loaded.graph.compile().invoke({"question": ""})["answer"]


@pytest.mark.parametrize(
    "target",
    [
        "./src/shop_agent/graph.py:graph",
        "shop_agent.graph:graph",
        {"path": "shop_agent.graph:graph"},
    ],
)
def test_projects_absolute_imports_work_unchanged(tmp_path, target):
    loaded = load(project(tmp_path, target, PACKAGE).skill)
    assert (answer(loaded), loaded.package) == (7, None)
    assert {kind.__name__ for kind in loaded.project_classes()} == {"Rate", "State"}


def test_worker_without_the_folder_imports_the_installed_package(tmp_path):
    skill = project(tmp_path / "project", "./src/shop_agent/graph.py:graph", PACKAGE).skill
    sys.path.append(str(shutil.move(tmp_path / "project/src", tmp_path / "installed")))
    shutil.rmtree(tmp_path / "project")
    assert answer(load(skill)) == 7


@pytest.mark.parametrize("factory", ["plain", "awaited", "managed", "served", "both", "bare"])
async def test_factory_builds_a_graph_from_what_each_run_is_given(tmp_path, factory):
    loaded = load(project(tmp_path, f"./make.py:{factory}", {"make.py": FACTORIES}).skill)
    assert answer(loaded) == ("warm" if factory == "bare" else "default")
    tone = {"tone": "warm"}
    async with loaded.configured({"configurable": tone}, context=tone) as configured:
        assert answer(configured) == "warm"


def test_projects_env_file_is_read_where_it_runs_and_never_stored(tmp_path):
    files = {"a.py": graph_source("os.environ['SHOP_KEY']", "import os"), ".env": "SHOP_KEY=k-123"}
    skill = project(tmp_path, "./a.py:graph", files, env=".env").skill
    assert answer(load(skill)) == "k-123"
    assert list(skill.files) == ["langgraph.json"]


def test_two_projects_never_get_each_others_modules(tmp_path):
    loose = [project(tmp_path / n, "./a.py:graph", {"a.py": graph_source(n)}) for n in "12"]
    assert [answer(load(found.skill)) for found in loose] == [1, 2]
    first, second = (project(tmp_path / n, "shop_agent.graph:graph", PACKAGE) for n in "34")
    load(first.skill)
    with pytest.raises(SkillError, match="'shop_agent' is already imported"):
        load(second.skill)


@pytest.mark.parametrize(
    ("target", "message"),
    [("./absent.py:graph", "there is no"), ("./a.ts:graph", "Python graph"), (1, "unreadable")],
)
def test_faulty_project_is_refused_with_the_remedy(tmp_path, target, message):
    assert message in project(tmp_path, target, {}).error


async def test_published_project_says_it_is_unpinned_and_needs_no_user(
    tmp_path, settings, database
):
    noisy = {"a.py": graph_source(1, "print('hello')") + "graph = graph.compile()"}
    before = project(tmp_path, "./a.py:graph", noisy).skill
    [result] = await Skills(settings, database, None).publish(tmp_path)
    assert "unpinned" in result.warnings[0]
    assert str(tmp_path) not in sys.path
    library = Library(database, settings.prefix)
    version = await library.resolve("Agent")
    assert (version.steps, version.manifest.memory, version.needs_user) == (
        ["reply"],
        "write",
        False,
    )
    assert await library.folder(version.digest) == before
    assert (
        project(tmp_path, "./a.py:graph", {"a.py": graph_source(2)}).skill.digest != before.digest
    )


@pytest.mark.parametrize(("field", "context"), [("tone: str = 'warm'", {}), ("tone: str", None)])
def test_project_run_without_a_context_gets_the_defaults_of_its_schema(field, context, tmp_path):
    source = FACTORIES.replace("tone: str", field) + (
        "graph = StateGraph(dict, context_schema=Context).add_node('a', id).add_edge(START, 'a')"
    )
    program = load_program(project(tmp_path, "./make.py:graph", {"make.py": source}).skill)
    assert program.request({"input": {}, "context": None, "config": None}).context == context
