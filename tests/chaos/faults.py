"""The faults, each of which waits until it can land on work in flight."""

import asyncio
import signal
import time
from collections import Counter
from typing import NamedTuple

from tests.chaos.workload import caller_of
from tests.support.deployment import until

WORKERS = 3
KINDS = {"kill": 3, "freeze": 3, "terminate": 2, "kill_redis": 1, "kill_memory": 1, "unmount": 1}
_MOMENTS = (
    *("tool that has acted", "reply", "effect yet to act", "move"),
    *("effect that has acted", "tool yet to act", "any", "any", "any"),
)
_FIRST_MOMENT = {"freeze": 3, "terminate": 6}
"""So that eleven faults cover every moment."""
_IDLE_SECONDS = 1


class Fault(NamedTuple):
    kind: str
    moment: str
    """Where a worker is hit: anywhere in a run, in an effect, tool or move, or after a reply."""
    delay: float
    leases: float
    """How long a service stays away, or a worker stays frozen after it has lost its runs."""


def plan(random, count):
    """Each kind comes up in the first six, and in each eleven as often as `KINDS` says."""
    faults, seen = [], Counter(_FIRST_MOMENT)
    while len(faults) < count:
        repeats = [kind for kind, share in KINDS.items() for _ in range(share - 1)]
        for kind in random.sample(list(KINDS), len(KINDS)) + random.sample(repeats, len(repeats)):
            moment = _MOMENTS[seen[kind] % len(_MOMENTS)]
            faults.append(Fault(kind, moment, random.uniform(0, 0.5), random.uniform(0, 1.5)))
            seen[kind] += 1
    return faults[:count]


class Saboteur:
    def __init__(self, workload, redis, memory, mount, launcher, submit_one):
        self._workload, self._ledger, self._stack = workload, workload.ledger, workload.stack
        self._redis, self._memory, self._mount = redis, memory, mount
        self._launcher, self._submit_one = launcher, submit_one
        self._lease = self._stack.backend.settings.lease_seconds
        self._locks = {service: asyncio.Lock() for service in (redis, memory, mount)}
        self._healthy = [self._stack.worker(prepare=launcher) for _ in range(WORKERS)]
        self.frozen = set()
        """Every process that was ever frozen."""
        self.moments = Counter()
        """How often a worker was hit at each."""
        self.bad_exits = []

    async def strike(self, fault):
        await asyncio.sleep(fault.delay)
        await getattr(self, f"_{fault.kind}")(fault)

    def check_survivors(self):
        for worker in self._healthy:
            if worker.code is not None:
                self.bad_exits.append(f"worker {worker.pid} exited by itself with {worker.code}")

    async def _kill(self, fault):
        worker = await self._stop_at(fault.moment)
        worker.kill()
        self._healthy.append(self._stack.worker(prepare=self._launcher))

    async def _freeze(self, fault):
        worker = await self._stop_at(fault.moment)
        self.frozen.add(worker.pid)
        await asyncio.sleep(self._lease)
        await until(lambda: self._has_lost_its_runs(worker), "a frozen worker's runs to move on")
        await asyncio.sleep(fault.leases * self._lease)
        worker.send(signal.SIGCONT)
        self._healthy.append(worker)

    async def _terminate(self, fault):
        worker = await self._stop_at(fault.moment)
        worker.send(signal.SIGTERM)
        worker.send(signal.SIGCONT)
        self._healthy.append(self._stack.worker(prepare=self._launcher))
        await until(lambda: worker.code is not None, "a worker to drain")
        if worker.code != 0:
            self.bad_exits.append(f"worker {worker.pid} exited with {worker.code} on SIGTERM")

    async def _kill_redis(self, fault):
        await self._restart(self._redis, fault)

    async def _kill_memory(self, fault):
        await self._restart(self._memory, fault)

    async def _unmount(self, fault):
        def count_failed():
            return len(self._ledger.lines("unavailable", "move"))

        async with self._locks[self._mount]:
            await self._find(lambda: self._at("any"))
            self._mount.kill()
            # The runs that would give the archive something to move may be waiting for the store.
            failed, give_up = count_failed(), time.monotonic() + self._lease
            await until(lambda: count_failed() > failed or time.monotonic() > give_up)
            await asyncio.sleep(fault.leases * self._lease)
            self._mount.start()

    async def _restart(self, service, fault):
        async with self._locks[service]:
            await self._find(lambda: self._at("any"))
            service.kill()
            await asyncio.sleep(fault.leases * self._lease)
            await asyncio.to_thread(service.start)

    async def _stop_at(self, moment):
        """Stopped first and looked at second, so that the moment cannot pass meanwhile."""

        async def catch():
            for worker in self._at(moment)[:1]:
                self._healthy.remove(worker)
                worker.send(signal.SIGSTOP)
                await asyncio.sleep(0.05)
                if self._is_at(worker, moment):
                    self.moments[moment] += 1
                    return worker
                worker.send(signal.SIGCONT)
                self._healthy.append(worker)
            return None

        return await self._find(catch)

    async def _find(self, target):
        """If the work runs out before the fault has landed, more is submitted."""
        refill = time.monotonic() + _IDLE_SECONDS

        async def look():
            nonlocal refill
            if time.monotonic() > refill:
                await self._submit_one()
                refill = time.monotonic() + _IDLE_SECONDS
            found = target()
            return await found if asyncio.iscoroutine(found) else found

        return await until(look, "work in flight")

    def _at(self, moment):
        return [worker for worker in self._healthy if self._is_at(worker, moment)]

    def _is_at(self, worker, moment):
        if moment == "any":
            return any(line.pid == worker.pid for line in self._ledger.deliveries_in_flight())
        calls = (call for call in self._ledger.calls_in_flight() if call.pid == worker.pid)
        return any(self._moment_of(call.name) == moment for call in calls)

    def _moment_of(self, name):
        if (caller := caller_of(name)) in ("reply", "move"):
            return caller
        return f"{caller} {'that has acted' if self._ledger.lines('acted', name) else 'yet to act'}"

    async def _has_lost_its_runs(self, worker):
        for line in self._ledger.deliveries_in_flight():
            if line.pid == worker.pid and self._ledger.lines("took", line.name)[-1] == line:
                run = await self._stack.runs.get(line.name)
                if run.status == "running":
                    return False
        return True
