import pytest

from tests.support.deployment import until
from tests.support.sdk_skills import refused


@pytest.fixture
async def store(served):
    return (await served.sdk(user="ann")).store


async def test_a_step_and_its_users_client_share_one_store(served, store):
    await store.put_item(["notes"], "in", {"text": "from the client"})
    await served.stack.run(
        """
        from langgraph.config import get_store

        async def copy(state):
            item = await get_store().aget(("notes",), "in")
            await get_store().aput(("notes",), "out", item.value | {"pair": (1, 2)})
        """,
        'memory = "write"',
        user="ann",
    )
    item = await store.get_item(["notes"], "out")
    assert (item["namespace"], item["key"]) == (["notes"], "out")
    assert item["value"] == {"text": "from the client", "pair": [1, 2]}

    await store.delete_item(["notes"], "out")
    assert await store.get_item(["notes"], "out") is None


async def test_no_namespace_reaches_another_users_items(served, store):
    await store.put_item(["notes"], "a", {"text": "private"})
    others = [{"user": "bob"}, {"role": "admin"}, {"user": "ann", "tenant": "another"}]
    for other in [(await served.sdk(**holder)).store for holder in others]:
        assert await other.get_item(["notes"], "a") is None
        assert await other.search_items([]) == {"items": []}
        assert await other.list_namespaces() == {"namespaces": []}
        await other.delete_item(["notes"], "a")
    service = await served.sdk("service", acting_for="ann")
    assert (await service.store.get_item(["notes"], "a"))["value"] == {"text": "private"}


async def test_items_are_found_by_prefix_filter_and_meaning(store):
    await store.put_item(["notes", "food"], "a", {"text": "I love pizza", "stars": 5})
    await store.put_item(["notes", "work"], "b", {"text": "The deploy failed", "stars": 1})
    await store.put_item(["drafts", "food"], "c", {"text": "Soup"}, index=False)

    async def found(prefix, **query):
        return [item["key"] for item in (await store.search_items(prefix, **query))["items"]]

    assert sorted(await found(["notes"])) == ["a", "b"]
    assert await found([], filter={"stars": {"$gt": 3}}) == ["a"]
    assert await found(["notes"], query="a broken release", limit=1) == ["b"]
    assert len(await found([], offset=2)) == 1
    assert await store.list_namespaces(max_depth=1) == {"namespaces": [["drafts"], ["notes"]]}
    food = await store.list_namespaces(prefix=["notes"], suffix=["food"])
    assert food == {"namespaces": [["notes", "food"]]}


async def test_an_item_with_a_ttl_expires(store):
    await store.put_item(["notes"], "a", {}, ttl=0.001)

    async def is_gone():
        return await store.get_item(["notes"], "a", refresh_ttl=False) is None

    await until(is_gone)


async def test_bad_requests_are_refused_by_name(store):
    await refused(422, "namespace", store.put_item([], "a", {}))
    await refused(422, "namespace", store.put_item([""], "a", {}))
    await refused(422, "namespace", store.search_items(["a.b"]))
    await refused(422, "key", store.put_item(["notes"], "k" * 5000, {}))
    await store.put_item(["notes"], "a", {"stars": 1})
    await refused(422, "$near", store.search_items([], filter={"stars": {"$near": 1}}))
