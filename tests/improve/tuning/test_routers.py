import json

import pytest

from stepwell.improve.tuning.data.examples import is_held_out
from stepwell.memory.knowledge.messages import KeepRouter, LookupRouter, Query
from stepwell.memory.knowledge.service.lookups import Lookups
from stepwell.memory.knowledge.service.store import Store
from stepwell.skills.routing.scoring import TunedRouter
from tests.support.deployment import Cluster, tenant_of
from tests.support.skill_folders import document, write
from tests.support.tuning import jsonl, measures, refusal, tune

THINGS = ("kettle", "lamp", "sofa", "printer", "bicycle", "heater", "camera", "mattress")
COVER = ("how long is the warranty on a {}", "is a broken {} covered", "can my {} be repaired")
CHAT = ("thanks a lot, {}", "good morning {}", "bye for now, {}", "ha, nice one {}")
PEOPLE = ("friend", "team", "all", "mate", "folks", "everyone", "pal", "dear bot")
NEEDING = [form.format(thing) for form in COVER for thing in THINGS]
NEEDLESS = [form.format(person) for form in CHAT for person in PEOPLE]
# House slang, which nothing but training could tie to a skill.
SLANG = {
    "refund": ("do a purple flamingo for the {}", "flamingo the {}", "this {} needs flamingoing"),
    "book-room": ("find a quiet igloo with a {}", "igloo and {}", "any igloo that has a {}"),
}
SKILLS = {"refund": "Give a customer their money back.", "book-room": "Reserve a meeting room."}
LOOKUP = """
    def asked(state):
        return state["given"]

    graph = StateGraph(State).add_sequence([
        ("eager", retrieve_node("faq", query=asked, into="log")),
        ("sparing", retrieve_node("faq", query=asked, into="result", skippable=True)),
    ]).add_edge(START, "eager")
"""


def pairs(needing, needless):
    answered = [{"query": query, "sources": ["warranty"]} for query in needing]
    return answered + [{"query": query, "sources": []} for query in needless]


def requests(slang=SLANG):
    routed = [
        {"request": form.format(thing), "skill": skill}
        for skill, forms in slang.items()
        for form in forms
        for thing in THINGS
    ]
    return routed + [{"request": text, "skill": None} for text in NEEDLESS]


@pytest.fixture
async def faq(stack):
    warranty = {"id": "warranty", "text": "The warranty covers repairs for two years."}
    await stack.app.knowledge.ingest([warranty], collection="faq")
    return stack


@pytest.fixture
async def library(redis_server, memory_url, tmp_path):
    """A deployment of its own, since all tenants share one router of skills."""
    cluster = Cluster(tmp_path, redis_url=redis_server.url, memory_url=memory_url)
    async with tenant_of(cluster) as stack:

        async def add(name, description, manifest=""):
            files = {"SKILL.md": document(name, description), "skill.toml": manifest}
            await stack.publish_folder(write(tmp_path / name, files))

        async def route(text):
            return (await stack.app.skills.route(text)).skill

        stack.add, stack.route = add, route
        await add("refund", SKILLS["refund"], 'counter_examples = ["flamingo the refund policy"]')
        await add("book-room", SKILLS["book-room"])
        yield stack


async def tune_on(stack, lines, *options):
    data = jsonl(stack.folder / "data.jsonl", lines)
    result = await tune(stack, "router", "--data", data, *options, "--json")
    return json.loads(result.stdout)


async def test_skippable_node_skips_a_needless_lookup_and_the_trace_says_so(faq):
    skill = await faq.publish(LOOKUP, 'knowledge = ["faq"]')

    async def lookups(text):
        run = await faq.wait(await faq.runs.submit(skill, {"given": text}))
        steps = (await faq.runs.trace(run.id)).steps
        return run, [(len(step.passages), len(step.skipped_lookups)) for step in steps]

    assert (await lookups("thanks, goodbye"))[1] == [(1, 0), (1, 0)]
    verdict = await tune_on(faq, pairs(NEEDING, NEEDLESS), "--collection", "faq")
    assert measures(verdict)["needless lookups saved"] == (0, 1)
    assert measures(verdict)["hits lost"] == (0, 0)
    assert (await lookups("is my toaster under warranty?"))[1] == [(1, 0), (1, 0)]
    run, counts = await lookups("thanks, goodbye")
    assert counts == [(1, 0), (0, 1)] and run.output["result"] == []
    assert "faq: lookup skipped by its router" in (await faq.cli("runs", "trace", run.id)).stdout

    await tune(faq, "router", "--collection", "faq", "--reset")
    assert (await lookups("thanks, goodbye"))[1] == [(1, 0), (1, 0)]


async def test_lookup_router_that_is_worse_leaves_the_one_in_use(faq):
    await tune_on(faq, pairs(NEEDING, NEEDLESS), "--collection", "faq")
    mislabelled = [
        it if is_held_out(it["query"]) else it | {"sources": [] if it["sources"] else ["warranty"]}
        for it in pairs(NEEDING, NEEDLESS)
    ]
    verdict = await tune_on(faq, mislabelled, "--collection", "faq")
    assert not verdict["adopted"] and measures(verdict)["hits lost"] == (0, 1)
    asked = {"tenant": faq.tenant, "collection": "faq", "query": "thanks, goodbye", "k": 1}
    assert await faq.backend.memory.request("/v1/knowledge/skip", asked)

    await faq.app.knowledge.remove_all("faq")
    await faq.app.knowledge.ingest([{"id": "new", "text": "Say thanks."}], collection="faq")
    assert await faq.backend.memory.request("/v1/knowledge/skip", asked) is None


async def test_lookup_router_of_another_embedder_skips_nothing(index, monkeypatch):
    store, query = Store(index), Query(tenant="t", collection="c", query="hello", k=1)
    lookups, weights = Lookups(store, index.embedder), [0] * index.embedder.dimensions
    await store.create(query)
    router = LookupRouter(embedder=index.embedder.name, weights=weights, bias=0, threshold=0.9)
    await lookups.keep(KeepRouter(tenant="t", collection="c", router=router))
    assert (await lookups.skip(query)).need == 0.5
    monkeypatch.setattr(index.embedder, "name", "another")
    assert await lookups.skip(query) is None


async def test_tuned_router_reaches_a_client_that_was_already_routing(library):
    slang = "flamingo that toaster"
    untuned = await library.app.skills.route(slang)
    assert untuned.skill != "refund"
    before, after = measures(await tune_on(library, requests()))["balanced accuracy"]
    assert before < 0.7 < 0.9 < after
    assert await library.route(slang) == "refund"
    assert await library.route("thank you so much") is None
    assert await library.route("flamingo the refund policy") != "refund"

    await library.add("aviary", "Feed the flamingo and the other birds.")
    assert await library.route("feed the flamingo") == "aviary"
    await library.app.skills.retire("aviary")

    await tune(library, "router", "--reset")
    assert await library.app.skills.route(slang) == untuned


async def test_tuned_router_has_no_say_on_a_skill_that_changed_or_was_retired(library):
    await tune_on(library, requests())
    await library.add("book-room", "Reserve a hotel bed.")
    await library.app.skills.retire("refund")
    asked = ("an igloo with a desk", "flamingo that toaster")
    routes = [await library.app.skills.route(text) for text in asked]
    await tune(library, "router", "--reset")
    assert routes == [await library.app.skills.route(text) for text in asked]


async def test_skill_router_that_is_worse_leaves_the_one_in_use(library):
    await tune_on(library, requests())
    swapped = requests(dict(zip(SLANG, reversed(SLANG.values()), strict=True)))
    mislabelled = [it for it in swapped if not is_held_out(it["request"])]
    verdict = await tune_on(library, mislabelled + requests())
    assert not verdict["adopted"] and verdict["measures"][0]["change"]["high"] < 0
    assert await library.route("flamingo that toaster") == "refund"


async def test_skill_router_of_another_embedder_or_format_is_ignored(library):
    untuned = await library.app.skills.route("flamingo that toaster")
    await tune_on(library, requests())
    packed = await library.backend.library.tuned_router()
    assert TunedRouter.unpack(packed).pack() == packed
    for old, new in ((b'"format": 1', b'"format": 2'), (b'"embedder": "', b'"embedder": "x')):
        await library.backend.library.keep_tuned_router(packed.replace(old, new, 1))
        assert await library.app.skills.route("flamingo that toaster") == untuned


async def test_router_data_that_cannot_teach_is_refused_with_the_remedy(library):
    async def refused(lines):
        return await refusal(library, "router", "--data", jsonl(library.folder / "data", lines))

    assert "Did you mean 'refund'" in await refused([{"request": "a", "skill": "refnd"}])
    assert '"skill": null' in await refused([it for it in requests() if it["skill"]])
    assert "line 1: request: Field required" in await refused(pairs(NEEDING, []))
