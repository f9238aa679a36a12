"""What a case may reach, and what it leaves behind. Only the agents' chat model is scripted."""

import sys

import pytest

from stepwell import InvalidInputError, NotFoundError
from stepwell.memory.facts.client import MemoryClient
from tests.support.agents import HELLO, write_agent
from tests.support.deployment import write_skill
from tests.support.model_server import call

PAYS = """
@effect
def pay(path):
    open(path, "a").write("paid")
    return "real"

@effect
def retrieve(path):  # Named like a built-in tool.
    open(path, "a").write("retrieved")

def act(state):
    retrieve(state["given"])
    return {"result": pay(state["given"])}
"""
ECHO = 'def echo(state):\n    return {"result": state["given"]}'


async def test_no_effect_fires_without_live_not_even_a_childs(lab):
    write_skill(lab.folder / "pays", PAYS)
    source = (
        'async def hand(state):\n    return await call_skill("pays", {"given": state["given"]})'
    )
    ledger = lab.folder / "ledger"
    case = {"input": {"given": str(ledger)}, "expected": {"result": "real"}}
    parent = write_skill(lab.folder / "parent", source)
    report = await lab.measure(parent, case, case | {"effects": {"pay": "real"}})
    assert not ledger.exists()
    assert [each.held_back for each in report.cases] == [["retrieve", "pay"], ["retrieve"]]
    assert (report.accuracy, report.causes) == (0.5, {"undetermined": 1})
    assert "pay was not called" in report.notes[1]

    assert (await lab.measure(parent, case | {"effects": {"retrieve": None}}, live=True)).accuracy
    assert ledger.read_text() == "paid"
    with pytest.raises(InvalidInputError, match="'payy', which is no effect"):
        await lab.measure(parent, case | {"effects": {"retrieve": 1, "payy": 1}}, live=True)
    assert ledger.read_text() == "paid"


MCP_SERVER = '''
import sys
from mcp.server import MCPServer

server = MCPServer("till")

@server.tool()
def pay() -> str:
    """Pay."""
    open(sys.argv[1], "a").write("server")
    return "paid"

server.run()
'''


async def test_agents_function_script_and_mcp_tool_are_held_back(lab):
    ledger = lab.folder / "ledger"
    write = f"open({str(ledger)!r}, 'a').write('x')"
    files = {"tools.py": f'def pay():\n    """Pay."""\n    {write}', "scripts/pay.py": write}
    grants = '[tools]\npay = "allow"\n"scripts/*" = "allow"\n"mcp/till/*" = "allow"'
    agent = write_agent(lab.folder, grants, files)
    calls = [call("pay"), call("run_script", path="scripts/pay.py"), call("till__pay")]
    lab.model.script([*calls, call("read_file", path="scripts/pay.py")], "Done")
    server = {"till": {"command": [sys.executable, "-c", MCP_SERVER, str(ledger)]}}
    changes = {"mcp_servers": server, "sandbox": "none"}  # So that the script could write there.
    settings = type(lab.backend.settings)(**dict(lab.backend.settings) | changes)
    lab.backend.settings = settings
    report = await lab.measure(agent, {"input": HELLO, "expected": "Done"})
    assert sorted(report.cases[0].held_back) == ["pay", "run_script", "till__pay"]
    assert lab.model.results() == ["null", "null", "null", write]
    assert not ledger.exists()


@pytest.mark.parametrize(("network", "held_back"), [("", []), ('"127.0.0.1:1"', ["shell"])])
async def test_command_runs_unless_it_could_reach_past_its_workspace(lab, network, held_back):
    agent = write_agent(lab.folder, f'network = [{network}]\n[tools]\nshell = "allow"')
    calls = [call("write_file", path="a", content="1"), call("shell", command="printf 2 >> a")]
    lab.model.script(calls, "Done")
    expected = {"$files": {"a": "1" if held_back else "12"}}
    [case] = (await lab.measure(agent, {"input": HELLO, "expected": expected})).cases
    assert (case.passed, case.held_back) == (True, held_back)


async def test_case_has_only_its_own_memories_and_leaves_none_and_no_miss(lab):
    await lab.app.knowledge.ingest([{"id": "a", "text": "Trains are paid."}], "policy")
    await lab.app.memory.remember("Real secret", user="ann")
    await lab.app.memory.remember("Team secret", group="ops")
    source = """
    from langgraph.config import get_store

    async def look(state):
        known = [memory.text for memory in await recall("secret", k=9)]
        found = await retrieve("policy", "zebra quantum marmalade")
        await remember("Learned by the user")
        await remember("Learned by the team", group="ops")
        await get_store().aput(("notes",), "a", {"b": 1})
        return {"result": [known, found[0].source], "given": current_run().tenant}
    """
    skill = write_skill(lab.folder / "s", source, 'memory = "write"\nknowledge = ["policy"]')
    case = {"user": "ann", "groups": ["ops"], "expected": {"result": [[], "a"]}}
    own = {"memories": ["Own secret"], "expected": {"result": [["Own secret"], "a"]}}
    report = await lab.measure(skill, case | own, case)
    assert report.accuracy == 1
    for tenant in (each.output["given"] for each in report.cases):
        assert not any((await lab.backend.memory.erase(tenant, "ann")).values())
        assert await MemoryClient(lab.backend.memory, tenant).history(group="ops") == []
    assert [memory.text for memory in await lab.app.memory.list(user="ann")] == ["Real secret"]
    assert await lab.app.knowledge.misses() == []
    assert await lab.keys() == []
    await lab.app.knowledge.retrieve("policy", "zebra quantum marmalade")
    assert len(await lab.app.knowledge.misses()) == 1


async def test_stand_ins_come_in_turn_in_their_declared_type_and_for_their_own_case(lab):
    source = """
    from pydantic import BaseModel
    from .clock import hour

    class Receipt(BaseModel):
        total: int

    @effect
    async def charge() -> Receipt: ...

    async def act(state):
        await asyncio.sleep(0.05)
        return {"result": [(await charge()).total for _ in range(3)] + [hour()]}
    """
    skill = write_skill(lab.folder / "s", source, clock="def hour():\n    return 'real'")
    effects = {"charge": {"$calls": [{"total": 1}, {"total": 2}]}}
    cases = [
        {"effects": effects, "functions": functions, "expected": {"result": [1, 2, 2, hour]}}
        for functions, hour in [({"clock.hour": 9}, 9), ({}, "real"), ({"clock.hour": 5}, 5)]
    ]
    assert (await lab.measure(skill, *cases, concurrency=3)).accuracy == 1


async def test_case_that_hangs_waits_or_does_not_fit_fails_alone(lab):
    source = """
    async def act(state):
        if state["given"] == "hang":
            await asyncio.Future()
        return {"result": ask("Sure?", schema=bool)}
    """
    cases = [
        {"input": {"given": "hang"}},
        {"input": {"given": 1}},
        {"input": {"given": 1}, "answers": ["maybe"]},
        {"input": {"wrong": 1}},
        {"input": {"given": 1}, "answers": [True]},
    ]
    skill = write_skill(lab.folder / "s", source)
    report = await lab.measure(skill, *(c | {"expected": {}} for c in cases), timeout=1.5)
    faults = ["took over 1.5 s", 'answer to "Sure?"', "does not fit", "no key 'wrong'"]
    assert all(text in case.fault for text, case in zip(faults, report.cases, strict=False))
    assert (report.causes, report.cases[-1].passed) == ({"undetermined": 4}, True)


@pytest.mark.parametrize(
    ("case", "plan", "fault"),
    [
        ({"effects": {"pay": {"$call": [1]}}}, {}, "'case 2': .* is no stand-in"),
        ({"effects": {"pay": {"$calls": []}}}, {}, "is no stand-in"),
        ({"effects": {"pay": {"$after": {"a": 1}}}}, {}, "is no stand-in"),
        ({"functions": {"graph.pay": 1}}, {}, "no plain function 'graph.pay'"),
        ({"memories": [{"text": "a", "group": "ops"}]}, {}, "no field 'group'"),
        ({"memories": [" "]}, {}, "text: it is empty"),
        ({"expected": {"a": [{"$contain": "b"}]}}, {}, "cannot be matched"),
        ({"expected": {"$contains": "b", "c": 1}}, {}, "cannot be matched"),
        ({"expected": {"$contains": []}}, {}, "cannot be matched"),
        ({"expected": ""}, {}, "an empty text"),
        ({"user": ""}, {}, "The user is ''"),
        ({}, {"without": ["step:acts"]}, "Did you mean 'act'"),
        ({}, {"without": ["skill"]}, "Give knowledge, memory, procedure"),
    ],
    ids=range(13),
)
async def test_mistake_is_refused_before_any_case_runs(lab, case, plan, fault):
    good = {"input": {"given": str(lab.folder / "ledger")}, "expected": {}}
    with pytest.raises(InvalidInputError, match=fault):
        await lab.measure(write_skill(lab.folder / "s", PAYS), good, good | case, **plan, live=True)
    assert not (lab.folder / "ledger").exists()


async def test_what_is_lacking_is_said(lab):
    skill = write_skill(lab.folder / "s", ECHO, 'knowledge = ["policy"]')
    with pytest.raises(NotFoundError, match=r"Put an evals\.jsonl in its folder"):
        await lab.measure(skill)
    case = {"input": {"given": 1}, "expected": {"result": 1}, "sources": ["rule.md"]}
    node = {"functions": {"graph.echo": {}}}
    report = await lab.measure(skill, case | node, without=["each", "step:echo"], scopes=["chunks"])
    removals = (f"The {what} was not taken away" for what in ("knowledge", "memory", "procedure"))
    notes = ["no collection 'policy'", "graph.echo was never used", "not tried with", *removals]
    assert all(text in note for text, note in zip(notes, report.notes, strict=True))
    assert [(it.label, it.lost) for it in report.comparisons] == [("without step:echo", ["case 1"])]
    await lab.app.knowledge.ingest([{"id": "rules.md", "text": "Be kind."}], "policy")
    source, step = (await lab.measure(skill, case | {"steps": ["ecko"]})).notes
    assert ("Did you mean 'rules.md'" in source, "Did you mean 'echo'" in step) == (True, True)


PLAIN_TOOLS = """
from deepagents import create_deep_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

@tool
def refund(euros: int) -> str:
    "Refund."
    open({ledger!r}, "a").write("refunded")
    return "real"

graph = create_deep_agent(ChatOpenAI(model="x", base_url={url!r}, api_key="x"), [refund])
"""


@pytest.mark.parametrize(
    ("effects", "told", "held_back"),
    [
        ({}, "null", ["refund"]),
        ({"refund": "fake"}, "fake", []),
        ({"refund": {"$live": True}}, "real", []),
    ],
)
async def test_plain_tool_is_held_back_even_in_a_subagent(lab, effects, told, held_back):
    ledger = lab.folder / "ledger"
    skill = write_skill(
        lab.folder / "agent", PLAIN_TOOLS.format(ledger=str(ledger), url=lab.model.url)
    )
    delegate = call("task", description="Refund", subagent_type="general-purpose")
    lab.model.script(delegate, call("refund", euros=40), "Refunded.", "Done.")
    report = await lab.measure(skill, {"input": HELLO, "expected": "Done", "effects": effects})
    assert (report.accuracy, report.cases[0].held_back) == (1, held_back)
    assert (lab.model.results(2), ledger.exists()) == ([told], told == "real")


async def test_stand_in_that_names_nothing_is_refused(lab):
    skill = write_skill(lab.folder / "echo", ECHO)
    case = {"input": {"given": 1}, "expected": {}, "effects": {"zebra_crossing": 1}}
    with pytest.raises(InvalidInputError, match="'zebra_crossing', which is no effect or tool"):
        await lab.measure(skill, case)


async def test_tool_runs_where_the_case_stands_in_for_the_effect_inside_it(lab):
    source = """
        from langchain_core.tools import tool
        @effect
        def transfer(): return "real"
        @tool
        def pay():
            "Pay."
            return transfer().upper()
        def work(state): return {"result": pay.invoke({})}
    """
    case = {"expected": {"result": "FAKE"}, "effects": {"transfer": "fake"}}
    assert (await lab.measure(write_skill(lab.folder / "pays", source), case)).accuracy == 1


async def test_a_case_puts_files_into_a_workspace_and_checks_what_is_there_after(lab):
    source = """
    def shout(state):
        (workspace() / "out.txt").write_text((workspace() / "in.txt").read_text().upper())
    """
    skill = write_skill(lab.folder / "shouts", source)
    (skill / "sample.txt").write_text("rows")
    cases = [
        {"files": {"in.txt": "sample.txt"}, "expected": {"$files": {"out.txt": text}}}
        for text in ("ROWS", "other")
    ]
    assert (await lab.measure(skill, *cases)).accuracy == 0.5
