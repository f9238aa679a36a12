"""The Lua transitions on a real Redis, in any order, against a model.

Only the clock is replaced. Every script is sent twice, as after a lost reply, and the second time
must change nothing. Each call takes one second. Set STEPWELL_TEST_EXAMPLES for a longer search.
"""

import itertools
import json
import os
from functools import cache
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from redis import ResponseError

from stepwell.db.keys import Keyspace
from stepwell.runtime.payloads import split_record
from tests.chaos.model import ENDED, LEASE, MAX_CRASHES, RETENTION, WAIT, Model, Run
from tests.support.redis_server import RedisServer
from tests.support.scripts import all_scripts

KEYS = Keyspace.of_tenant("test", "model")
PAUSES = {"ask": ("ask", False), "ask-until": ("ask", True), "timer": ("timer", True)}
RELEASES = ("finish", "hand_back", "park")
LATE_WRITES = [
    ("journal", 0, "", "effect", "late"),
    ("log_events", 0, 0, 0),
    ("call_child", "late", "", "error"),
    ("finish", "failed", "late"),
    ("hand_back",),
    ("park", "{}"),
]

picks = st.integers(0, 11)
threads = st.sampled_from(["t1", "t2"])
pause_names = st.lists(st.sampled_from(["a", "b", *PAUSES]), min_size=1, max_size=3, unique=True)
statuses = st.sampled_from(["failed", "succeeded", "queued"])
stops = statuses | pause_names


class Lease(NamedTuple):
    run: str
    epoch: str
    token: str


@cache
def on_model_clock(name):
    [script] = [script for script in all_scripts() if script.path.stem == name]
    return script.source.replace("redis.call('TIME')", "{redis.call('GET', 'clock'), 0}")


def pick(items, index):
    """Newest first, so that a history keeps to a few runs and takes them far."""
    items = list(items)
    return items[-1 - index % len(items)]


def has_runs(machine):
    return machine.model.runs


def has_holders(machine):
    return machine.live_leases()


class Transitions(RuleBasedStateMachine):
    def __init__(self, redis):
        super().__init__()
        redis.flushall()
        self.redis, self.model = redis, Model()
        self.leases, self.numbers = [], itertools.count()

    def send(self, name, *arguments):
        run = self.redis.register_script(on_model_clock(name))
        try:
            outcome, _, *detail = run([KEYS.base], arguments)
        except ResponseError as error:
            if not str(error).startswith("FENCED"):
                raise
            return "fenced", None
        return outcome.decode(), detail[0] if detail else None

    def digest(self):
        return self.redis.execute_command("DEBUG", "DIGEST")

    def call(self, name, *arguments):
        self.model.now += 1
        self.redis.set("clock", self.model.now)
        reply, stored = self.send(name, *arguments), self.digest()
        again = self.send(name, *arguments)
        assert self.digest() == stored, f"{name} changed something when it was sent again"
        assert again[0] == ("fenced" if name in RELEASES else reply[0])
        return reply

    def live_leases(self):
        holders = {run.holder for run in self.model.runs.values()}
        return [lease for lease in self.leases if lease.token in holders]

    def ready_runs(self):
        return [run for run in self.model.runs.values() if self.model.is_ready(run)]

    def in_line(self):
        users = self.redis.keys(KEYS.base + "line:q:*:*")
        return {it.split()[2].decode() for user in users for it in self.redis.zrange(user, 0, -1)}

    @staticmethod
    def fields(id, thread, **optional):
        given = {name: value for name, value in optional.items() if value}
        known = {"skill": "s", "version": "v", "queue": "q", "user": "u"}
        return json.dumps({"id": id, "thread": thread, **known, **given})

    @initialize(history=st.lists(st.tuples(picks, stops), min_size=2, max_size=8))
    def begin_with_a_family(self, history):
        """Chance alone would seldom get as far as a grandchild."""
        self.submit("t1", "enqueue", 0, None)
        for index, stop in [(0, ["a"]), (0, ["a", "b"]), *history]:
            if self.ready_runs():
                self.deliver(index, stop)

    @precondition(ready_runs)
    @rule(index=picks, stop=stops)
    def deliver(self, index, stop):
        self.take_ready(index)
        (self.park if isinstance(stop, list) else self.let_go)(0, stop)

    @rule(
        thread=threads,
        if_busy=st.sampled_from(["enqueue", "enqueue", "reject", "interrupt", "rollback"]),
        delay=st.sampled_from([0, 0, WAIT]),
        key=st.sampled_from([None, None, "key"]),
    )
    def submit(self, thread, if_busy, delay, key):
        id = f"r{next(self.numbers)}"
        fields = self.fields(id, thread, idempotency_key=key, fingerprint=key and thread)
        outcome, detail = self.call("submit", fields, "request", if_busy, delay * 1000)
        expected, run = self.model.submit(Run(id, thread, self.model.now + delay, key), if_busy)
        assert outcome == expected
        assert run is None or run.id == (
            json.loads(detail[0])["id"] if outcome == "ok" else detail.decode()
        )

    @precondition(has_runs)
    @rule(index=picks)
    def take_any(self, index):
        self.take(pick(self.model.runs.values(), index))

    @precondition(ready_runs)
    @rule(index=picks)
    def take_ready(self, index):
        self.take(pick(self.ready_runs(), index))

    @precondition(lambda self: self.in_line())
    @rule()
    def take_next(self):
        token = f"w{next(self.numbers)}"
        _, detail = self.call("take", "q", "", token, "w", "c", LEASE * 1000, MAX_CRASHES)
        fields = json.loads(detail[0])
        assert self.model.take(self.model.runs[fields["id"]], token) == "ok"
        self.leases.append(Lease(fields["id"], fields["epoch"], token))

    def take(self, run):
        token = f"w{next(self.numbers)}"
        outcome, detail = self.call("take", "", run.id, token, "w", "c", LEASE * 1000, MAX_CRASHES)
        assert outcome == self.model.take(run, token)
        if outcome == "ok":
            self.leases.append(Lease(run.id, json.loads(detail[0])["epoch"], token))
            assert {id.decode() for id in detail[3][::2]} == run.settled.keys()

    @precondition(lambda self: self.leases)
    @rule(index=picks)
    def renew(self, index):
        lease = pick(self.leases, index)
        _, to_stop = self.call("renew", LEASE * 1000, lease.run, lease.token)
        run = lease in self.live_leases() and self.model.runs[lease.run]
        if run:
            run.lease_ends = self.model.now + LEASE
        assert bool(to_stop) == (not run or run.status == "cancelled")

    @precondition(has_holders)
    @rule(index=picks)
    def begin_an_effect(self, index):
        lease = pick(self.live_leases(), index)
        outcome, _ = self.call("journal", *lease[:2], 1, "", "effect", "entry")
        assert outcome == ("ok" if self.model.runs[lease.run].status == "running" else "fenced")
        event = ('{"type":"step_started","step":"step","task":"task"}', 0, "")
        assert self.call("log_events", *lease[:2], self.model.now, 0, 0, "", *event)[0] == "ok"

    @precondition(has_holders)
    @rule(index=picks, status=statuses)
    def let_go(self, index, status):
        lease = pick(self.live_leases(), index)
        name, *rest = ("hand_back",) if status == "queued" else ("finish", status, "result")
        assert self.call(name, *lease[:2], *rest)[0] == "ok"
        self.model.release(self.model.runs[lease.run], status)

    @precondition(has_holders)
    @rule(index=picks, names=pause_names)
    def park(self, index, names):
        lease = pick(self.live_leases(), index)
        run = self.model.runs[lease.run]
        pauses = {name: PAUSES[name] for name in names if name in PAUSES}
        for child in [f"{run.id}.{name}" for name in names if name not in PAUSES]:
            pause = f"{child}-{run.retries}"
            pauses[pause] = ("child", False)
            self.call("call_child", *lease[:2], pause, self.fields(child, child, parent=run.id), "")
            self.model.call_child(run, child, pause)
        arguments = [
            (id, kind, id, WAIT * 1000 if has_deadline else "", "question", "")
            for id, (kind, has_deadline) in pauses.items()
        ]
        assert self.call("park", *lease[:2], "{}", *itertools.chain(*arguments))[0] == "ok"
        self.model.park(run, pauses)

    @precondition(has_runs)
    @rule(index=picks, question=st.sampled_from(list(PAUSES)))
    def answer(self, index, question):
        runs = self.model.runs.values()
        run = pick([run for run in runs if run.questions] or runs, index)
        outcome, _ = self.call("answer", run.id, question, "answer", next(self.numbers), "{}")
        assert outcome == self.model.answer(run, question)

    @precondition(has_runs)
    @rule(index=picks)
    def cancel(self, index):
        run = pick(self.model.runs.values(), index)
        assert self.call("cancel", run.id)[0] == self.model.cancel(run)

    @precondition(has_runs)
    @rule(index=picks)
    def retry(self, index):
        runs = self.model.runs.values()
        run = pick([run for run in runs if run.status == "failed" or run.is_held] or runs, index)
        assert self.call("retry", run.id, next(self.numbers), "{}")[0] == self.model.retry(run)

    @precondition(has_runs)
    @rule(index=picks)
    def hold(self, index):
        run = pick(self.model.runs.values(), index)
        if run.left_at is None:
            self.call("hold", run.id)
            self.model.hold(run)

    @precondition(has_runs)
    @rule(index=picks, force=st.booleans())
    def delete_thread(self, index, force):
        thread = pick(self.model.runs.values(), index).thread
        outcome, _ = self.call("delete_thread", thread, int(force), 0)
        assert outcome == self.model.delete_thread(thread, force)

    @rule(seconds=st.sampled_from([0, LEASE, WAIT, RETENTION]))
    def pass_time(self, seconds):
        self.model.now += seconds
        self.call("reconcile", 2**50, MAX_CRASHES, "error", RETENTION * 1000, 1000)
        self.model.reconcile()

    @rule()
    def former_holders_try_to_write(self):
        live, stored = self.live_leases(), self.digest()
        for lease in [lease for lease in self.leases if lease not in live]:
            name, *rest = LATE_WRITES[next(self.numbers) % len(LATE_WRITES)]
            assert self.send(name, *lease[:2], *rest)[0] == "fenced", (name, lease)
        assert self.digest() == stored

    @invariant()
    def runs_are_as_in_the_model(self):
        _, (snapshots, _) = self.send("find_runs", "{}", "+inf", 1000, 0)
        found = {json.loads(text)["id"]: (json.loads(text), *rest) for text, *rest in snapshots}
        assert found.keys() == self.model.runs.keys()
        for id, (fields, waiting_on, _, _, questions, *_) in found.items():
            run = self.model.runs[id]
            assert (fields["status"], fields.get("holder")) == (run.status, run.holder), id
            shown = {(asked["run"], asked["id"]) for asked, _ in map(split_record, questions)}
            below = self.model.descendants(run) if run.status not in ENDED else []
            askers = [run, *(e for e in below if e.status == "waiting" and not e.is_held)]
            assert shown == {(each.id, name) for each in askers for name in each.questions}, id
            needs_person = run.status == "waiting" and not run.is_held and bool(shown)
            assert (waiting_on == b"person") == needs_person, id

    @invariant()
    def the_backlog_holds_the_runs_that_were_woken(self):
        entries = self.redis.zrange(KEYS.key("backlog"), 0, -1)
        listed = {entry.split()[2].decode() for entry in entries}
        ready = {run.id for run in self.ready_runs()}
        assert self.in_line() == listed <= ready
        assert bool(self.redis.zscore(KEYS.key("lines"), "q")) == bool(listed)

    @invariant()
    def threads_keep_their_order_and_have_one_holder(self):
        for thread, line in self.model.lines.items():
            stored = self.redis.lrange(KEYS.key("thread", thread, "line"), 0, -1)
            assert [id.decode() for id in stored] == [run.id for run in line]
        for run in self.model.runs.values():
            assert not run.holder or self.model.lines[run.thread][0] is run

    @invariant()
    def every_run_has_something_that_will_wake_it(self):
        due = dict(self.redis.zrange(KEYS.key("due"), 0, -1, withscores=True))
        for run in self.model.runs.values():
            look_at = due.get(run.id.encode())
            if at := self.model.due_at(run):
                assert look_at == at * 1000, run.id
            elif run.status == "queued" and self.model.lines[run.thread][0] is run:
                # A delay that has passed is over only once a reconciler has seen it.
                assert run.id in self.in_line() or look_at == run.not_before * 1000, run.id
            elif run.status == "waiting" and not (run.is_held or run.questions or run.waits):
                children = [self.model.runs.get(pause.rpartition("-")[0]) for pause in run.awaited]
                assert children and all(each and each.status not in ENDED for each in children)

    @rule()
    def everything_ends_and_leaves_no_key(self):
        for _ in range(4 * len(self.model.runs)):
            while self.ready_runs():
                self.take_ready(0)
            while self.live_leases():
                self.let_go(0, "succeeded")
            for run in list(self.model.runs.values()):
                if run.is_held:
                    assert self.call("retry", run.id, "end", "{}")[0] == self.model.retry(run)
                for question in sorted(run.questions):
                    outcome, _ = self.call("answer", run.id, question, "answer", "end", "{}")
                    assert outcome == self.model.answer(run, question)
            if all(run.left_at for run in self.model.runs.values()):
                break
            self.pass_time(WAIT)
        self.pass_time(RETENTION)
        assert set(self.redis.keys()) - {KEYS.key("totals").encode()} == {b"clock"}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transitions")
    with (
        RedisServer(folder, "--enable-debug-command", "local") as server,
        server.client() as client,
    ):
        yield client


def test_transitions_in_any_order_keep_to_the_model(redis):
    examples = int(os.environ.get("STEPWELL_TEST_EXAMPLES", 40))
    search = settings(max_examples=examples, stateful_step_count=20)
    run_state_machine_as_test(lambda: Transitions(redis), settings=search)


def test_question_below_a_deleted_run_no_longer_shows_above_it(redis):
    machine = Transitions(redis)
    machine.begin_with_a_family([(0, ["ask"]), (0, "failed"), (0, "failed"), (0, ["timer"])])
    runs = machine.model.runs
    assert (runs["r0.a"].status, runs["r0.a.b"].questions) == ("failed", {"ask"})
    machine.delete_thread(2, force=False)
    assert "r0.a" not in machine.model.runs
    machine.runs_are_as_in_the_model()


def test_former_holder_of_a_deleted_child_cannot_write_to_the_child_made_in_its_place(redis):
    machine = Transitions(redis)
    machine.submit("t1", "enqueue", 0, None)
    machine.deliver(0, ["a"])
    machine.take_ready(0)
    machine.delete_thread(0, force=True)
    machine.deliver(0, "failed")
    machine.retry(0)
    machine.deliver(0, ["a"])
    machine.take_ready(0)
    assert [lease.run for lease in machine.leases].count("r0.a") == 2
    machine.former_holders_try_to_write()


def test_cancelled_run_that_a_restore_takes_from_its_worker_leaves_its_thread_once(redis):
    machine = Transitions(redis)
    machine.submit("t1", "enqueue", 0, None)
    machine.take_ready(0)
    machine.cancel(0)
    machine.hold(0)
    machine.threads_keep_their_order_and_have_one_holder()
