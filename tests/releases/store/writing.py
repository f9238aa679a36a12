"""Writing a small store through the public interfaces where it can, with what it holds."""

import json
import shutil
from pathlib import Path

from stepwell.memory.permits import Writes
from stepwell.memory.store.messages import Put, Vectors, encode
from stepwell.runtime.archive.moving import move_due
from tests.releases.store.deployment import Deployment
from tests.releases.store.privacy import names_in, private_names
from tests.releases.store.readings import answered, call, command, request
from tests.releases.versions import CONTENTS, STORE
from tests.support.deployment import PATIENCE

_SKILLS = Path(__file__).parent / "skills"
_SEALED = {"tenant": "sealed", "encryption_key": "this key guards nothing."}
_ARCHIVED = {"tenant": "archived"}
_USER = "u1"
_REGRETTED = [{"speaker": "customer", "text": text} for text in ("Hello", "My PIN is 1234")]
_DOCUMENTS = [
    {"id": "refunds", "text": "# Refunds\n\nThe refund window is 30 days.", "metadata": {"v": 2}},
    {"id": "shipping", "text": "# Shipping\n\nParcels leave the warehouse on weekdays."},
]
_AUTH = """
from langgraph_sdk import Auth
auth = Auth()

@auth.authenticate
async def authenticate():
    return {"identity": "u6", "team": "sales"}

@auth.on
async def stamp(ctx, value):
    value["metadata"]["team"] = ctx.user["team"]
"""


async def write_store(scratch, folder):
    """Leaves the store and its contents in `folder`, unless they would tell of this machine."""
    with Deployment(scratch) as deployment:
        facts = await _fill(deployment)
        readings = [await answered(deployment, each) for each in _readings(facts)]
        await _archive(deployment)  # Only now, so that the answers do not depend on it.
        await deployment.cli("backup", STORE)
    lines = ",\n".join(map(json.dumps, readings))
    contents = f'{{"facts": {json.dumps(facts)},\n"readings": [\n{lines}\n]}}\n'
    (scratch / CONTENTS).write_text(contents)
    for name in (STORE, CONTENTS):
        found = names_in(scratch / name, private_names(scratch))
        assert not found, f"{name} would hold {found}. Keep that out of what is stored."
    for name in (CONTENTS, STORE):
        shutil.copyfile(scratch / name, folder / name)


async def _fill(deployment):
    async with deployment.connect() as app:
        await _keep_memories(app)
        await app.knowledge.ingest(_DOCUMENTS, collection="policies")
        secret = [{"id": "salaries", "text": "Salaries are paid on the 25th."}]
        await app.knowledge.ingest(secret, collection="policies", readers=["finance"])
        await app.signals.send("paid", {"euros": 40}, key="order-9", keep_for=3e9, user="u4")
        await _publish(deployment, "first")
        async with deployment.working():
            facts = await _run_refunds(app)
            await _converse(app, "chat-1", turns=3)
            await _keep_files(app)
            facts["in_tool"] = await _wait_in_tool(app)
            facts |= await _keep_and_undo(app)
            facts["for_approvers"] = (await app.runs.submit("expense", user="u4")).id
            await app.runs.wait(facts["for_approvers"], timeout=PATIENCE)
            async with deployment.connect(**_ARCHIVED) as archived:
                await _converse(archived, "chat-1", turns=2)
                await _keep_files(archived)
                large = saying(" ".join(map(str, range(50_000))))
                run = await archived.runs.submit("chat", large, thread="large")
                await archived.runs.wait(run.id, timeout=PATIENCE)
        with_key = deployment.working(encryption_key=_SEALED["encryption_key"])
        async with with_key, deployment.connect(**_SEALED) as sealed:
            await _converse(sealed, "chat-1", turns=1)
            await _keep_files(sealed)
        await _publish(deployment, "second")
        await app.runs.feedback(facts["failed"], 0, comment="Refused (緑茶)")
        await _start_canary(app, deployment.folder / "second/stock")
        # No worker is left, so these two are due whenever the store is opened.
        facts["queued"] = (await app.runs.submit("chat", saying("Anyone there?"), priority=1)).id
        await app.schedules.create("chat", saying("Tick"), cron="* * * * *", id="tick", user="u3")
    return facts | await _use_server(deployment) | await _use_auth(deployment)


async def _archive(deployment):
    async with deployment.connect(**_ARCHIVED) as app:
        await move_due(app._tenant.partition, app._backend.blobs, after=0, stay=0)
        assert await app._tenant.has("packs")
        assert not await app._tenant.has("thread", "chat-1", "checkpoints")


async def _keep_memories(app):
    for text, since in (("Works at Acme", "2020-03-01"), ("Works at Globex", "2020-06-01")):
        await app.memory.remember(text, user=_USER, key="employer", valid_from=since)
    await app.memory.remember(
        "Drinks only green tea (緑茶)", user=_USER, kind="preference", metadata={"cups": 3}
    )
    await app.memory.remember("The books close on Fridays", group="finance")
    turns = [
        {"speaker": "agent", "text": "Where did you go in May?", "at": "2020-07-01T09:00:00Z"},
        {"speaker": "customer", "text": "To Lisbon, by train.", "at": "2020-07-01T09:01:00Z"},
    ]
    await app.memory.remember_turns(turns, user=_USER, conversation="c1")
    _, regretted = await app.memory.remember_turns(_REGRETTED, user="u5", conversation="c1")
    await app.memory.forget(regretted.id)
    await app.memory.remember("Is leaving", user="erased")
    await app.erase(user="erased")


async def _publish(deployment, edition):
    """Not as ./skills, which each worker would publish again."""
    copy = deployment.folder / edition
    shutil.copytree(_SKILLS, copy, ignore=shutil.ignore_patterns("__pycache__"))
    graph = copy / "refund/graph.py"
    graph.write_text(graph.read_text("utf-8").replace('"first"', f'"{edition}"'), "utf-8")
    await deployment.cli("skills", "publish", edition)


async def _start_canary(app, folder):
    with (folder / "graph.py").open("a") as graph:
        graph.write("# Changed.\n")
    await app.skills.publish(folder, by="operator", canary=10)


async def _run_refunds(app):
    facts = {}
    for status, answer in (("succeeded", True), ("failed", False), ("waiting", None)):
        order = f"order-{len(facts) + 1}"
        run = await app.runs.submit("refund", {"order": order}, user=_USER, idempotency_key=order)
        run = await app.runs.wait(run.id, timeout=PATIENCE)
        if answer is not None:
            await app.runs.resume(run.id, answer, question=run.questions[0].id, by="approver")
            run = await app.runs.wait(run.id, timeout=PATIENCE)
        assert run.status == status, run.error
        facts[status] = run.id
    return facts


async def _keep_files(app):
    for path in ("notes/緑茶.txt", "deleted.txt"):
        await app.files.put("chat-1", path, path.encode())
    await app.files.delete("chat-1", "deleted.txt")


async def _wait_in_tool(app):
    run = await app.runs.submit("booking", {"guest": "Ada"}, user="u4")
    run = await app.runs.wait(run.id, timeout=PATIENCE)
    assert run.status == "waiting", run.error
    return run.id


async def _keep_and_undo(app):
    facts = {name: (await app.runs.submit("stock", name)).id for name in ("kept", "undone")}
    for run in facts.values():
        assert (await app.runs.wait(run, timeout=PATIENCE)).undo == "kept"
    await app.runs.undo(facts["undone"])
    assert (await app.runs.wait(facts["undone"], timeout=PATIENCE)).undo == "done"
    return facts


async def _converse(app, thread, turns):
    for turn in range(1, turns + 1):
        # Long enough to be stored as a part that later checkpoints share.
        said = saying(f"Turn {turn}." + " And so on." * 25)
        run = await app.runs.submit("chat", said, user=_USER, thread=thread)
        run = await app.runs.wait(run.id, timeout=PATIENCE)
        assert run.status == "succeeded", run.error


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


async def _use_server(deployment):
    key = (await deployment.cli("keys", "create", "--user", _USER, "--name", "shop"))["key"]
    revoked = await deployment.cli("keys", "create", "--role", "admin")
    await deployment.cli("keys", "revoke", revoked["id"])

    async def send(*request):
        reply = await deployment.request(key, *request)
        assert reply["status"] < 300, reply
        return reply["body"]

    assistant = await send("POST", "/assistants", {"graph_id": "chat", "name": "plain"})
    change = {"name": "polite", "config": {"configurable": {"tone": "polite"}}}
    await send("PATCH", f"/assistants/{assistant['assistant_id']}", change)
    await send("PATCH", "/threads/chat-1", {"metadata": {"topic": "small talk"}})
    await send("POST", "/runs/crons", {"assistant_id": "chat", "schedule": "0 0 29 2 *"})
    await send("PUT", "/store/items", {"namespace": ["notes"], "key": "n1", "value": {"size": 42}})
    await _keep_vectors(deployment)
    return {"key": key, "revoked_key": revoked["key"], "assistant": assistant["assistant_id"]}


async def _keep_vectors(deployment):
    """As a project's `store.index.embed` would. A published project would name its folder."""
    item = {"namespace": ("notes",), "key": "n2", "value": encode({"text": "tea"}), "text": "tea"}
    vectors = Vectors.packed("./vectors.py:embed 2", [[0.6, 0.8]])
    async with deployment.connect() as app:
        tenant = app._backend.settings.tenant
        put = Put(tenant=tenant, user=_USER, vectors=vectors, ttl_minutes=None, **item)
        await Writes(app._backend.memory, tenant, _USER, None).send("/v1/store/put", put)


async def _use_auth(deployment):
    """A cron with its user's fields, and a stamp for its threads. The project is not published."""
    (folder := deployment.folder / "guarded").mkdir()
    project = {"graphs": {"unused": "./guard.py:auth"}, "auth": {"path": "./guard.py:auth"}}
    (folder / "langgraph.json").write_text(json.dumps(project))
    (folder / "guard.py").write_text(_AUTH)
    with Deployment(folder, home=deployment.home) as guarded:
        cron = {"assistant_id": "badge", "schedule": "* * * * *", "input": {}}
        reply = await guarded.request("not a key", "POST", "/runs/crons", cron)
    assert reply["status"] == 200, reply
    return {"key_of_u6": (await deployment.cli("keys", "create", "--user", "u6"))["key"]}


def _readings(facts):
    """None may depend on the time, or on a score, which a later release may improve."""
    for run in (facts[name] for name in ("succeeded", "failed", "waiting", "in_tool", "undone")):
        yield call("runs.events", run, follow=False)
        yield call("runs.trace", run)
    for settings in ({}, _SEALED):
        yield call("runs.list", settings=settings)
        yield call("threads.list", settings=settings)
        yield call("threads.history", "chat-1", settings=settings)
        yield call("files.list", "chat-1", settings=settings)
        yield call("files.get", "chat-1", "notes/緑茶.txt", settings=settings)
    yield call("runs.list", thread="chat-1", settings=_ARCHIVED)
    yield call("threads.history", "chat-1", settings=_ARCHIVED)
    yield call("threads.history", "large", limit=1, settings=_ARCHIVED)
    yield call("files.get", "chat-1", "notes/緑茶.txt", settings=_ARCHIVED)
    yield call("runs.list", status="waiting", user=_USER, skill="refund")
    yield call("threads.history", facts["waiting"])
    yield call("runs.approvals", ["managers"])
    yield call("schedules.list")
    yield call("signals.list")
    yield call("skills.list")
    yield call("skills.versions", "refund")
    yield call("skills.history", "refund")
    yield call("skills.canary", "stock")
    yield call("runs.list", feedback="negative")
    yield call("runs.feedback_by_version", "refund")
    yield call("memory.list", user=_USER)
    yield call("memory.list", user=_USER, as_of="2020-04-01")
    yield call("memory.list", group="finance")
    yield call("memory.history", key="employer", user=_USER)
    yield call("memory.remember_turns", _REGRETTED, user="u5", conversation="c1")
    yield command("knowledge", "list")
    yield command("knowledge", "list", "policies")
    yield command("keys", "list")
    key, assistant = facts["key"], f"/assistants/{facts['assistant']}"
    yield request(key, "GET", assistant)
    yield request(key, "POST", f"{assistant}/versions", {})
    search = {"metadata": {"topic": "small talk"}, "select": ["thread_id", "metadata", "status"]}
    yield request(key, "POST", "/threads/search", search)
    yield request(key, "GET", "/threads/chat-1/runs")
    yield request(key, "POST", "/runs/crons/search", {"select": ["cron_id", "enabled"]})
    yield request(key, "GET", "/store/items?namespace=notes&key=n1")
    yield request(key, "GET", "/store/items?namespace=notes&key=n2")
