"""How a server's requests share its memory. Each request here holds what it is told to."""

import asyncio
import json
import tracemalloc

import pytest

from stepwell import UnavailableError
from stepwell.core.json.plain import plain
from stepwell.core.process import budget
from stepwell.server.http import memory_budget
from stepwell.server.http.memory_budget import MemoryBudget
from stepwell.server.http.responses import encoded

MB = 2**20


class Requests:
    def __init__(self):
        self.whole, self.served, self.tasks, self._ends = MemoryBudget(160 * MB), [], {}, {}

    async def start(self, name, size):
        """The first letter of its name is its user."""

        async def request():
            async with self.whole.share(lambda: name[0]):
                await budget.charge(size * MB)
                self.served.append(name)
                await self._ends[name].wait()

        self._ends[name], self.tasks[name] = asyncio.Event(), asyncio.create_task(request())
        await self._settled()

    async def end(self, name):
        self._ends[name].set()
        await self._settled()

    async def _settled(self):
        for _ in range(5):
            await asyncio.sleep(0)


@pytest.fixture
async def requests():
    made = Requests()
    yield made
    for task in made.tasks.values():
        task.cancel()
    await asyncio.gather(*made.tasks.values(), return_exceptions=True)
    assert (made.whole._drawn, made.whole._waiting, made.whole._has_turn) == ({}, {}, None)


async def test_large_requests_go_one_at_a_time_and_users_take_turns(requests):
    for name in ("a1", "a2", "a3", "b1", "c1"):
        await requests.start(name, 100)
    for count in range(1, 6):
        assert len(requests.served) == count
        await requests.end(requests.served[-1])
    assert requests.served == ["a1", "b1", "c1", "a2", "a3"]


async def test_one_users_requests_leave_room_for_the_ordinary_ones_of_others(requests):
    for number in range(50):
        await requests.start(f"a{number}", 4)
    await requests.start("b1", 4)
    assert requests.served == ["a0", "a1", "a2", "b1"]


async def test_many_users_together_stay_within_the_pool_and_the_one_turn(requests):
    for user in "abcdefghij":
        await requests.start(user, 8)
    assert len(requests.served) == 40 // 8 + 1


async def test_request_that_is_cancelled_while_it_waits_holds_up_no_one(requests):
    for name in ("a", "b", "c"):
        await requests.start(name, 100)
    requests.tasks["b"].cancel()
    await requests.end("a")
    assert requests.served == ["a", "c"]


async def test_request_that_keeps_the_turn_is_stopped_only_if_another_waits(requests, monkeypatch):
    monkeypatch.setattr(memory_budget, "TURN_SECONDS", 0.01)
    await requests.start("a", 100)
    await asyncio.sleep(0.05)
    assert not requests.tasks["a"].done()

    await requests.start("b", 100)

    with pytest.raises(UnavailableError, match="kept other large ones waiting"):
        await requests.tasks["a"]
    await requests.end("a")
    assert requests.served == ["a", "b"]


async def test_request_that_has_waited_too_long_is_told_to_come_back(requests, monkeypatch):
    monkeypatch.setattr(memory_budget, "WAIT_SECONDS", 0.01)
    for name in ("a", "b"):
        await requests.start(name, 100)
    with pytest.raises(UnavailableError, match="behind other large ones"):
        await requests.tasks["b"]


async def test_request_past_the_limit_is_refused_and_what_it_let_go_does_not_count(requests):
    async with requests.whole.share(lambda: "a"):
        for _ in range(10):
            async with budget.refunded():
                await budget.charge(150 * MB)
        with pytest.raises(budget.OverBudgetError, match="STEPWELL_REQUEST_MEMORY_BYTES"):
            await budget.charge(161 * MB)


@pytest.mark.parametrize(
    "value",
    [
        ["x" * 1000 + str(n) for n in range(1000)],
        ["x" * 500_000, "😀"],
        ["緑茶" * 100_000],
        [{}] * 30_000,
        [{"a": [n]} for n in range(10_000)],
        [n / 7 for n in range(30_000)],
        {str(n): None for n in range(30_000)},
    ],
    ids=["text", "emoji", "wide", "empty", "nested", "numbers", "keys"],
)
def test_weight_of_json_is_close_to_the_memory_that_reading_and_writing_it_takes(value):
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    tracemalloc.start()
    parsed = json.loads(text.decode())
    encoded(plain(parsed))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.8 * peak < budget.weight(text) < 4 * peak


def test_commas_and_brackets_inside_text_weigh_as_text():
    text = json.dumps({"csv": '1,"[2]",3\n' * 200_000}).encode()
    assert budget.weight(text) < 5 * len(text)
