import asyncio
import struct
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from stepwell import ConflictError, InvalidInputError
from stepwell.core.errors import FencedError
from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.db.scripts import Script
from stepwell.graphs.host import PEEK
from stepwell.runtime import checkpoints
from stepwell.runtime.checkpoints.outbox import Outbox
from stepwell.runtime.fence import Fence
from stepwell.runtime.payloads import Payloads
from stepwell.runtime.serialization.encryption import Cipher
from tests.runtime.checkpoints.graphs import (
    chat,
    conversation,
    heard,
    on,
    put,
    say,
    text,
    values_of,
)
from tests.support.redis_server import RedisServer

KEY = "0123456789abcdef"


@pytest.mark.parametrize(
    "write",
    [
        lambda saver, config: put(saver, config, {"late": text(9)}),
        lambda saver, config: saver.aput_writes(config, [("late", text(9))], "task"),
        lambda saver, config: saver.adelete_thread("t"),
        lambda saver, config: saver.adelete_for_runs(["r"]),
        lambda saver, config: saver.delete_runs("t", ["r"]),
        lambda saver, config: saver.aprune(["t"]),
        lambda saver, config: saver.acopy_thread("t", "copy"),
        lambda saver, config: saver.fork("t", config["configurable"]["checkpoint_id"], "fork"),
    ],
)
async def test_worker_that_lost_its_run_writes_nothing(database, keys, new_saver, stored, write):
    await database.execute("HSET", keys.key("run", "r"), "epoch", 1)
    saver = new_saver(fence=Fence("r", 1))
    config = await put(saver, await put(saver, on("t"), {"a": 1}), {"a": 2}, run_id="r")
    await database.execute("HSET", keys.key("run", "r"), "epoch", 2)
    before = stored()

    with pytest.raises(FencedError):
        await write(saver, config)

    assert stored() == before


async def test_two_prefixes_with_one_thread_id_do_not_see_each_other(new_saver, settings):
    one, other = (new_saver(keys=Keyspace.of_tenant(settings.prefix + end, "t")) for end in "ab")
    await say(chat(one), "t", 1, run="r")
    await say(chat(other), "t", 2, run="r")
    assert await heard(chat(one), "t") == conversation(1)

    await one.adelete_for_runs(["r"])

    assert [found async for found in one.alist(None)] == []
    assert await heard(chat(other), "t") == conversation(2)


async def test_any_text_names_a_thread_or_a_namespace(saver):
    names = ["t", "t:checkpoints", "*", "a b", "{x}", "é\ud800\0", "a", "a!"]
    for name in names:
        await put(saver, on(name, checkpoint_ns=name), {"name": name})
        await put(saver, on("shared", checkpoint_ns=name), {"name": name})

    for name in names:
        for thread in (name, "shared"):
            (found,) = [each async for each in saver.alist(on(thread, checkpoint_ns=name))]
            assert found.checkpoint["channel_values"] == {"name": name}
    listed = {found.config["configurable"]["thread_id"] async for found in saver.alist(None)}
    assert listed == {*names, "shared"}


async def with_change(saver):
    """The latest checkpoint of thread t, from which a step has just changed a file."""
    latest, saver.outbox = await saver.aget_tuple(on("t")), Outbox("t")
    change = struct.pack(">32sI", b"id", 6) + b"change"
    saver.outbox.add("task", latest.checkpoint["id"], change)
    return latest.config


async def test_a_steps_files_are_stored_once_also_if_the_next_checkpoint_overtakes_its_writes(
    database, keys, saver
):
    await say(chat(saver), "t", 1)
    key = keys.key("thread", "t", "files")
    await put(saver, await with_change(saver), {})
    assert await database.execute("LRANGE", key, 0, -1) == [b"change"]
    await saver.aput_writes(await with_change(saver), [("a", 1)], "task")
    assert await database.execute("LRANGE", key, 0, -1) == [b"change"]


async def test_keys_that_the_archive_moves_are_all_that_a_thread_leaves(
    database, keys, saver, stored, tmp_path
):
    await say(chat(saver, nested=True), "t", 1)
    await put(saver, await with_change(saver), {}, id="0")
    await Payloads(database, keys, Cipher(None)).put("t", text(1, 9000), Fence("", 0))
    library = Path(checkpoints.__file__).parent / "lua/lib/thread_keys.lua"
    (path := tmp_path / "keys.lua").write_text(f"--include {library}\nreturn THREAD_PARTS")

    named = await database.call(Script(path), keys)

    assert {f"thread:t:{part.decode()}" for part in named} == stored().keys()
    await saver.adelete_thread("t")
    assert stored() == {}


async def test_instance_stores_again_what_another_one_swept(saver, new_saver):
    values = {"notes": [text(n) for n in range(20)]}
    config = await put(saver, on("t"), values)
    unchanged = generate_checkpoint(channel_values=values, channel_versions={"notes": 1})

    await new_saver().adelete_thread("t")
    config = await saver.aput(config, unchanged, {}, {})
    assert await values_of(new_saver(), config) == values

    await put(new_saver(), config, {})
    await new_saver().aprune(["t"])
    await saver.aput_writes(config := await put(saver, config, {}), [("w", values)], "task")
    assert (await new_saver().aget_tuple(config)).pending_writes == [("task", "w", values)]


async def test_evicted_part_is_an_error_not_a_shorter_value(database, keys, saver):
    await put(saver, on("t"), {"notes": [text(1), text(2)]})
    await database.execute("DEL", keys.key("thread", "t", "parts"))

    with pytest.raises(ConflictError, match="noeviction"):
        await saver.aget_tuple(on("t"))


async def test_checkpoint_in_a_later_format_is_refused(database, keys, saver):
    await put(saver, on("t"), {}, id="1")
    await database.execute("HSET", keys.key("thread", "t", "checkpoints"), " 1", b"\x02later")

    with pytest.raises(InvalidInputError, match="upgrade"):
        await saver.aget_tuple(on("t"))


@pytest.mark.parametrize(("nested", "turns"), [(False, 200), (True, 60)])
async def test_storage_grows_in_proportion_to_the_turns(new_saver, stored, nested, turns):
    sizes = []
    for turn in range(1, turns + 1):
        await say(chat(new_saver(), nested=nested), "t", turn)
        if turn in (turns // 10, turns):
            sizes.append(sum(map(len, stored().values())))

    assert sizes[1] < turns * (12_000 if nested else 7_000)
    assert sizes[1] < 12 * sizes[0]


async def test_each_operation_is_one_round_trip_and_sends_only_what_is_new(new_saver, calls):
    notes = [text(n) for n in range(300)]
    await put(new_saver(), on("t"), {"notes": notes})
    saver = new_saver()
    calls.clear()

    config = (await saver.aget_tuple(on("t"))).config
    await saver.aput_writes(config, [("notes", [*notes, text("new")])], "task")
    await put(saver, config, {"notes": [*notes, text("new")]})

    assert [name for name, _, _ in calls] == ["read", "put_writes", "put_checkpoint"]
    sent = [part for _, arguments, _ in calls for part in arguments if isinstance(part, bytes)]
    assert sum(map(len, sent)) < 3000


async def test_reading_the_end_of_a_history_does_not_grow_with_it(saver, calls):
    config, replies = on("t"), []
    for step in range(1000, 1300):
        config = await put(saver, config, {"note": text(step)}, id=str(step), step=step)
        if step in (1049, 1299):
            calls.clear()
            await saver.aget_tuple(on("t"))
            assert len([found async for found in saver.alist(on("t"), limit=3)]) == 3
            assert [found async for found in saver.alist(on("t"), filter={"step": step}, limit=1)]
            replies.append(len(repr([reply for _, _, reply in calls])))

    assert replies[1] < 1.1 * replies[0]
    assert [found.metadata["step"] async for found in saver.alist(on("t"))] == [
        *range(1299, 999, -1)
    ]


async def test_more_values_than_lua_can_unpack_are_stored_copied_and_pruned(saver):
    notes = [text(n, 256) for n in range(9000)]
    config = await put(saver, await put(saver, on("t"), {}), {"notes": notes})
    await saver.aput_writes(config, [("note", note) for note in notes], "task")

    await saver.acopy_thread("t", "copy")
    await saver.aprune(["copy"])

    found = await saver.aget_tuple(on("copy"))
    assert found.checkpoint["channel_values"] == {"notes": notes}
    assert [note for _, _, note in found.pending_writes] == notes


async def test_blocking_methods_encode_on_the_callers_thread(saver, calls):
    encoders = []

    class TelltaleError(Exception):
        def __repr__(self):
            encoders.append(threading.current_thread())
            return "told"

    def work():
        checkpoint = generate_checkpoint(channel_values={"a": TelltaleError()})
        saver.put(on("t"), checkpoint, {}, {})
        return threading.current_thread(), [each.checkpoint for each in saver.list(on("t"))]

    caller, (checkpoint,) = await asyncio.to_thread(work)

    assert (encoders, checkpoint["channel_values"]) == ([caller], {"a": "told"})


async def test_accepted_run_finishes_on_a_full_redis(new_saver, tmp_path):
    with RedisServer(tmp_path, "--maxmemory", "1", "--maxmemory-policy", "noeviction") as server:
        database = Database(server.url, patience=5)
        saver = new_saver(database=database)
        assert await say(chat(saver), "t", 1, 2) == conversation(1, 2)
        await saver.aprune(["t"])
        await database.aclose()


@pytest.mark.parametrize("channel", ["add_messages", "transcript"])
async def test_with_a_key_no_state_or_metadata_is_visible(new_saver, stored, channel):
    async def visible(saver):
        config = on("t", note="secret-setting") | {"metadata": {"run_id": "secret-run"}}
        message = {"messages": [("user", "secret-short"), ("user", "secret-long " * 999)]}
        await chat(saver, channel, nested=True).ainvoke(message, config)
        everything = b"".join(stored().values())
        await saver.adelete_thread("t")
        words = b"secret-setting secret-run secret-short secret-long messages".split()
        return [word for word in words if word in everything]

    assert len(await visible(new_saver())) == 5
    assert await visible(new_saver(key=KEY)) == []


async def test_thread_begun_without_a_key_goes_on_with_one_and_then_needs_it(new_saver):
    await say(chat(new_saver()), "t", 1)
    assert await say(chat(new_saver(key=KEY)), "t", 2) == conversation(1, 2)

    with pytest.raises(InvalidInputError, match="no key is set"):
        await heard(chat(new_saver()), "t")
    with pytest.raises(InvalidInputError, match="key is wrong"):
        await heard(chat(new_saver(key=KEY[::-1])), "t")


LEAVES = st.none() | st.integers(0, 3) | st.integers(0, 9).map(lambda n: text(n, 300))
VALUES = LEAVES | st.lists(LEAVES, max_size=12) | st.dictionaries(st.sampled_from("xy$"), LEAVES)
NAMES = st.sampled_from(["a", "b", "c"])
PICK = st.just(0) | st.integers(0, 99)
WRITES = st.lists(
    st.tuples(st.sampled_from([ERROR, INTERRUPT, RESUME]) | NAMES, VALUES), max_size=4
)
STEPS = st.one_of(
    st.tuples(st.just("put"), PICK, st.dictionaries(NAMES, VALUES | st.just(...))),
    st.tuples(
        st.just("put_writes"), PICK, st.lists(st.tuples(NAMES, WRITES), min_size=3, max_size=5)
    ),
    st.tuples(st.just("list"), PICK, st.none() | st.integers(0, 3), st.none() | st.integers(0, 1)),
    st.tuples(st.sampled_from(["new instance", "delete"]), PICK),
)


class Twins:
    """Does the same to LangGraph's InMemorySaver and to ours."""

    def __init__(self, new_saver):
        self.new_saver, self.savers = new_saver, [InMemorySaver(), new_saver()]
        self.roots = [on(thread, checkpoint_ns=ns) for thread in "tu" for ns in ("", "sub:1")]
        self.configs, self.clock = list(self.roots), 1000

    async def step(self, name, pick, *arguments):
        config = self.configs[-1 - pick % len(self.configs)]
        await getattr(self, name.replace(" ", "_"))(config, *arguments)
        for each in (config, *self.roots):
            await self.same(lambda saver, each=each: saver.aget_tuple(each))

    async def same(self, call):
        theirs, ours = [await call(saver) for saver in self.savers]
        assert ours == theirs
        return ours

    async def put(self, config, changes):
        self.clock += 1
        parent = "checkpoint_id" in config["configurable"] and await self.savers[0].aget(config)
        parent = parent or generate_checkpoint()
        new = dict.fromkeys(changes, self.clock)
        values = parent["channel_values"] | changes
        checkpoint = generate_checkpoint(
            checkpoint_id=str(self.clock),
            channel_values={name: value for name, value in values.items() if value is not ...},
            channel_versions=parent["channel_versions"] | new,
        )
        metadata = {"step": self.clock % 2}
        self.configs.append(await self.same(lambda s: s.aput(config, checkpoint, metadata, new)))

    async def put_writes(self, config, batches):
        for task, writes in batches if "checkpoint_id" in config["configurable"] else ():
            for saver in self.savers:
                await saver.aput_writes(config, writes, task, "b" if task == "a" else "a")

    async def list(self, config, limit, step):
        address = config["configurable"]
        scope = on(address["thread_id"], checkpoint_ns=address["checkpoint_ns"])
        options = {"before": config, "limit": limit, "filter": step and {"step": step}}

        async def listed(saver):
            return [found async for found in saver.alist(scope, **options)]

        await self.same(listed)
        await self.same(lambda s: s.aget_delta_channel_history(config=config, channels="ab"))

    async def new_instance(self, config):
        self.savers[1] = self.new_saver()

    async def delete(self, config):
        thread = config["configurable"]["thread_id"]
        await self.savers[0].adelete_thread(thread)
        await self.new_saver().adelete_thread(thread)


@hypothesis_settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(STEPS, min_size=12, max_size=25))
async def test_behaves_like_langgraphs_in_memory_saver(new_saver, steps):
    twins = Twins(new_saver)
    for config in twins.roots:
        await twins.delete(config)
    for step in [("put", 0, {}), *steps]:
        await twins.step(*step)


async def test_peek_serves_only_the_next_read_and_none_after_a_write(new_saver, calls):
    saver, peek = new_saver(), {"configurable": {"thread_id": "t", PEEK: "yes"}}
    first = await put(saver, on("t"), {"a": 1})
    peeked = await saver.aget_tuple(peek)
    calls.clear()
    assert await saver.aget_tuple(on("t")) is peeked and not calls
    assert await saver.aget_tuple(on("t")) is not peeked

    await saver.aget_tuple(peek)
    await put(saver, first, {"a": 2})
    assert (await saver.aget_tuple(on("t"))).checkpoint["channel_values"] == {"a": 2}
