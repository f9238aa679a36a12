from stepwell.graphs.step.store import UserStore
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.knowledge.client import BoundKnowledge, KnowledgeClient

JOBS = [("Works at Acme", "2025-03-01"), ("Works at Globex", "2025-06-01")]


async def test_erasing_one_user_removes_all_of_theirs_and_costs_the_others_nothing(
    memory_connection,
):
    people = [("t", "a"), ("t", "b"), ("other tenant", "a")]

    def store_of(tenant, user):
        return UserStore(memory_connection, tenant, user)

    async def held(tenant, user):
        misses = await KnowledgeClient(memory_connection, tenant).misses()
        return (
            len(await MemoryClient(memory_connection, tenant).history(user=user)),
            len(await store_of(tenant, user).asearch(())),
            sum(miss.query == questions[user] for miss in misses),
        )

    questions = {"a": "Who won the chess final?", "b": "Which soup goes with trout?"}
    for tenant, user in people:
        memory = MemoryClient(memory_connection, tenant)
        for text, start in JOBS:
            await memory.remember(text, user=user, key="job", valid_from=start)
        await memory.remember_turns([{"speaker": user, "text": "Hi"}], user=user, conversation="c")
        await store_of(tenant, user).aput(("notes",), "k", {"text": "Mine"})
        policy = {"id": "refunds", "text": "Refunds take a week."}
        await KnowledgeClient(memory_connection, tenant).ingest([policy], "docs")
        await BoundKnowledge(memory_connection, tenant, user, []).retrieve(
            "docs", questions[user], k=1
        )
    memory = MemoryClient(memory_connection, "t")
    shared = await memory.remember("Ships on Monday", group="a")

    erased = await memory_connection.erase("t", "a")

    assert erased == {"memories": 3, "store_items": 1, "queries": 1}
    assert [await held(*person) for person in people] == [(0, 0, 0), (3, 1, 1), (3, 1, 1)]
    assert await memory.list(group="a") == [shared]
    assert await memory_connection.erase("t", "a") == dict.fromkeys(erased, 0)
