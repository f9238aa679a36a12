"""Whatever names and values callers choose, each sees exactly what a plain dict says is theirs."""

import random
from collections import defaultdict

from stepwell.graphs.store import UserStore
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.facts.records import owner_id

# Names that collide once joined, trimmed, folded, normalised, cut at a NUL or read as patterns.
NAMES = [
    *("a", "A", "a ", "a\0", "a\0b", "a:b", "b", "b:a", "a/b", "a.b", 'a", "b', "a\\", "*", "%"),
    *("é", "e\u0301", "null", "None", "user", "group", "../a", "a[]", "1", "1.0", "{a}", "a" * 999),
    owner_id("a", "a"),
]
LABELS = [name for name in NAMES if "." not in name and "\0" not in name]


async def test_no_read_or_write_crosses_users_groups_or_tenants(memory_connection, tmp_path):
    chance = random.Random(4)
    memories, items = defaultdict(dict), defaultdict(dict)
    alike = [("a", "b:a"), ("a:b", "a"), ("a", "a"), ("a", "A"), ("a", "a\0"), ("a", "None")]
    spaces = alike + [(chance.choice(NAMES), chance.choice(NAMES)) for _ in range(6)]

    def store_of(tenant, user):
        return UserStore(memory_connection, tenant, user, grant=lambda _: None)

    for step in range(220):
        tenant, name = chance.choice(spaces)
        role, user = chance.choice(["user", "group"]), chance.choice([name, name, None])
        memory, mine = MemoryClient(memory_connection, tenant), memories[tenant, role, name]
        key, namespace = chance.choice(NAMES), tuple(chance.choices(LABELS, k=chance.randint(1, 2)))
        other_tenant, other = chance.choice(spaces)
        forged = {"owner": owner_id(other_tenant, other), "tenant": other_tenant, "user": other}
        match chance.choices(["remember", "put", "forget", "delete", "erase"], [9, 9, 3, 2, 1])[0]:
            case "remember":
                kept = await memory.remember(f"n{step}", key=key, metadata=forged, **{role: name})
                mine[key] = kept.id
            case "put":
                value = items[tenant, user][namespace, key] = forged | {"step": step}
                await store_of(tenant, user).aput(namespace, key, value)
            case "forget":
                await memory.forget(key=key, **{role: name})
                mine.pop(key, None)
                for (its_tenant, *_), theirs in memories.items():
                    if theirs and theirs is not mine:
                        id = next(iter(theirs.values()))
                        assert await memory.forget(id, **{role: name}) == 0
                        assert its_tenant == tenant or await memory.forget(id) == 0
                        break
            case "delete":
                await store_of(tenant, user).adelete(namespace, key)
                items[tenant, user].pop((namespace, key), None)
            case "erase":
                await memory_connection.erase(tenant, name)
                memories[tenant, "user", name].clear()
                items[tenant, name].clear()

    assert sum(map(len, memories.values())) > 30 < sum(map(len, items.values()))
    for (tenant, role, name), mine in memories.items():
        memory = MemoryClient(memory_connection, tenant)
        asker = {"user": name} if role == "user" else {"groups": [name]}
        for found in await memory.list(**{role: name}), await memory.recall("n", k=999, **asker):
            assert {it.key: it.id for it in found} == mine
        history = await memory.history(**{role: name})
        assert all(getattr(it, role) == name for it in history)
        assert await memory.export_file(tmp_path / "out", **{role: name}) == len(history)
    for (tenant, user), mine in items.items():
        store = store_of(tenant, user)
        for query in (None, "owner"):
            found = await store.asearch((), query=query, limit=999)
            assert {(it.namespace, it.key): it.value for it in found} == mine
        assert set(await store.alist_namespaces(limit=999)) == {space for space, _ in mine}
