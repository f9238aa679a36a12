"""Undoing a run's effects, on real workers."""

import time
from types import SimpleNamespace

import pytest

from stepwell import ConflictError, NotFoundError
from stepwell.client import erasure
from stepwell.runtime.runs import control, threads
from tests.support.deployment import until

SHOP = """
from dataclasses import dataclass
from langgraph.runtime import get_runtime

@dataclass
class Hold:
    item: str

class OutOfStock(Exception): ...

class Panic(BaseException): ...

@effect
async def release(hold: Hold):
    if hold.item == "slow":
        await gate("releasing")
    if hold.item.startswith("lengthy"):
        await asyncio.sleep(0.05)
    if hold.item == "stuck" and not times_marked("refused"):
        mark("refused")
        raise RuntimeError("The warehouse is closed.")
    if hold.item == "brittle":
        raise Panic
    mark(f"release {hold.item}")

@effect(undo=release, retry_on=OutOfStock)
async def reserve(item):
    if item == "none":
        raise OutOfStock
    if item == "garbled":
        raise KeyError("id")
    if item == "panic":
        raise Panic
    if item == "lost":
        raise ConnectionResetError
    if item == "gated":
        await gate()
    mark(f"reserve {item}")
    return Hold(item)
"""
ORDER = """
async def take(state):
    for item in state["given"]:
        await (call_skill(item[1:], {}) if item[0] == ">" else reserve(item))

def finish(state):
    if ask("Fail?", schema=bool):
        raise ValueError("It went wrong.")
"""


async def order(stack, *items, manifest="", **options):
    skill = await stack.publish(SHOP + ORDER, manifest)
    return await stack.runs.submit(skill, {"given": items}, **options)


async def child(stack, *lines, manifest=""):
    body = "".join(f"\n    {line}" for line in lines)
    return ">" + await stack.publish(f"{SHOP}\nasync def work(state):{body}", manifest)


async def cancelled(stack, run):
    return await stack.wait(await stack.runs.cancel(run.id))


def released(stack):
    return [mark.split()[1] for mark in stack.marks if mark.startswith("release ")]


async def undone(stack, run):
    return [(each.effect, each.state) for each in (await stack.runs.trace(run.id)).undone]


async def test_cancel_undoes_effects_and_children_in_reverse_order(stack):
    inner = await child(stack, "await reserve('c')")
    done = await child(stack, "await reserve('b')", f"await call_skill({inner[1:]!r}, {{}})")
    waits = await child(stack, "await reserve('e')", "ask('Well?')")
    run = await stack.wait(await order(stack, "a", done, "d", waits))
    run = await cancelled(stack, run)
    assert (run.status, run.undo, run.questions) == ("cancelled", "done", [])
    assert released(stack) == list("edcba")
    assert await undone(stack, run) == [("reserve", "undone")] * 5
    children = await stack.runs.list(parent=run.id)
    assert [(it.status, it.undo) for it in children] == [
        ("cancelled", "done"),
        ("succeeded", "done"),
    ]


async def test_effects_of_tasks_tools_subgraphs_and_retried_steps_are_undone_once(stack):
    source = """
from langchain_core.tools import tool

@effect
def unbook(item):
    mark(f"release {item}-{get_runtime().context['shop']}-{bool(effect_key())}")

class Desk:
    @effect(undo=unbook)
    def book(self, item):
        return item

@task
async def in_task():
    await reserve("task")

@tool
async def in_tool():
    "Reserve."
    await reserve("tool")

def in_subgraph(_):
    Desk().book("sub")

sub = StateGraph(State).add_node(in_subgraph).add_edge(START, "in_subgraph").compile()

async def work(state):
    await in_task()
    await in_tool.ainvoke({})
    await sub.ainvoke({})
    await reserve("none")
"""
    run = await stack.run(SHOP + source, "retries = 1", context={"shop": "x"})
    assert (run.status, run.undo) == ("failed", "done")
    assert "OutOfStock" in run.error
    assert released(stack) == ["sub-x-True", "tool", "task"]


async def test_parallel_branches_are_undone_by_when_they_ended(stack):
    source = """
async def branch(item):
    await reserve(item)
    if item == "quick":
        raise ValueError

graph = StateGraph(State).add_node(branch)
graph.add_conditional_edges(START, lambda _: [Send("branch", "gated"), Send("wait", {})])

async def wait(_):
    while not times_marked("gate"):
        await asyncio.sleep(0.01)
    await branch("quick")

graph.add_node(wait)
"""
    run = await stack.submit(SHOP + source)
    await until(lambda: stack.events(run, "step_failed"))
    stack.open()
    assert ((await stack.wait(run)).undo, released(stack)) == ("done", ["gated", "quick"])


async def test_effect_in_flight_ends_first_and_the_threads_next_run_waits(stack):
    run = await order(stack, "slow", "gated", "never", thread="t")
    await stack.marked("gate")
    after = await stack.runs.submit(run.skill, {"given": ["z"]}, thread="t", if_busy="interrupt")
    stack.open()
    await stack.marked("releasing")
    again = await stack.runs.cancel(run.id)
    assert (again.status, again.undo) == ("running", "undoing")
    assert (await stack.runs.get(after.id)).status == "queued"
    stack.open("releasing")
    await stack.wait(after)
    assert stack.marks[-4:] == ["release gated", "releasing", "release slow", "reserve z"]


async def test_undone_run_is_not_retried_or_forked_as_if_its_effects_stood(stack):
    run = await stack.answer(await stack.wait(await order(stack, "a")), True)
    assert (run.status, run.undo, released(stack)) == ("failed", "done", ["a"])
    with pytest.raises(ConflictError, match="effects are undone"):
        await stack.runs.retry(run.id)
    with pytest.raises(ConflictError, match="were undone"):
        await stack.runs.fork(run.id)
    first = (await stack.runs.trace(run.id)).steps[0].checkpoint
    await stack.wait(await stack.runs.fork(run.id, first))
    assert stack.marks == ["reserve a", "release a", "reserve a"]


async def test_run_whose_only_effect_was_refused_can_still_be_retried(stack):
    run = await stack.wait(await order(stack, "none"))
    assert (run.status, run.undo) == ("failed", None)
    assert (await stack.runs.retry(run.id)).status == "queued"


async def test_effect_that_raised_and_may_have_acted_does_not_pass_for_undone(stack):
    run = await stack.wait(await order(stack, "a", "garbled"))
    assert (run.status, run.undo, released(stack)) == ("failed", "incomplete", ["a"])
    assert await undone(stack, run) == [("reserve", "raised"), ("reserve", "undone")]


async def test_run_whose_only_effect_raised_is_retried_with_a_question(stack):
    run = await stack.wait(await order(stack, "garbled"))
    assert (run.status, run.undo) == ("failed", "incomplete")
    run = await stack.wait(await stack.runs.retry(run.id))
    run = await stack.answer(run, {"action": "done", "result": {"item": "found"}})
    assert ((await cancelled(stack, run)).undo, released(stack)) == ("done", ["found"])


async def test_rollback_spares_an_earlier_run_that_is_being_undone(stack):
    run = await order(stack, "slow", manifest='on_failure = "keep"', thread="t")
    run = await stack.answer(await stack.wait(run), True)
    await stack.runs.undo(run.id)
    await stack.runs.submit(run.skill, {"given": []}, thread="t", if_busy="rollback")
    assert not [key for key in await stack.keys() if key.endswith(":discards")]
    stack.open("releasing")
    assert (await stack.wait(run)).undo == "done"


async def test_kept_run_can_be_retried_or_undone_later(stack):
    run = await stack.wait(await order(stack, "a", manifest='on_failure = "keep"'))
    with pytest.raises(ConflictError, match="only a failed or cancelled run"):
        await stack.runs.undo(run.id)
    run = await stack.answer(run, True)
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, run.undo, released(stack)) == ("failed", "kept", [])
    command = await stack.cli("runs", "undo", run.id)
    assert 'reserve {"item": "a"}, by release' in command.stdout
    run = await stack.runs.undo(run.id)
    assert (run.status, run.undo, released(stack)) == ("failed", "done", ["a"])


@pytest.mark.parametrize(
    ("answer", "items", "state"),
    [
        ({"action": "done", "result": {"item": "found"}}, ["found", "a"], "undone"),
        ({"action": "retry"}, ["a"], "not_made"),
        ({"action": "fail"}, ["a"], "left"),
    ],
)
async def test_unknown_outcome_is_settled_first(stack, answer, items, state):
    run = await cancelled(stack, await stack.wait(await order(stack, "a", "lost")))
    assert (run.questions[0].value["effect"], released(stack)) == ("reserve", [])
    run = await stack.answer(run, answer)
    assert (run.status, released(stack)) == ("cancelled", items)
    assert await undone(stack, run) == [("reserve", state), ("reserve", "undone")]


@pytest.mark.parametrize(
    ("action", "items", "undo"),
    [("retry", ["stuck", "a"], "done"), ("done", ["a"], "done"), ("fail", ["a"], "incomplete")],
)
async def test_failed_undo_of_a_child_asks_a_person(stack, action, items, undo):
    run = await order(stack, "a", await child(stack, "await reserve('stuck')"))
    run = await cancelled(stack, await stack.wait(run))
    assert "warehouse is closed" in run.questions[0].value["message"]
    assert (run.status, run.undo, released(stack)) == ("waiting", "undoing", [])
    run = await stack.answer(run, {"action": action})
    assert (run.status, run.undo, released(stack)) == ("cancelled", undo, items)


async def test_panic_in_an_effect_or_its_undo_asks_a_person_and_is_no_crash(stack):
    run = await stack.wait(await order(stack, "panic"))
    assert (run.undo, run.questions[0].value["effect"]) == ("undoing", "reserve")
    run = await stack.answer(run, {"action": "done", "result": {"item": "brittle"}})
    asked = run.questions[0].value
    assert (asked["effect"], asked["cause"]) == ("release", "it raised Panic")
    run = await stack.answer(run, {"action": "done"})
    assert (run.status, run.undo) == ("failed", "done") and "Panic()" in run.error
    assert "worker lost" not in [it.data.get("reason") for it in await stack.events(run, "status")]


async def test_undo_that_times_out_asks_despite_a_retry_policy(stack):
    run = await stack.wait(await order(stack, "slow", manifest="step_timeout = 1\nretries = 2"))
    run = await cancelled(stack, run)
    assert "step_timeout" in run.questions[0].value["cause"]
    assert stack.marks.count("releasing") == 1


async def test_retried_parent_does_not_go_on_with_an_undone_child(stack):
    fails = await child(stack, "await reserve('a')", "raise ValueError")
    run = await stack.wait(await order(stack, fails))
    run = await stack.wait(await stack.runs.retry(run.id))
    assert "its effects were undone" in run.error
    assert stack.marks == ["reserve a", "release a"]


async def test_success_lets_go_of_what_was_kept_for_undoing(stack):
    run = await stack.wait(await order(stack, "a", await child(stack, "await reserve('b')")))
    assert sum(key.endswith((":undo", ":journal")) for key in await stack.keys()) == 4
    assert (await stack.answer(run, False)).undo is None
    assert not [key for key in await stack.keys() if key.endswith((":undo", ":journal"))]


async def test_cancel_of_a_restored_run_keeps_its_effects_and_its_child(stack):
    run = await stack.wait(await order(stack, await child(stack, "await reserve('a')")))
    tenant = stack.app._tenant
    await control.hold(tenant.partition, run.id)
    assert (await stack.runs.cancel(run.id)).undo == "kept"

    [done] = await stack.runs.list(parent=run.id)
    await tenant.execute("ZADD", tenant.keys.key("ended"), 0, done.id)
    await stack.wake_reconcilers()

    async def is_put_off():
        return await tenant.execute("ZSCORE", tenant.keys.key("ended"), done.id) != 0

    await until(is_put_off, "the reconciler to find the child too old")
    run = await stack.wait(await stack.runs.undo(run.id))
    assert (run.status, run.undo, released(stack)) == ("cancelled", "done", ["a"])


@pytest.mark.parametrize(("action", "items"), [("retry", ["a"]), ("fail", [])])
async def test_undo_that_has_lost_too_many_workers_asks_a_person(stack, action, items):
    run, tenant = await stack.wait(await order(stack, "a")), stack.app._tenant
    await tenant.execute("HSET", tenant.keys.key("run", run.id), "stalled", 1)
    run = await cancelled(stack, run)
    assert (run.questions[0].value["undoing"], released(stack)) == ("run", [])
    run = await stack.answer(run, {"action": action})
    assert (run.undo, released(stack)) == ("done" if items else "incomplete", items)


async def test_undo_of_a_run_that_cannot_be_read_waits_for_an_operator(stack):
    run, tenant = await stack.wait(await order(stack, "a")), stack.app._tenant
    journal = tenant.keys.key("run", run.id, "journal")
    await tenant.execute("HSET", journal, "damaged", "not an entry")
    run = await cancelled(stack, run)
    assert (run.waiting_on, run.undo) == ("operator", "undoing")
    await tenant.execute("HDEL", journal, "damaged")
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, run.undo, released(stack)) == ("cancelled", "done", ["a"])


async def test_childs_thread_outlives_its_ttl_while_its_parent_may_undo_it(stack):
    run = await stack.wait(await order(stack, await child(stack, "await reserve('a')")))
    [done], tenant = await stack.runs.list(parent=run.id), stack.app._tenant
    due = tenant.keys.key("threads", "due")
    await tenant.execute("HSET", tenant.keys.key("thread", done.thread), "ttl", 1)
    await tenant.execute("ZADD", due, 0, done.thread)
    await stack.wake_reconcilers()

    async def is_seen_to():
        return await tenant.execute("ZSCORE", due, done.thread) != 0

    await until(is_seen_to, "the reconciler to find the thread too old")
    assert ((await cancelled(stack, run)).undo, released(stack)) == ("done", ["a"])


async def test_erase_waits_for_an_undo_that_gets_on_and_begins_with_the_parent(stack, monkeypatch):
    items = [f"lengthy{number}" for number in range(4)]
    done = await child(stack, "await reserve('a')")
    await stack.wait(await order(stack, done, *items, user="ann"))
    monkeypatch.setattr(erasure, "_THREADS_AT_ONCE", 1)
    each = stack.backend.settings.lease_seconds / 2  # What each undo seems to take.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + each * len(released(stack)))
    monkeypatch.setattr(threads, "time", clock)
    erased = await stack.app.erase(user="ann")
    assert released(stack) == [*reversed(items), "a"]
    assert not [line for line in erased.to_do if "not undone" in line]


async def test_encrypted_undo_survives_a_kill_and_yields_only_to_an_erase(own_stack, memory_url):
    stack = await own_stack(encryption_key="k" * 32, memory_url=memory_url)
    stack.worker()
    done = await child(stack, "await reserve('secret')")
    run = await stack.wait(await order(stack, done, "slow", user="ann"))
    await stack.runs.cancel(run.id)
    (await stack.worker_at("releasing")).kill()
    stack.worker()
    run = await stack.wait(run)
    assert run.questions[0].value["effect"] == "release"
    with pytest.raises(ConflictError, match="being undone"):
        await stack.threads.delete(run.thread)

    children = [each.id for each in await stack.runs.list(parent=run.id)]
    other = await stack.wait(await order(stack, done, "a", user="ann"))
    erased = await stack.app.erase(user="ann")
    left = {run.id, *children}
    assert {line.split()[1] for line in erased.to_do if "not undone" in line} == left
    assert (released(stack), stack.marks.count("releasing")) == (["a", "secret"], 1)
    with pytest.raises(NotFoundError):
        await stack.runs.get(other.id)
    assert not [key for key in await stack.keys() if key.startswith(("run", "thread"))]
