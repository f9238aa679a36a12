"""What each release stored, opened by this one."""

import gzip
import json
import tarfile
from types import SimpleNamespace

import pytest

from tests.releases.store.deployment import Deployment, unpack
from tests.releases.store.privacy import names_in
from tests.releases.store.readings import differences, misreadings
from tests.releases.store.writing import saying
from tests.releases.versions import (
    COMMAND,
    CONTENTS,
    RECORDS,
    STORE,
    number,
    recorded,
    this_version,
)
from tests.support.deployment import PATIENCE, until
from tests.support.files import files_holding
from tests.support.programs import require_program
from tests.support.redis_server import RedisServer


def versions_from(first):
    return [folder.name for folder in recorded() if number(folder.name) >= number(first)]


@pytest.fixture(params=versions_from("0.1.0"))
def store(request):
    folder = RECORDS / request.param
    contents = json.loads((folder / CONTENTS).read_text("utf-8"))
    return SimpleNamespace(file=folder / STORE, readings=contents["readings"], **contents["facts"])


async def ended(app, run_id):
    run = await app.runs.wait(run_id, timeout=PATIENCE)
    assert run.status == "succeeded", run
    return run


async def finish_refund(deployment, app, run_id):
    waiting = await app.runs.wait(run_id, timeout=PATIENCE)
    [question] = waiting.questions
    await app.runs.resume(run_id, True, question=question.id)
    run = await ended(app, run_id)
    assert (run.version, run.output["edition"]) == (waiting.version, "first")
    # The question quotes what the effect gave, in the release that called it.
    assert question.value == f"Refund order-3 under {run.output['hold']}?"
    assert (deployment.folder / "bank.log").read_text() == "pay order-3\n"


async def search(app):
    """The queries share no word with what they should find, so only stored vectors can."""
    [employer] = await app.memory.recall("employer", user="u1", k=1, kind="fact")
    [earlier] = await app.memory.recall("employer", user="u1", k=1, as_of="2020-04-01")
    [drink] = await app.memory.recall("favourite beverage", user="u1", k=1)
    assert (employer.text, earlier.text) == ("Works at Globex", "Works at Acme")
    assert drink.metadata == {"cups": 3}
    assert await app.memory.recall("employer", user="u2") == []
    for groups, query, source in (([], "money back", "refunds"), (["finance"], "wage", "salaries")):
        [best] = await app.knowledge.retrieve("policies", query, k=1, groups=groups)
        assert best.source == source
    [passage] = await app.knowledge.retrieve("policies", "days", where={"v": 2})
    assert "The refund window is 30 days." in passage.text
    assert "salaries" not in [x.source for x in await app.knowledge.retrieve("policies", "wage")]


async def search_by_parts_of_words(app):
    """0.1.0 indexed whole words only, so this waits for the upgrade in the background."""
    [passage] = await until(
        lambda: app.knowledge.retrieve("policies", "arehous eekday", min_relevance=0.1),
        "the stored passages to be upgraded",
    )
    assert passage.source == "shipping"


async def take_a_turn(app):
    [before] = await app.threads.history("chat-1", limit=1)
    run = await app.runs.submit("chat", saying("Back again"), user="u1", thread="chat-1")
    output = (await ended(app, run.id)).output
    earlier = [message["content"] for message in before.values["messages"]]
    said = [message["content"] for message in output["messages"]]
    assert (len(earlier), said) == (6, [*earlier, "Back again", "You said: Back again"])
    # Counted by a method of the skill's own class, from a Decimal.
    assert output["tab"] == {"turns": 4, "owed": "0.40", "opened": "2020-02-29"}


async def check_cron_under_auth(deployment, app, key):
    fired = await until(lambda: app.runs.list(user="u6"), "the cron to fire")
    run = await ended(app, fired[-1].id)
    thread = await deployment.request(key, "GET", f"/threads/{run.thread}")
    assert run.output == thread["body"]["metadata"]["team"] == "sales"


async def test_store_reads_as_it_did_and_its_work_goes_on(store, tmp_path):
    with Deployment(tmp_path) as deployment:
        unpack(store.file, deployment.home)
        assert await misreadings(deployment, store.readings) == []
        assert (await deployment.request(store.revoked_key, "GET", "/v1/skills"))["status"] == 401

        async with deployment.connect() as app, deployment.working():
            await search(app)
            await search_by_parts_of_words(app)
            again = await app.runs.submit(
                "refund", {"order": "order-3"}, user="u1", idempotency_key="order-3"
            )
            assert again.id == store.waiting
            assert again.version != (await app.skills.get("refund")).digest
            await finish_refund(deployment, app, store.waiting)
            await take_a_turn(app)
            if "key_of_u6" in vars(store):  # 0.1.0 had no auth.
                await check_cron_under_auth(deployment, app, store.key_of_u6)

            body = {"assistant_id": store.assistant, "input": saying("Good day")}
            reply = await deployment.request(store.key, "POST", "/runs/wait", body)
            assert reply["body"]["messages"][-1]["content"] == "You said: Good day"
            fired = await until(lambda: app.runs.list(user="u3"), "the schedule to fire")
            for run_id, said in ((store.queued, "Anyone there?"), (fired[-1].id, "Tick")):
                output = (await ended(app, run_id)).output
                assert output["messages"][-1]["content"] == f"You said: {said}"

            said = {
                "speaker": "customer",
                "text": "To Lisbon, by train.",
                "at": "2020-07-01T09:01Z",
            }
            await app.memory.remember_turns([said], user="u1", conversation="c1")
            assert files_holding(deployment.home, "Lisbon")
            assert sum(it.conversation == "c1" for it in await app.memory.list(user="u1")) == 2
            await app.erase(user="u1")
            assert await app.memory.recall("accounts", groups=["finance"])
    assert not files_holding(deployment.home, "Lisbon")


@pytest.mark.parametrize("store", versions_from("0.2.0"), indirect=True)
async def test_run_that_waited_inside_a_tool_repeats_no_tool_or_model_call(store, tmp_path):
    """The chat model is scripted."""
    with Deployment(tmp_path) as deployment:
        unpack(store.file, deployment.home)
        async with deployment.connect() as app, deployment.working():
            [question] = (await app.runs.get(store.in_tool)).questions
            await app.runs.resume(store.in_tool, "agreed", question=question.id)
            offer, answer = (await ended(app, store.in_tool)).output["booking"].split(": ")
    # The question quotes what the model and the first tool gave, in the release that called them.
    assert (question.value, answer) == (f"Book {offer}?", "agreed")
    assert (tmp_path / "hotel.log").read_text() == "book\n"


@pytest.mark.parametrize("store", versions_from("0.2.0"), indirect=True)
async def test_recorded_run_can_be_replayed(store, tmp_path):
    with Deployment(tmp_path) as deployment:
        unpack(store.file, deployment.home)
        async with deployment.connect() as app:
            version = (await app.runs.get(store.succeeded)).version
        options = "--run", store.succeeded, "--version", version
        report = await deployment.cli("replay", "refund", *options)
    assert (report["replayed"], report["changed"]) == (1, [])


async def test_store_is_restored_as_a_backup_with_its_runs_held(store, tmp_path):
    unfinished = vars(store).keys() & {"waiting", "queued", "in_tool", "for_approvers"}
    with Deployment(tmp_path) as deployment:
        assert (await deployment.cli("restore", store.file))["held_runs"] == len(unfinished)
        async with deployment.connect() as app, deployment.working():
            assert (await app.runs.get(store.waiting)).waiting_on == "operator"
            await app.runs.retry(store.waiting)
            await finish_refund(deployment, app, store.waiting)


async def test_store_opens_on_valkey(store, tmp_path):
    program = require_program("valkey-server")
    unpack(store.file, tmp_path)
    in_redis = ("runs", "threads", "schedules", "skills")
    readings = [each for each in store.readings if each.get("call", "").startswith(in_redis)]
    (blobs := tmp_path / "blobs").mkdir(exist_ok=True)
    with (
        RedisServer(tmp_path / "redis", "--appendonly", "yes", program=program) as valkey,
        Deployment(tmp_path, redis_url=valkey.url, blob_url=str(blobs)) as deployment,
    ):
        assert readings and await misreadings(deployment, readings) == []


def test_this_version_has_a_store():
    assert (RECORDS / this_version() / STORE).exists(), f"Record it with `{COMMAND}`."


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ({"steps": [{"name": "a", "new": 1}], "busy": False, "also": 2}, []),
        ({"steps": [{"name": "b"}], "busy": False}, ["run.steps[0].name was 'a', is 'b'"]),
        ({"steps": [{}], "busy": False}, ["run.steps[0].name is gone"]),
        ({"steps": [], "busy": False}, ["run.steps was [{'name': 'a'}], is []"]),
        ({"steps": [{"name": "a"}], "busy": 0}, ["run.busy was False, is 0"]),
    ],
)
def test_reading_may_gain_fields_and_change_in_no_other_way(now, found):
    assert list(differences({"steps": [{"name": "a"}], "busy": False}, now, "run")) == found


def test_names_of_the_machine_are_found_inside_an_archive(tmp_path):
    file, owned = tmp_path / "store.tar.gz", tarfile.TarInfo("file")
    owned.uname = "login"
    text = b'\x00{"worker": "box-41-a0b1c2", "folder": "/srv/work/docs", "also": "network"}\xff'
    file.write_bytes(gzip.compress(owned.tobuf() + text))
    names = ["login", "box", "/srv/work"]
    assert names_in(file, [*names, "net", "/srv/other"]) == names
