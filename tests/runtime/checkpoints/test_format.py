"""Format 1, spelled out. Threads in this format exist, so these must pass in every release."""

import hashlib
from datetime import UTC, datetime

from langchain_core.messages import HumanMessage
from pydantic import SecretStr

from stepwell.runtime.serialization.encryption import Cipher
from tests.runtime.checkpoints.graphs import on

LONG = b'"' + b"long " * 60 + b'"'
DIGEST = hashlib.sha256(LONG).digest()[:16]
CHECKPOINT = b"\x01\0\0\0\x01%b" % DIGEST + (
    b'{"parent":"1","checkpoint":{"v":4,"id":"2","channel_versions":{"messages":1}},'
    b'"channels":["messages"],"transcripts":{}}\n'
    b'{"step":0}\n'
    b'[{"$":"HumanMessage","v":{"content":\0,"id":"m"}}]'
)
WRITES = (
    b'\x01\0\0\0\0{"task":"task","path":"","run":"r","writes":[[0,"at"]]}\n'
    b'{"$":"datetime","v":["2026-01-02T00:00:00",'
    b'{"$":"timezone","v":[{"$":"timedelta","v":[0,0,0]}]},0]}'
)
SEALED = "ff535701aade8b9da965e9b18bca6f872c19a270889b69fdb715189b23807635d79f326a30856e07"


async def test_thread_in_format_1_is_read(database, keys, saver):
    def key(name):
        return keys.key("thread", "t", name)

    await database.execute("HSET", key("checkpoints"), " 2", CHECKPOINT)
    await database.execute("ZADD", key("order"), 0, " 2", 0, "*2 ")
    await database.execute("HSET", key("writes"), " 2", 1, " 2 1", WRITES)
    await database.execute("HSET", key("parts"), DIGEST, b"\x01\0\0\0\0" + LONG)

    found = await saver.aget_tuple(on("t"))

    assert found.checkpoint["channel_values"] == {"messages": [HumanMessage("long " * 60, id="m")]}
    assert found.metadata == {"step": 0}
    assert found.parent_config == on("t", checkpoint_ns="", checkpoint_id="1")
    assert found.pending_writes == [("task", "at", datetime(2026, 1, 2, tzinfo=UTC))]
    assert [each async for each in saver.alist(on("t"))] == [found]


def test_value_sealed_in_format_1_opens():
    assert Cipher(SecretStr("k" * 16)).open(bytes.fromhex(SEALED)) == b"kept"
