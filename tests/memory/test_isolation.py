"""Whatever names and values callers choose, each sees exactly what a plain dict says is theirs."""

import random
from collections import defaultdict

from stepwell.graphs.step.store import UserStore
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.facts.records import owner_id

# Names that collide once joined, trimmed, folded, normalised, cut at a NUL or read as patterns.
NAMES = [
    *("a", "A", "a ", "a\0", "a\0b", "a:b", "b", "b:a", "a/b", "a.b", 'a", "b', "a\\", "*", "%"),
    *("é", "e\u0301", "null", "None", "user", "group", "../a", "a[]", "1", "1.0", "{a}", "a" * 999),
    owner_id("a", "a"),
]
LABELS = [name for name in NAMES if "." not in name and "\0" not in name]
ALIKE = [("a", "b:a"), ("a:b", "a"), ("a", "a"), ("a", "A"), ("a", "a\0"), ("a", "None")]


def callers(chance, count):
    """A tenant, a name, and fields that claim to belong to another pair."""
    spaces = ALIKE + [(chance.choice(NAMES), chance.choice(NAMES)) for _ in range(6)]
    for _ in range(count):
        tenant, user = chance.choice(spaces)
        forged = {"owner": owner_id(tenant, user), "tenant": tenant, "user": user}
        yield *chance.choice(spaces), forged


async def test_no_memory_crosses_users_groups_or_tenants(memory_connection, tmp_path):
    chance, kept = random.Random(4), defaultdict(dict)
    for step, (tenant, name, forged) in enumerate(callers(chance, 130)):
        role, key, text = chance.choice(["user", "group"]), chance.choice(NAMES), f"n{step}"
        memory, mine = MemoryClient(memory_connection, tenant), kept[tenant, role, name]
        match chance.choices(["remember", "say", "forget", "erase"], [9, 4, 3, 1])[0]:
            case "remember":
                mine[key] = await memory.remember(text, key=key, metadata=forged, **{role: name})
            case "say":  # All in one conversation, where neighbouring turns would mix.
                turn = {"speaker": key, "text": text, "at": "2025-01-01", "metadata": forged}
                [said] = await memory.remember_turns([turn], user=name, conversation="c")
                kept[tenant, "user", name][step] = said
            case "forget":
                await memory.forget(key=key, **{role: name})
                mine.pop(key, None)
                others = [
                    (owner[0], it.id)
                    for owner, theirs in kept.items()
                    for it in theirs.values()
                    if theirs is not mine
                ]
                for its_tenant, id in chance.sample(others, min(2, len(others))):
                    assert await memory.forget(id, **{role: name}) == 0
                    assert its_tenant == tenant or await memory.forget(id) == 0
            case "erase":
                await memory_connection.erase(tenant, name)
                kept[tenant, "user", name].clear()

    assert sum(map(len, kept.values())) > 40
    for (tenant, role, name), mine in kept.items():
        memory = MemoryClient(memory_connection, tenant)
        asker = {"user": name} if role == "user" else {"groups": [name]}
        for found in await memory.list(**{role: name}), await memory.recall("n", k=999, **asker):
            assert sorted(it.text for it in found) == sorted(it.text for it in mine.values())
        history = await memory.history(**{role: name})
        assert all(getattr(it, role) == name for it in history)
        assert await memory.export_file(tmp_path / "out", **{role: name}) == len(history)


async def test_no_store_item_crosses_users_or_tenants(memory_connection):
    chance, kept = random.Random(4), defaultdict(dict)

    def store_of(tenant, user):
        return UserStore(memory_connection, tenant, user)

    for step, (tenant, name, forged) in enumerate(callers(chance, 120)):
        user = chance.choice([name, name, None])
        # Often the same place for everyone.
        namespace = tuple(chance.choices(chance.choice([LABELS, ["a"]]), k=chance.randint(1, 2)))
        place = namespace, chance.choice(["a", chance.choice(NAMES)])
        store, mine = store_of(tenant, user), kept[tenant, user]
        match chance.choices(["put", "get", "delete", "erase"], [12, 3, 3, 1])[0]:
            case "put":
                mine[place] = forged | {"step": step}
                await store.aput(*place, mine[place])
            case "get":
                item = await store.aget(*place)
                assert (item and item.value) == mine.get(place)
            case "delete":
                await store.adelete(*place)
                mine.pop(place, None)
            case "erase":
                await memory_connection.erase(tenant, name)
                kept[tenant, name].clear()

    assert sum(map(len, kept.values())) > 30
    for (tenant, user), mine in kept.items():
        store = store_of(tenant, user)
        for query in (None, "owner"):
            found = await store.asearch((), query=query, limit=999)
            assert {(it.namespace, it.key): it.value for it in found} == mine
        assert set(await store.alist_namespaces(limit=999)) == {space for space, _ in mine}
