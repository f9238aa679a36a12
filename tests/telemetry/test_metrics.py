"""Metrics, parsed from real processes after real runs. The chat model is scripted."""

import re
from pathlib import Path

import pytest

from stepwell.memory.knowledge.client import KnowledgeClient
from stepwell.telemetry import metrics
from tests.support.deployment import ROOT, tenant_of, until
from tests.support.memory_service import connected, served
from tests.support.monitoring import Page, get, probed_worker
from tests.support.server import serving, start_server

CHATS = """
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

class Scripted(FakeMessagesListChatModel):
    def _get_ls_params(self, **_):
        return {"ls_provider": "scripted", "ls_model_name": "small"}

async def chat(state):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    await Scripted(responses=[AIMessage("Hello", usage_metadata=usage)]).ainvoke("private words")

async def judge(state):
    if state["given"] == "fail":
        raise ValueError("private words")
    if state["given"] == "ask":
        ask("private words?")
"""


def documented():
    return set(re.findall(r"`(stepwell_\w+)`", Path(ROOT, "docs/guides/monitoring.md").read_text()))


def names(page):
    return {
        family.name + "_total" * (family.type == "counter")
        for family in page.families
        if family.name.startswith("stepwell_")
    }


async def test_a_worker_reports_runs_steps_tokens_and_a_takeover(own_stack):
    stack = await own_stack()
    doomed = stack.worker()
    taken_over = await stack.submit("async def step(state): await gate()")
    await stack.marked("gate")
    doomed.kill()
    stack.open()
    worker = await probed_worker(stack)

    skill = await stack.publish(CHATS)
    for given in ("pass", "pass", "fail", "ask"):
        await stack.wait(await stack.runs.submit(skill, {"given": given}, user="private-user"))
    async with tenant_of(stack.cluster) as other:
        await other.runs.cancel((await other.runs.submit(skill, delay=3600)).id)
    assert (await stack.wait(taken_over)).status == "succeeded"
    page = Page(await get(f"{worker.url}/metrics"))

    outcomes = ("succeeded", "failed", "cancelled")
    assert [page("runs_ended_total", skill=skill, outcome=each) for each in outcomes] == [2, 1, 1]
    assert [page("takeovers_total", skill=each) for each in (taken_over.skill, skill)] == [1, 0]
    assert [page("runs", status=each) for each in ("queued", "running", "waiting")] == [0, 0, 1]
    assert [
        page("step_seconds_count", skill=skill, step="judge", outcome=each)
        for each in ("finished", "failed", "paused")
    ] == [2, 1, 1]
    assert page("step_seconds_sum", skill=skill, step="chat") > 0
    assert page("tokens_total", skill=skill, model="scripted:small", direction="input") == 400
    assert page("tokens_total", skill=skill, model="scripted:small", direction="output") == 80
    assert page("queue_wait_seconds_count", queue="default") == 5
    assert (page("queue_depth"), page("queue_workers"), page("redis_up")) == (0, 1, 1)
    assert not re.search(f"private|{stack.tenant}|{taken_over.id}|_created", page.text)
    assert names(page) <= documented()


async def test_with_no_worker_the_server_tells_an_operator_that_one_is_needed(own_stack):
    stack = await own_stack()
    skill = await stack.publish("def step(state): pass", 'queue = "gpu"')
    async with serving(stack, start_server(stack.cluster)) as server:
        operator = await server.client(
            {"authorization": f"Bearer {await server.key(tenant='default')}"}
        )

        async def scrape():
            return Page(await operator.get("/metrics"))

        idle = await scrape()
        assert (idle("queue_depth", queue="default"), idle("overdue_seconds")) == (0, 0)
        # Before its first run, or its first failure would be no increase to alert on.
        assert idle("runs_ended_total", skill=skill, outcome="failed") == 0
        assert idle("takeovers_total", skill=skill) == 0

        async def is_overdue():
            return (await scrape())("overdue_seconds") > 0

        await stack.runs.submit(skill, delay=0.01)
        await until(is_overdue)
        run, _ = await stack.runs.submit(skill), await stack.runs.submit(skill)

        anyone, admin = await server.client(), await server.http()
        assert (await anyone.get("/metrics")).status_code == 401
        assert (await admin.get("/metrics")).status_code == 403
        await admin.get(f"/v1/runs/{run.id}/trace")
        await admin.get("/v1/runs/private/trace")
        await admin.request("PRIVATE", "/private?private")
        await admin.post("/mcp")
        page = await scrape()

    assert (page("queue_depth", queue="gpu"), page("queue_workers", queue="gpu")) == (2, 0)
    assert page("queue_oldest_seconds", queue="gpu") > 0
    template = {"method": "GET", "route": "/v1/runs/{run_id}/trace"}
    assert [page("http_requests_total", **template, status=s) for s in ("200", "404")] == [1, 1]
    assert page("http_seconds_count", **template) == 2
    assert page("http_requests_total", route="/mcp") == 1
    assert page("http_requests_total", route="(none)", status="401") == 1
    assert not re.search(f"private|{run.id}|{stack.tenant}", page.text, re.IGNORECASE)
    assert names(page) <= documented()


@pytest.mark.parametrize("backend", ["edge"], indirect=True)
async def test_the_memory_service_counts_misses_for_whoever_has_its_token(index):
    async with (
        served(index, memory_token="s3cret") as url,
        connected(url, memory_token="s3cret") as connection,
    ):

        async def scrape():
            return Page(await get(f"{url}/metrics", headers={"authorization": "Bearer s3cret"}))

        before, knowledge = await scrape(), KnowledgeClient(connection, "private-tenant")
        text = "Refunds are paid within ten days."
        await knowledge.ingest([{"id": "a", "text": text}], collection="private")
        for query in ("when are refunds paid", "volcanoes of Iceland"):
            await knowledge.retrieve("private", query)
        after = await scrape()
        assert (await get(f"{url}/metrics")).status_code == 401

    counters = ("retrievals_total", "retrieval_misses_total")
    assert [after(name) - before(name) for name in counters] == [2, 1]
    assert "private" not in after.text


def test_names_made_up_without_end_share_one_series():
    made_up = metrics.Bounded(metrics.Counter("made_up", "", ["step"], registry=None))
    for number in range(metrics.MOST_SERIES + 50):
        made_up.labels(f"{number}\ud800{'x' * 1000}").inc()
    made_up.labels(f"0\ud800{'x' * 1000}").inc()

    (family,) = made_up._metric.collect()
    counts = {s.labels["step"]: s.value for s in family.samples if s.name == "made_up_total"}
    assert len(counts) == metrics.MOST_SERIES + 1
    assert (counts[metrics.OTHER], counts[f"0?{'x' * 98}"]) == (50, 2)
