"""Qdrant's own rules. The server is the stand-in."""

import asyncio
import math
import re
from contextlib import asynccontextmanager

import httpx
import pytest
from qdrant_client import models
from structlog.testing import capture_logs

from stepwell import InvalidInputError, UnavailableError
from stepwell.client.doctor import check_memory
from stepwell.config.settings import Settings
from stepwell.core.errors import FencedError
from stepwell.graphs.step.store import UserStore
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.index.backend import OutageError
from stepwell.memory.index.backends.server import ServerBackend
from stepwell.memory.index.backends.server_client import connect, reply
from stepwell.memory.index.filters import Filter, HasId, all_of
from stepwell.memory.index.gate import Gate, through
from stepwell.memory.index.index import Index
from stepwell.memory.index.points import Point, Schema, point_id
from stepwell.memory.knowledge.client import KnowledgeClient
from tests.support.memory_service import connected, served
from tests.support.qdrant_server import ErrorReply

pytestmark = pytest.mark.filterwarnings("ignore:Local mode", "ignore:Api key is used with")

NOTES = Schema("notes", {"n": "integer"})
EVERYTHING = Filter()
RATE_LIMITED = "Rate limiting exceeded: Write rate limit exceeded"


@pytest.fixture
async def start(qdrant, embedder):
    """Gives the index of a service that has just started."""
    backends = []

    def start(api_key=None, patience=0):
        backends.append(ServerBackend.at(qdrant.url, api_key, "p", patience=patience))
        return Index(backends[-1], embedder)

    yield start
    for backend in backends:
        await backend.aclose()


@asynccontextmanager
async def service(index, patience=0):
    async with served(index) as url, connected(url, patience) as connection:
        yield connection


async def readiness(index):
    async with served(index) as url, httpx.AsyncClient(trust_env=False) as http:
        return (await http.get(f"{url}/readyz")).status_code


def answer(qdrant, pattern, *replies):
    """The next requests that match get these errors or results."""
    replies = list(replies)

    def intercept(request):
        result = replies.pop(0) if replies and re.fullmatch(pattern, request) else None
        if isinstance(result, ErrorReply):
            raise result
        return result

    qdrant.intercept = intercept
    return replies


def notes(count, **payload):
    return [Point(point_id(n), {"n": n, **payload}) for n in range(count)]


async def use_memory(connection, user):
    memory = MemoryClient(connection, user)
    for job, since in [("Works at Acme", "2025-03-01"), ("Works at Globex", "2025-06-01")]:
        await memory.remember(job, user=user, key="job", valid_from=since)
    turns = [{"speaker": f"Guest{n}", "text": f"I saw bird {n}"} for n in range(12)]
    said = await memory.remember_turns(turns, user=user, conversation="c")
    assert len(await memory.recall("birds", user=user, k=50)) == 13
    assert (await memory.recall("employer", user=user, kind="fact"))[0].text == "Works at Globex"
    assert await memory.forget(said[0].id) == 1


async def use_store(connection, user):
    store = UserStore(connection, user, user)
    for n in range(8):
        await store.aput(("notes",), str(n), {"text": f"Note {n}", f"odd.key{n}": n}, ttl=5)
    assert len(await store.asearch(("notes",), query="note", refresh_ttl=True)) == 8
    assert [it.key for it in await store.asearch((), filter={"odd.key3": {"$gt": 1}})] == ["3"]


async def use_knowledge(connection, user):
    knowledge = KnowledgeClient(connection, user)
    wide = {f"field{n}": n for n in range(150)}  # More than Qdrant Cloud would index.
    documents = [
        {"id": str(n), "text": f"Refunds take {n} days.", "metadata": {"shop": n, **wide}}
        for n in range(8)
    ]
    await knowledge.ingest(documents, "docs")
    await knowledge.ingest([documents[3] | {"text": "Refunds take a week."}], "docs")
    found = await knowledge.retrieve("docs", "refunds", where={"shop": 3, "field149": 149})
    assert [it.text for it in found] == ["Refunds take a week."]
    assert len(await knowledge.retrieve("docs", "refunds", k=20)) == 8
    await knowledge.retrieve("docs", "Who won the chess final?", user=user)
    assert [miss.query for miss in await knowledge.misses()] == ["Who won the chess final?"]
    assert await knowledge.resolve("docs", "Who won the chess final?", sources=["3"]) == 1
    assert await knowledge.misses() == []
    assert await knowledge.remove_all("docs") == 8


async def use_everything(connection, user):
    for use in (use_memory, use_store, use_knowledge):
        await use(connection, user)


async def erase(connection, user):
    assert await connection.erase(user, user) == {"memories": 13, "store_items": 8, "queries": 1}


async def test_everything_works_in_strict_mode_in_new_collections_and_in_older_ones(qdrant, start):
    async with service(start()) as connection:
        await use_everything(connection, "ada")
    for collection in qdrant.collections.values():
        collection.indexes.clear()
    async with service(start()) as connection:
        await use_everything(connection, "bob")
        await erase(connection, "ada")


async def test_everything_works_under_low_limits_on_queries_and_batches(qdrant, start):
    qdrant.strict_mode |= {
        "max_query_limit": 5,
        "upsert_max_batchsize": 3,
        "search_allow_exact": False,
    }
    async with service(start()) as connection:
        await use_everything(connection, "ada")
        await erase(connection, "ada")


async def test_the_stand_in_refuses_a_filter_without_the_right_index(qdrant, start):
    await start().collection(NOTES).count(EVERYTHING)
    client = connect(qdrant.url, None, patience=0)
    for key in ("unindexed", "n"):
        where = models.Filter(must=[{"key": key, "match": {"value": "text"}}])
        for request in (client.scroll, client.count, client.delete):
            with pytest.raises(UnavailableError, match=f'400.*Index required.*"{key}"'):
                await reply(request("p.notes", where))
    await client.close()


async def test_a_search_in_pages_gives_the_scores_of_a_whole_one(qdrant, start):
    collection = start().collection(NOTES)
    await collection.upsert([Point(point_id(n), {}, "tea " + "cup " * n) for n in range(12)])
    whole = await collection.scores("tea", EVERYTHING, depth=7)
    qdrant.strict_mode["max_query_limit"] = 3
    paged = await collection.scores("tea", EVERYTHING, depth=7)
    assert list(paged) == list(whole)
    for id, scores in whole.items():
        assert (paged[id].cosine, paged[id].bm25) == pytest.approx((scores.cosine, scores.bm25))


async def test_a_write_that_is_too_large_goes_in_parts(qdrant, start):
    collection = start().collection(NOTES)
    qdrant.max_request_bytes = 5000
    answer(
        qdrant,
        "PUT .*/points",
        ErrorReply(413, "Request Entity Too Large"),
        ErrorReply(429, f"{RATE_LIMITED}, request larger than rate limiter capacity"),
    )
    await collection.upsert(notes(41, filler="x" * 1000))
    assert await collection.count(EVERYTHING) == 41


async def test_a_limit_that_no_smaller_request_meets_is_named_and_not_waited_for(qdrant, start):
    collection = start().collection(NOTES)
    qdrant.max_request_bytes, qdrant.strict_mode["condition_max_size"] = 5000, 2
    for refused in (
        collection.upsert(notes(3, filler="x" * 5000)),
        collection.count(all_of(HasId([point.id for point in notes(3)]))),
    ):
        with pytest.raises(UnavailableError, match=r"limit.*Raise that limit") as error:
            await refused
        assert not isinstance(error.value, OutageError)


async def test_timeouts_rate_limits_and_missing_nodes_are_waited_out(qdrant, start):
    missing_node = [
        "Cannot update shard p.memories:0 with Medium ordering because no leader could be selected",
        "The replica set for shard 0 on peer 7 has no active replica",
        "The replica set for shard 2 on peer 7 does not have enough active replicas",
        "1 of 1 read operations failed: Tonic status error: status: Unavailable",
        "0 of 0 read operations failed",
        "Waiting for consensus operation commit failed. Timeout set at: 10 seconds",
    ]
    failures = [
        ErrorReply(408, "Timeout: Timeout error: Operation 'Search' timed out after 60 seconds"),
        ErrorReply(429, "Too many requests"),
        ErrorReply(429, RATE_LIMITED, {"retry-after": "1"}),
        ErrorReply(429, "Too many requests", {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
        ErrorReply(503, "Shard unavailable"),
        *(ErrorReply(500, f"Service internal error: {words}") for words in missing_node),
        {"status": "wait_timeout"},
    ]
    async with service(start(), patience=30) as connection:
        memory = MemoryClient(connection, "t")
        for n, failure in enumerate(failures):
            unsent = answer(qdrant, "PUT .*memories/points", failure)
            await memory.remember(f"Fact {n}", user="u")
            assert not unsent
        assert len(await memory.list(user="u")) == len(failures)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (500, "Service internal error: 1 of 1 read operations failed: task 7 panicked"),
        (500, "Service internal error: No space left on device"),
        (403, "Forbidden: Write access to collection p.memories is required"),
    ],
)
async def test_an_error_that_no_wait_cures_reaches_even_a_worker(qdrant, start, status, words):
    def refuse(request):
        if request == "GET /collections":
            raise ErrorReply(status, words)

    qdrant.intercept = refuse
    async with service(start(), patience=math.inf) as connection, asyncio.timeout(30):
        with pytest.raises(UnavailableError, match=f"{status}: {words}"):
            await connection.health()


async def test_under_a_rate_limit_one_request_waits_and_the_operation_goes_on(qdrant, start):
    collection = start(patience=30).collection(NOTES)
    answer(qdrant, "PUT .*/points", None, ErrorReply(429, RATE_LIMITED, {"retry-after": "1"}))
    began = asyncio.get_running_loop().time()
    await collection.upsert(notes(100))
    assert asyncio.get_running_loop().time() - began >= 1
    assert qdrant.requests.count("PUT /collections/p.notes/points") == 3
    assert await collection.count(EVERYTHING) == 100


async def test_a_write_that_has_waited_out_a_rate_limit_is_checked_again(qdrant, start):
    collection = start(patience=30).collection(NOTES)
    unsent = answer(qdrant, "PUT .*/points", ErrorReply(429, RATE_LIMITED, {"retry-after": "0"}))

    async def check():
        if not unsent:
            raise FencedError("Too late.")

    with through(Gate(check, {})), pytest.raises(FencedError):
        await collection.upsert(notes(1))
    assert await collection.count(EVERYTHING) == 0


async def test_a_rate_limit_that_outlasts_the_patience_is_an_outage(qdrant, start):
    answer(qdrant, "GET /collections", *[ErrorReply(429, RATE_LIMITED, {"retry-after": "900"})] * 9)
    with pytest.raises(OutageError, match=RATE_LIMITED):
        await start(patience=0.1).ping()


@pytest.mark.parametrize("version", ["1.9.7", "1.18.3", "unknown"])
async def test_a_server_before_1_19_is_refused_until_it_is_upgraded(qdrant, start, version):
    qdrant.version, index = version, start()
    refusal = f"version {version}, and Stepwell needs 1.19 or later"
    async with served(index) as url, connected(url, math.inf) as connection:
        memory = MemoryClient(connection, "t")
        with pytest.raises(UnavailableError, match=refusal):
            await asyncio.wait_for(memory.remember("Likes tea", user="u"), 30)
        assert refusal in (await check_memory(Settings(memory_url=url))).detail
        assert await readiness(index) == 503
        assert set(qdrant.requests) == {"GET /"}

        qdrant.version = "1.19.0"
        await memory.remember("Likes tea", user="u")


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://localhost", "https://localhost:443"),
        ("HTTPS://localhost/qdrant", "https://localhost:443/qdrant"),
        ("https://localhost:6333", "https://localhost:6333"),
        ("http://localhost", "http://localhost:6333"),
        ("http://localhost:80", "http://localhost:80"),
    ],
)
async def test_https_without_a_port_means_443(url, address):
    client = connect(url, None, patience=0)
    assert client.http.client.host == address
    await client.close()


@pytest.mark.parametrize(
    ("url", "key", "setting"),
    [
        ("grpc://localhost:6334", None, "URL"),
        ("http://localhost:port", None, "URL"),
        ("http://localhost", "s3\ncret", "API_KEY"),
    ],
)
def test_a_url_or_key_that_cannot_work_is_named(url, key, setting):
    with pytest.raises(InvalidInputError, match=f"STEPWELL_QDRANT_{setting}"):
        connect(url, key, patience=0)


async def test_a_server_that_is_not_qdrant_is_not_waited_for(qdrant, start):
    answer(qdrant, "GET /collections", "Welcome")
    with pytest.raises(UnavailableError, match="is not Qdrant") as error:
        await start().ping()
    assert not isinstance(error.value, OutageError)


@pytest.mark.parametrize(("nodes", "copies"), [(1, 1), (2, 2), (3, 3), (5, 3)])
async def test_a_cluster_gets_replicated_collections(qdrant, start, nodes, copies):
    qdrant.nodes = nodes
    await start().collection(NOTES).count(EVERYTHING)
    assert {len(peers) for peers in qdrant.collections["p.notes"].shards} == {copies}


async def test_no_collection_is_made_while_the_size_of_the_cluster_is_unknown(qdrant, start):
    answer(qdrant, "GET /cluster", ErrorReply(503, "Starting"))
    with pytest.raises(OutageError):
        await start().collection(NOTES).count(EVERYTHING)
    assert not qdrant.collections


async def test_a_server_that_hides_its_cluster_is_used_with_a_warning(qdrant, start):
    answer(qdrant, "GET /cluster", ErrorReply(403, "Forbidden: Global access is required"))
    with capture_logs() as logs:
        assert await start().collection(NOTES).count(EVERYTHING) == 0
    assert ["Global access" in entry["cause"] for entry in logs] == [True]


async def test_a_collection_with_one_copy_gets_a_second_even_after_a_failure(qdrant, start):
    await start().collection(NOTES).upsert(notes(1))
    qdrant.nodes, collection = 3, qdrant.collections["p.notes"]
    collection.shards = [[1], [2], [3]]
    answer(qdrant, "POST .*/cluster", None, ErrorReply(500, "No consensus"))
    assert await start().collection(NOTES).count(EVERYTHING) == 1
    assert (collection.shards, collection.replication_factor) == ([[1, 2], [2], [3]], 1)

    await start().collection(NOTES).count(EVERYTHING)
    assert (collection.shards, collection.replication_factor) == ([[1, 2], [2, 3], [3, 1]], 2)


async def test_the_service_is_ready_at_90_ms_a_request(qdrant, start):
    index = start()
    for name in "abcdef":
        await index.collection(Schema(name)).count(EVERYTHING)
    qdrant.latency, qdrant.requests = 0.09, []
    assert await readiness(index) == 200
    assert qdrant.requests == ["GET /collections"]


async def test_the_service_is_not_ready_with_a_wrong_key(qdrant, start):
    qdrant.api_key = "s3cret"
    assert [await readiness(start(key)) for key in ("guess", "s3cret\n")] == [503, 200]
