"""When the patches are installed, and which LangGraph is refused. Each other is an edited copy."""

import importlib.metadata
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import stepwell
from stepwell import StepwellError
from stepwell.graphs.engine.patches import PATCHES
from stepwell.graphs.private_api import compatibility
from tests.support.deployment import write_skill

SNAPSHOT = """
import sys
import asyncio, concurrent.futures.thread, langchain.agents, langgraph.func, langgraph.prebuilt

def functions():
    libraries = ("langgraph", "langchain", "asyncio", "concurrent")
    modules = [it for name, it in list(sys.modules.items()) if name.startswith(libraries)]
    classes = [it for module in modules for it in vars(module).values() if isinstance(it, type)]
    members = ((owner, *it) for owner in modules + classes for it in list(vars(owner).items()))
    return {(owner, name): it for owner, name, it in members if callable(it)}

before = functions()

def changed():
    return sorted(name for (owner, name), it in before.items() if vars(owner).get(name) is not it)
"""


def python(tmp_path, *parts):
    """What the program prints, as JSON. `tmp_path` comes before the installed packages."""
    # The collector would take a third of the time, during the imports and at the exit.
    prelude = "import atexit, gc, json; gc.disable(); atexit.register(gc.freeze)"
    program = "\n".join([prelude, *map(textwrap.dedent, parts)])
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def edit_library(tmp_path, package, edits):
    shutil.copytree(importlib.import_module(package).__path__[0], tmp_path / package)
    unused = set(edits)
    for path in (tmp_path / package).rglob("*.py"):
        text = original = path.read_text()
        for pattern, replacement in edits.items():
            text, count = re.subn(pattern, replacement, text)
            unused -= {pattern} if count else set()
        if text != original:
            path.write_text(text)
    assert not unused


def test_installed_libraries_pass_the_check():
    compatibility.check()


def test_check_covers_every_patch_of_theirs():
    checked = {path.partition(":")[2] for path in compatibility.SIGNATURES}
    patched = {f"{it.__name__}.{name}" if inspect.isclass(it) else name for it, name, _ in PATCHES}

    assert patched - checked == {"ThreadPoolExecutor.submit"}


def test_versions_to_install_are_the_locked_ones():
    locked = (Path(stepwell.__file__).parents[1] / "requirements.lock").read_text().split()

    assert {f"{name}=={version}" for name, version in compatibility.TESTED.items()} <= set(locked)


def test_no_import_patches_anything_and_many_installs_patch_once(tmp_path):
    program = """
    import importlib, pkgutil, stepwell, threading

    for module in pkgutil.walk_packages(stepwell.__path__, "stepwell."):
        # These need a command line, the other version of mcp, or torch.
        if not module.name.endswith(("__main__", ".mcp_1")) and ".training" not in module.name:
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError as error:
                assert error.name in ("torch", "transformers", "peft"), error
    on_import = changed()

    from stepwell.graphs.engine.patches import PATCHES, install_patches

    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=install_patches) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    once = all(vars(it)[name].__wrapped__ is before[it, name] for it, name, _ in PATCHES)
    print(json.dumps([on_import, changed(), once]))
    """

    assert python(tmp_path, SNAPSHOT, program) == [[], sorted(it.name for it in PATCHES), True]


def test_what_was_built_before_the_patches_is_journaled(tmp_path):
    shared = """
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.tools import tool
    from langgraph.func import task
    from langgraph.types import interrupt

    made = []
    model = GenericFakeChatModel(messages=iter(["first", "second", "third"]))

    @tool
    def send(to: str) -> str:
        "Send."
        made.append(to)
        return "sent"

    @tool
    def sends() -> str:
        "Never called, and no misspelling of the other."

    @task
    def count(n):
        made.append(n)
        return n
    """
    skill = """
    from shared import count, interrupt, made, model, send

    def work(state):
        reply, _ = model.invoke("Hi").text, send.invoke({"to": "ann"})
        order = ["a", "b"] if len(made) == 1 else ["b", "a"]  # A replay turns it round.
        counted = {each: count(each).result() for each in order}
        return {"result": [reply, counted, {each: interrupt(each) for each in order}]}
    """
    (tmp_path / "shared.py").write_text(textwrap.dedent(shared))
    program = f"""
    import shared
    from stepwell.testing import run_skill

    folder, answers = {str(write_skill(tmp_path / "skill", skill))!r}, {{"a": 1, "b": 2}}
    result = run_skill(folder, answers=answers, effects={{"sends": "no"}})
    print(json.dumps([result.error or result.output["result"], shared.made]))
    """

    result, made = python(tmp_path, program)

    assert result == ["first", {"a": "a", "b": "b"}, {"a": 1, "b": 2}]
    assert made == ["ann", "a", "b"]


RENAMED_HOOK = {r"\barun_with_retry\b": "arun_task"}


@pytest.mark.parametrize(
    ("package", "edits", "differences"),
    [
        (
            "langgraph",
            RENAMED_HOOK | {r"def _first\(\s*self,": "def _first(self, fresh=False,"},
            [
                "langgraph.pregel._runner.arun_with_retry is gone",
                "_first is (self, fresh, *, input_keys, updated_channels), and should be (self, *,",
            ],
        ),
        (
            "langgraph",
            {r"\b_DeltaSnapshot\b": "_Snapshot", r"\bis_nested\b": "has_parent"},
            ["cannot import name '_DeltaSnapshot'", "PregelLoop no longer has is_nested"],
        ),
        (
            "langchain_core",
            {r"\b_format_output\b": "_as_output", r"\b_should_stream\b": "_streams"},
            ["cannot import name '_format_output'", "BaseChatModel._should_stream is gone"],
        ),
    ],
    ids=["hooks", "imports", "langchain"],
)
def test_library_that_differs_is_refused_with_nothing_patched(
    package, edits, differences, tmp_path
):
    edit_library(tmp_path, package, edits)
    folder = write_skill(tmp_path / "skill", "def work(state): raise SystemExit")
    program = f"""
    from stepwell import StepwellError, effect
    from stepwell.testing import run_skill

    try:
        run_skill({str(folder)!r})
    except StepwellError as error:
        print(json.dumps([str(error), changed()]))
    """

    error, changed = python(tmp_path, SNAPSHOT, program)

    assert changed == []
    assert [each for each in differences if each not in error] == [], error
    assert f"langgraph {importlib.metadata.version('langgraph')}" in error
    assert "pip install langchain-core==" in error


def test_worker_does_not_start_on_a_langgraph_that_differs(tmp_path, settings):
    edit_library(tmp_path, "langgraph", RENAMED_HOOK)
    environment = os.environ | settings.as_environment()

    worker = subprocess.run(
        [sys.executable, "-m", "stepwell", "worker"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert worker.returncode == 1
    assert "arun_with_retry is gone" in " ".join(worker.stderr.split())
    assert "Traceback" not in worker.stderr and "worker started" not in worker.stderr


def test_hook_that_is_no_longer_called_is_refused(monkeypatch):
    monkeypatch.setattr("langchain_core.tools.BaseTool.invoke", lambda tool, given: tool(given))

    with pytest.raises(StepwellError, match=r"BaseTool\.invoke no longer has run"):
        compatibility.check()


def test_public_method_may_gain_an_option_and_no_other_parameter(monkeypatch):
    stream = "langchain_core.language_models.BaseChatModel.stream"
    monkeypatch.setattr(stream, lambda self, input, config=None, *, new=1, **options: None)
    compatibility.check()

    monkeypatch.setattr(stream, lambda self, input, config=None, *, new, **options: None)
    with pytest.raises(StepwellError, match=r"stream is \(self, input, config, \*, new"):
        compatibility.check()
