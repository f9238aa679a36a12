"""`call_tool` in a graph."""

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import write_skill
from tests.support.skill_folders import write

TOOLS = """
def look_up(order: str): return {"order": order, "paid": True}
def cancel(order: str): return f"{order} is cancelled"
def list_all(): return [f"A{n}" for n in range(5000)]
def dump(): return "row\\n" * 5_000_000
def fail(how: str):
    if how == "raise":
        raise KeyError("gone")
    return "Error: gone" if how == "text" else {"error": "gone", "code": 7}
"""
GRANTS = '[tools]\nlook_up = "allow"\nfail = "allow"\ncancel = "ask"\n'


@pytest.fixture
def run(tmp_path):
    def run(expression, manifest=GRANTS, **options):
        source = f"""
            async def work(state):
                try: return {{"result": await {expression}}}
                except ToolError as error: return {{"result": [str(error), error.result]}}
        """
        return run_skill(write_skill(tmp_path / "s", source, manifest, tools=TOOLS), **options)

    return run


def test_call_is_an_effect_and_gives_the_tools_json(run):
    result = run("call_tool('look_up', order='A1')")
    assert result.output["result"] == {"order": "A1", "paid": True}
    assert result.effects == [{"name": "look_up", "arguments": {"order": "A1"}}]


@pytest.mark.parametrize(
    ("how", "caught"),
    [
        ("raise", ["KeyError: 'gone'"] * 2),
        ("text", ["gone"] * 2),
        ("object", ['{"error": "gone", "code": 7}', {"error": "gone", "code": 7}]),
    ],
)
def test_each_form_of_failure_is_a_tool_error(run, how, caught):
    assert run(f"call_tool('fail', how={how!r})").output["result"] == caught


def test_code_gets_the_whole_of_a_long_result(run):
    rows = run("call_tool('list_all')", 'tools = {"*" = "allow"}').output["result"]
    assert rows == [f"A{n}" for n in range(5000)]


def test_code_gets_the_whole_of_a_scripts_long_output(tmp_path):
    source = """
        async def work(state):
            text = await call_tool("run_script", path="scripts/rows.py")
            return {"result": text.count("row")}
    """
    folder = write_skill(tmp_path / "s", source, 'tools = {"scripts/*" = "allow"}')
    write(folder, {"scripts/rows.py": "for n in range(4000): print('row', n, 'x' * 40)"})
    assert run_skill(folder).output["result"] == 4000


def test_result_past_the_limit_is_not_passed_off_as_whole(run):
    error = run("call_tool('dump')", 'tools = {"*" = "allow"}').error
    assert "too long to keep whole" in error


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("echo '[1]'; echo careful >&2", [1]),
        ("echo done", "done\n[exit status 0]"),
        ("exit 3", ["[exit status 3]"] * 2),
    ],
    ids=["JSON", "text", "failure"],
)
def test_script_gives_its_json_and_raises_if_it_fails(run, tmp_path, script, result):
    write(tmp_path / "s", {"scripts/a.sh": script})
    called = run("call_tool('run_script', path='scripts/a.sh')", 'tools = {"scripts/*" = "allow"}')
    assert called.output["result"] == result


def test_grant_that_asks_waits_for_a_person_who_may_edit_or_reject(run):
    call = "call_tool('cancel', order='A1')"
    edit = {"action": "edit", "arguments": {"order": "B2"}}
    assert run(call, answers=[edit]).output["result"] == "B2 is cancelled"
    rejected = run(call, answers=[False])
    assert "a person rejected the call of 'cancel'" in rejected.error
    assert rejected.effects == run(call).effects == []


@pytest.mark.parametrize(
    ("call", "manifest", "cause"),
    [
        ("call_tool('cancel')", '[tools]\nfail = "allow"', "granted no tool 'cancel'"),
        ("call_tool('cancel')", "", "Add it under [tools]"),
        ("call_tool('look_up', ordre='A1')", GRANTS, "arguments do not fit"),
    ],
    ids=["another grant", "no grants", "misspelt"],
)
def test_mistake_of_the_graphs_fails_the_run_and_calls_nothing(run, call, manifest, cause):
    result = run(call, manifest)
    assert cause in result.error
    assert result.effects == []
