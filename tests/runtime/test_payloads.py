import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pydantic import SecretStr

from stepwell import InvalidInputError, NotFoundError
from stepwell.core.errors import FencedError
from stepwell.db.keys import Keyspace
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.payloads import Payloads
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer
from tests.runtime.checkpoints.graphs import on, put, text

BIG = {"messages": [{"content": text(n)} for n in range(100)]}


@pytest.fixture
def keys(settings):
    return Keyspace.of_tenant(settings.prefix, settings.tenant)


@pytest.fixture
def payloads(database, keys):
    return Payloads(database, keys, Cipher(None))


async def stored(database, keys):
    return b"".join(await database.execute("HVALS", keys.key("thread", "t", "payloads")))


TEXT = st.text('$"\\\n\0é\ud83d\ude00,:', max_size=5)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**40), 10**40)
    | st.floats(allow_nan=False)
    | st.builds(str.__mul__, TEXT, st.sampled_from([1, 70, 9000])),
    lambda inner: st.lists(inner, max_size=70) | st.dictionaries(TEXT, inner, max_size=20),
    max_leaves=80,
)


@hypothesis_settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(value=JSON)
async def test_any_json_comes_back_exactly(payloads, value):
    value = [value, "padding" * 400]

    for packed in (payloads.pack(value), await payloads.put("t", value, UNFENCED)):
        assert repr(await payloads.get("t", packed)) == repr(value)


async def test_deeply_nested_value_comes_back(payloads):
    value = json.loads("[" * 300 + json.dumps(BIG) + "]" * 300)

    assert await payloads.get("t", await payloads.put("t", value, UNFENCED)) == value


async def test_small_and_packed_values_need_no_redis(keys):
    payloads = Payloads(None, keys, Cipher(None))

    assert await payloads.get("t", await payloads.put("t", {"a": 1}, UNFENCED)) == {"a": 1}
    assert await payloads.get("t", payloads.pack(BIG)) == BIG


@pytest.mark.parametrize(
    "grow",
    [
        lambda lines: {"output": {"messages": [{"content": line} for line in lines]}},
        lambda lines: {str(n): line for n, line in enumerate(lines)},
    ],
)
async def test_outputs_that_repeat_earlier_ones_grow_in_proportion(database, keys, grow):
    lines = [text(n) for n in range(200)]

    for turn in range(2, 201, 2):
        payloads = Payloads(database, keys, Cipher(None))
        packed = await payloads.put("t", grow(lines[:turn]), UNFENCED)

    assert len(packed) < 100 and await payloads.get("t", packed) == grow(lines)
    assert len(await stored(database, keys)) < 1.5 * 200 * 1024


async def test_parts_outlive_a_prune_and_go_with_the_thread(database, keys, payloads):
    saver = RedisCheckpointer(database, keys, StateSerializer(Cipher(None)))
    await put(saver, await put(saver, on("t"), BIG), {})
    packed = await payloads.put("t", BIG, UNFENCED)

    await saver.aprune(["t"])
    await saver.aprune(["t"], strategy="delete")
    assert await payloads.get("t", packed) == BIG

    await saver.adelete_thread("t")
    with pytest.raises(NotFoundError, match="Thread 't'"):
        await payloads.get("t", packed)
    assert await payloads.get("t", await payloads.put("t", BIG, UNFENCED)) == BIG


async def test_worker_that_lost_its_run_stores_nothing(database, keys, payloads):
    await database.execute("HSET", keys.key("run", "r"), "epoch", 2)

    with pytest.raises(FencedError):
        await payloads.put("t", BIG, Fence("r", 1))

    assert await stored(database, keys) == b""


async def test_with_a_key_no_text_is_visible(database, keys):
    payloads = Payloads(database, keys, Cipher(SecretStr("k" * 16)))

    packed = await payloads.put("t", BIG, UNFENCED)

    everything = packed + payloads.pack(BIG) + await stored(database, keys)
    assert b"messages" not in everything and text(1)[:20].encode() not in everything
    assert await payloads.get("t", packed) == BIG


def test_what_is_not_json_is_refused(payloads):
    loop = []
    loop.append(loop)

    for value in (object(), loop):
        with pytest.raises(InvalidInputError, match="cannot be stored as JSON"):
            payloads.pack(value)


def test_client_can_import_it_without_langgraph():
    code = (
        "import sys, stepwell.runtime.payloads; print([m for m in sys.modules if 'lang' == m[:4]])"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
