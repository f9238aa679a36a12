# mypy: disallow-any-expr
"""A user's program. `make lint` checks it with mypy, and nothing runs it.

No expression here may have the type `Any`, except on a line that ignores `misc`: there the value
holds the user's own JSON. In `mistakes`, each `type: ignore` fails if no mistake is reported.
"""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Literal, assert_type

import stepwell
from stepwell import ask, blocking, effect, recall
from stepwell.testing import run_skill


def refund(order: str) -> str | None:
    with stepwell.connect_sync(tenant="acme", home=".stepwell", encryption_key="k" * 32) as app:
        try:
            app.skills.publish("skills", by="ada")
        except stepwell.PublishError as error:
            return error.results[0].error
        request = {"order": order}
        run = app.runs.submit("refund", request, user="ada", if_busy="reject", delay=timedelta(1))
        events = assert_type(app.runs.events(run.id), Iterator[stepwell.Event])
        print([event.step for event in events if event.type == "step_finished"])
        for question in app.runs.wait(run.id, timeout=30).questions:
            run = app.runs.resume(run.id, True, question=question.id)
        for step in app.runs.trace(run.id).steps:
            assert_type([passage["source"] for passage in step.passages], list[str])
            assert_type([call["name"] for call in step.effects], list[str])  # type: ignore[misc]
        receipt: str = run.output["receipt"]  # type: ignore[misc]
        return receipt


def administer(app: stepwell.SyncApp) -> None:
    for thread in app.threads.list(user="ada"):
        assert_type(app.threads.history(thread.id)[0].next, list[str])
        app.threads.delete(thread.id)
    assert_type(app.schedules.create("report", cron="0 9 * * *").next_at, datetime | None)
    assert_type(app.skills.approve("refund").manifest.knowledge, list[str])
    assert_type(app.skills.diff("refund").files[0].patch, str)
    turns = [{"speaker": "ada", "text": "I moved to Lisbon."}]
    app.memory.remember_turns(turns, user="ada", conversation="chat-1")
    assert_type(app.memory.recall("home", user="ada", as_of=date.min), list[stepwell.Memory])
    memo: stepwell.DocumentDict = {"id": "memo", "text": "Refunds take a week."}
    assert_type(app.knowledge.ingest([memo], "policies").failed, list[stepwell.Omission])
    assert_type(app.knowledge.list(), list[stepwell.CollectionSummary])
    assert_type(app.knowledge.list("policies"), list[stepwell.DocumentSummary])
    assert_type(app.erase(user="ada").remains, list[str])


async def administer_async(settings: stepwell.ConnectSettings) -> None:
    async with stepwell.connect(**settings) as app:
        run = await app.runs.submit("refund", config={"tags": ["batch"]})
        async for event in app.runs.events(run.id):
            assert_type(event.at, datetime)
        assert_type(await app.threads.get(run.thread), stepwell.Thread)
        assert_type(await app.schedules.list(), list[stepwell.Schedule])
        assert_type((await app.skills.route("Refund A1")).skill, str | None)
        assert_type(await app.memory.export_file(Path("ada.jsonl"), user="ada"), int)
        assert_type(await app.knowledge.list(), list[stepwell.CollectionSummary])
        assert_type(await app.knowledge.list("policies"), list[stepwell.DocumentSummary])
        assert_type(await app.erase(user="ada"), stepwell.Erased)


@effect(idempotent=True, retry_on=(ConnectionError,))
def pay(euros: int) -> str:
    return stepwell.effect_key()


def step() -> None:
    assert_type(ask("Refund?", schema=bool), bool)
    assert_type(ask("Which?", schema=list[str], timeout=60, default=None), list[str] | None)
    size: str = ask("Size?", schema=Literal["S", "M"])
    memories = assert_type(blocking(recall(size)), list[stepwell.Memory])
    assert_type(stepwell.build_context(memories=memories).dropped[0]["tokens"], int)
    assert_type(stepwell.current_run().user, str | None)
    assert_type(pay(12), str)


def rehearse() -> None:
    result = run_skill("skills/refund", answers=[True], memories=["Vegan"], model=["Done."])
    assert result.effects == [{"name": "pay", "arguments": {"euros": 12}}]  # type: ignore[misc]
    assert_type(result.steps, list[stepwell.Step])


def mistakes(app: stepwell.SyncApp, event: stepwell.Event, step: stepwell.Step) -> None:
    stepwell.connect(tennant="acme")  # type: ignore[call-arg]
    stepwell.connect_sync(lease_seconds="5")  # type: ignore[arg-type]
    _ = stepwell.conect  # type: ignore[attr-defined, misc]
    _ = app.runs.start  # type: ignore[attr-defined, misc]
    app.runs.submit("refund", if_busy="wait")  # type: ignore[arg-type]
    app.erase()  # type: ignore[call-arg]
    print(event.type == "step_done")  # type: ignore[comparison-overlap]
    _ = step.passages[0]["file"]  # type: ignore[typeddict-item, misc]
    pay("12")  # type: ignore[arg-type]
    run_skill("skills/refund", model=4)  # type: ignore[arg-type]
