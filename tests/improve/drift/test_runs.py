"""Drift in real runs. Where there is a model, it is scripted."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import pytest

from stepwell import ConflictError
from stepwell.demo import story
from stepwell.demo.shop import Shop, serve
from stepwell.graphs.drift_sample import DriftSample
from stepwell.improve.drift.findings import compare
from stepwell.runtime.runs.drift_samples import read_drift_samples
from stepwell.runtime.worker.delivery.event_log import _log_events, _Packed
from stepwell.runtime.worker.delivery.lease import Holder, Lease
from stepwell.runtime.worker.reconciler import _reconcile
from tests.support.agents import HELLO, write_agent
from tests.support.deployment import ROOT
from tests.support.model_server import call

PIPELINE = """
def fetch(state): pass
def parse(state):
    if state["given"]:
        raise ValueError(f"cannot read {state['given']}")
def store(state): pass
"""


async def run_many(stack, skill, count, given=None, **options):
    async def one():
        return await stack.wait(await stack.runs.submit(skill, {"given": given}, **options))

    return await asyncio.gather(*(one() for _ in range(count)))


async def find_drift(app, *skill):
    return (await compare(app, *skill)).findings


async def drift_samples(stack, run):
    return await read_drift_samples(stack.app._tenant, run.skill, run.version)


async def test_step_that_starts_to_fail_is_named_and_erasing_leaves_only_the_figures(stack):
    skill = await stack.publish(PIPELINE)
    await run_many(stack, skill, 30)
    assert (await stack.cli("skills", "drift", skill, "--json")).json == []
    failed = await run_many(stack, skill, 8, "Private Text", user="private-user")

    findings = (await stack.cli("skills", "drift", skill, "--json")).json
    assert [(f["step"], f["kind"]) for f in findings] == [
        ("parse", "failures"),
        ("parse", "new_error"),
    ]
    assert "8 of 8 (100%) recent runs, against 0 of 30" in findings[0]["evidence"]
    assert len(set(findings[0]["runs"]) & {run.id for run in failed}) == 3

    await stack.app.erase(user="private-user")
    shown = (await stack.cli("skills", "drift", skill)).stdout
    assert "38 ended runs" in shown
    assert "ValueError (graph.py, line 19) is new" in shown
    kept = repr(await drift_samples(stack, failed[0])).lower()
    assert not any(text in kept for text in ("private", failed[0].id))

    await stack.publish(f"{PIPELINE}# Mended.", name=skill)
    assert await find_drift(stack.app, skill) == []
    assert len(await find_drift(stack.app, skill, failed[0].version[:12])) == 2


async def roll_back(stack, change=lambda shop: None):
    shop = Shop(Path(tempfile.mkdtemp(dir=stack.folder)))
    change(shop)
    with serve(shop) as api:
        run = await stack.runs.submit("rollback-deploy", {"url": api.url}, user=story.OPERATOR)
        return await stack.answer(await stack.wait(run), True)


async def test_changing_the_sample_service_or_its_documents_raises_drift_at_that_step(stack):
    def rename_parameter(shop):
        migrate = shop.migrate
        shop.migrate = lambda version: migrate(version)

    await stack.publish_folder(story.SKILL)
    await story.prepare(stack.app)
    await asyncio.gather(*(roll_back(stack) for _ in range(14)))
    await stack.app.knowledge.ingest([{"id": "unread", "text": "Lunch is at noon."}], "operations")
    await stack.app.knowledge.ingest(story.DOCUMENTS, "operations")
    assert await find_drift(stack.app, "rollback-deploy") == []

    await asyncio.gather(*(roll_back(stack, rename_parameter) for _ in range(6)))
    findings = await find_drift(stack.app, "rollback-deploy")
    assert {finding.step for finding in findings} == {"roll_schema_back"}
    assert "HTTPStatusError 400 (service.py, line" in findings[0].evidence

    await stack.app.knowledge.remove_all("operations")
    await stack.app.knowledge.ingest([{"id": "on-call.md", "text": "Never."}], "operations")
    findings = await find_drift(stack.app, "rollback-deploy")
    assert {f.step: f.evidence.split(": ")[1] for f in findings if f.kind == "documents"} == {
        "read_on_call": "'on-call.md' changed.",
        "read_changelog": "1 removed.",
    }


async def test_run_counts_once_with_what_it_met_before_a_pause(stack):
    run = await stack.run("""
        @effect
        def send(): raise KeyError("private")
        def first(state):
            try: send()
            except KeyError: pass
        def second(state):
            ask("Go on?")
            mark("tried")
            assert times_marked("tried") > 1
    """)
    await stack.answer(run, True)
    assert (await stack.wait(await stack.runs.retry(run.id))).status == "succeeded"

    [drift_sample] = await drift_samples(stack, run)
    assert (drift_sample.failed, drift_sample.last_step) == (True, "second")
    assert drift_sample.steps["first"] == {"errors": ["KeyError (graph.py, line 17)"]}


async def test_tool_whose_schema_changes_under_an_agent_is_named(chat_stack):
    stack = chat_stack
    source = "class Input(TypedDict): {}: int\ndef work(state): pass\n"
    source += "graph = StateGraph(Input).add_node(work).add_edge(START, 'work')\n"
    source += "__doc__ = 'Refund an order.'"
    agent = write_agent(stack.folder, '[tools]\n"skills/refund" = "allow"', name="front-desk")
    await stack.publish_folder(agent)
    for key in ("euros", "cents"):
        await stack.publish(source.format(key), 'examples = ["Hello"]', name="refund")
        stack.model.script(call("skill_refund", **{key: 1}), "Done.")
        assert await find_drift(stack.app, "front-desk") == []
        await stack.wait(await stack.runs.submit("front-desk", HELLO))

    [finding] = await find_drift(stack.app, "front-desk")
    assert (finding.step, finding.kind) == ("tool/skill_refund", "tool_schema")


async def test_mcp_server_whose_list_of_tools_changes_under_a_graph_is_named(own_stack):
    command = [sys.executable, str(ROOT / "tests/graphs/agent/tools/ticket_server.py")]
    stack = await own_stack(mcp_servers={"tickets": {"command": command}}, lease_seconds=10)
    stack.worker()
    source = """
        async def work(state):
            return {"result": await call_tool("tickets__withdraw", tools=state["given"])}
    """
    skill = await stack.publish(source, 'tools = {"mcp/tickets/*" = "allow"}')
    for withdrawn in ([], ["stall"], []):
        assert await find_drift(stack.app, skill) == []
        [run] = await run_many(stack, skill, 1, withdrawn)
        assert run.output["result"] == f"withdrew {len(withdrawn)}"

    [finding] = await find_drift(stack.app, skill)
    assert (finding.step, finding.kind) == ("mcp/tickets", "tool_schema")


async def test_run_that_kills_its_workers_is_tallied_and_the_drift_sample_outlives_retention(
    own_stack,
):
    stack = await own_stack()
    run, tenant, drift_sample = (
        await stack.submit("def work(state): pass"),
        stack.app._tenant,
        DriftSample(),
    )
    lease = await Lease.take(
        tenant, run.id, Holder("doomed", "none", lease_seconds=0, crash_limit=1)
    )
    drift_sample.ran("work")
    event = _Packed(b'{"type":"custom"}', 0, b"")
    await _log_events(tenant, lease.fence, 0, 0, 0, drift_sample.unsaved(), [event])

    leases_ended_by, max_crashes, retention = 2**50, 1, 0
    await _reconcile(tenant, leases_ended_by, max_crashes, b"It crashed.", retention, 10, None)

    assert await stack.runs.list() == []
    assert [(t.failed, t.last_step) for t in await drift_samples(stack, run)] == [(True, "work")]


async def end_without_a_worker(stack, skill):
    run = await stack.runs.submit(skill)
    lease = await Lease.take(stack.app._tenant, run.id, Holder("test", "none", 60, 9))
    await lease.succeed(None, DriftSample().record())
    return run


async def test_first_and_latest_runs_of_the_latest_versions_are_kept(own_stack):
    stack = await own_stack()
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    run = await end_without_a_worker(stack, await stack.publish("def a(state): pass", name="s"))
    lines = [f"1 {at} failed {json.dumps([str(at), {}])}" for at in range(1, 1500)]
    await execute("RPUSH", keys.key("tallies", "s", run.version), *lines)
    await end_without_a_worker(stack, "s")
    kept = [each.last_step for each in await drift_samples(stack, run)]
    assert (len(kept), kept[499:501], kept[-1]) == (1500, ["499", "501"], "(start)")

    await execute("RPUSH", keys.key("tallies", "s", run.version), "2 newer")
    with pytest.raises(ConflictError, match="format 2, which a newer Stepwell wrote"):
        await find_drift(stack.app, "s")

    for number in range(5):
        await stack.publish(f"def a(state): {number}", name="s")
        await end_without_a_worker(stack, "s")
    assert await drift_samples(stack, run) == []
    assert len(await execute("KEYS", f"{keys.base}tallies:s:*")) == 5


def test_drift_sample_of_a_run_with_thousands_of_steps_stays_small():
    drift_sample = DriftSample()
    for number in range(5000):
        drift_sample.ran(f"{number}" * 100)
    assert len(drift_sample.record()) < 16_000
    assert DriftSample(drift_sample.record()).record() == drift_sample.record()


async def test_feedback_counts_where_its_run_stands_however_late_it_comes_or_changes(own_stack):
    stack = await own_stack()
    skill = await stack.publish("def a(state): pass")
    runs = [await end_without_a_worker(stack, skill) for _ in range(40)]

    async def rate(some, score):
        await asyncio.gather(*(stack.runs.feedback(run.id, score) for run in some))
        return await find_drift(stack.app, skill)

    assert await rate(runs[10:], 1) == await rate(runs[:10], 0) == await rate(runs[:10], 1) == []
    [finding] = await rate(runs[30:], 0)
    assert (finding.kind, finding.recent.count, finding.earlier.count) == ("feedback", 10, 0)
    assert finding.runs == [run.id for run in runs[:-4:-1]]
    assert await rate(runs[30:], 1) == []


LOOKS_UP = """
from langchain_core.tools import tool

@tool
def look_up(order: str) -> str:
    "Look up an order."
    if order == "raise":
        raise KeyError(order)
    return "Error: it is down." if order == "say" else "Found."
"""


@pytest.mark.parametrize("error", ["raise", "say"])
async def test_tool_has_recovered_only_if_its_last_call_worked(chat_stack, error):
    stack = chat_stack
    agent = write_agent(stack.folder, '[tools]\nlook_up = "allow"', name=f"orders-{error}")
    (agent / "tools.py").write_text(LOOKS_UP)
    skill = await stack.publish_folder(agent)
    for orders in ([error], [error, error], ["ok", error], [error, "ok"]):
        stack.model.script(*(call("look_up", order=order) for order in orders), "Done.")
        run = await stack.wait(await stack.runs.submit(skill, HELLO))

    samples = await drift_samples(stack, run)
    assert all(it.details("tool/look_up", "errors") for it in samples)
    assert [bool(it.details("tool/look_up", "unmended")) for it in samples] == [1, 1, 1, 0]
