"""The state machine of `test_transitions.py`, with signals among the other transitions."""

import itertools
import json
import os

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule, run_state_machine_as_test

from stepwell.runtime.payloads import join_record, split_record
from tests.chaos.model import RETENTION, WAIT
from tests.chaos.signal_model import SignalModel, address_of
from tests.runtime.runs import test_transitions
from tests.runtime.runs.test_transitions import KEYS, Transitions, has_holders, pick, picks

redis = test_transitions.redis

addresses = st.sampled_from(["paid", "paid-until"])
"""A wait for the second has a deadline."""
some_addresses = st.lists(addresses, min_size=1, max_size=2, unique=True)


class SignalTransitions(Transitions):
    def __init__(self, redis):
        super().__init__(redis)
        self.model = SignalModel()

    @initialize(history=st.lists(addresses | some_addresses, min_size=3, max_size=8))
    def begin_with_a_family(self, history):
        """A parent and two children, with some waits open and some signals sent."""
        self.submit("t1", "enqueue", 0, None)
        self.deliver(0, ["a", "b"])
        self.submit("t2", "enqueue", 0, None)
        for each in history:
            if isinstance(each, str):
                self.send_signal(each, RETENTION, None)
            elif self.ready_runs():
                self.take_and_wait(0, each, False)

    @rule(
        address=addresses,
        keep_for=st.sampled_from([RETENTION, WAIT]),
        key=st.sampled_from([None, None, "key"]),
    )
    def send_signal(self, address, keep_for, key):
        id = f"{address}.{key or next(self.numbers)}"
        times = keep_for * 1000, RETENTION * 1000
        assert self.call("send_signal", id, address, "same", "", *times, id)[0] == "ok"
        self.model.send(id, address, keep_for)

    @precondition(Transitions.ready_runs)
    @rule(index=picks, wanted=some_addresses, rejects=st.booleans())
    def take_and_wait(self, index, wanted, rejects):
        self.take_ready(index)
        self.wait(0, wanted, rejects)

    @precondition(has_holders)
    @rule(index=picks, wanted=some_addresses, rejects=st.booleans())
    def wait(self, index, wanted, rejects):
        """For the next signal at each address, perhaps because the last one did not fit."""
        lease = pick(self.live_leases(), index)
        run = self.model.runs[lease.run]
        pauses, earlier, arguments = {}, {}, []
        known = {id: source for id, source in run.settled.items() if id not in run.unread}
        for address in wanted:
            number = next(n for n in itertools.count() if f"{address}-{n}" not in known)
            id, last = f"{address}-{number}", f"{address}-{number - 1}"
            header, has_deadline = {"address": address}, address == "paid-until"
            if rejects and known.get(last) == "signal":
                header["after"] = earlier[id] = last
            pauses[id] = ("signal", has_deadline)
            wait = WAIT * 1000 if has_deadline else ""
            arguments += [id, "signal", id, wait, join_record(header, b"about"), ""]
        assert self.call("park", *lease[:2], "{}", *arguments)[0] == "ok"
        self.model.park(run, pauses, earlier)

    @invariant()
    def no_signal_is_lost_or_taken_twice(self):
        """Each is in the mailbox or among one run's answers, and they are taken in order."""
        answers = [
            (id, pause.decode(), header["signal"])
            for id in self.model.runs
            for pause, stored in self.redis.hgetall(KEYS.key("run", id, "answers")).items()
            if (header := split_record(stored)[0])["source"] == "signal"
        ]
        _, (listed, _) = self.send("find_signals", "{}", "+inf")
        states = {it["id"]: it["state"] for it in (json.loads(header) for header, *_ in listed)}
        for signal in self.model.signals:
            run, pause = signal.taker or (None, None)
            is_gone = run and self.model.runs.get(run.id) is not run
            state = None if is_gone else self.model.state_of(signal)
            assert states.get(signal.id) == state, f"{signal.id} is lost or misplaced"
            # An id comes back once its first signal has outlived its retention.
            if not signal.id.endswith("key"):
                takers = [(id, wait) for id, wait, taken in answers if taken == signal.id]
                assert takers == ([(run.id, pause)] if state == "taken" else []), "not taken once"

    @invariant()
    def runs_show_the_signals_that_they_wait_for(self):
        for run in self.model.runs.values():
            _, (_, _, _, _, _, waits, *_) = self.send("read_run", run.id)
            assert {split_record(wait)[0]["id"] for wait in waits} == run.waits, run.id

    @rule()
    def everything_ends_and_leaves_no_key(self):
        while waits := [wait for run in self.model.runs.values() for wait in run.waits]:
            self.send_signal(address_of(min(waits)), WAIT, None)
        super().everything_ends_and_leaves_no_key()


def test_signals_among_any_transitions_keep_to_the_model(redis):
    examples = int(os.environ.get("STEPWELL_TEST_EXAMPLES", 20))
    search = settings(max_examples=examples, stateful_step_count=20)
    run_state_machine_as_test(lambda: SignalTransitions(redis), settings=search)


def cancel_a_run_before_it_reads_its_signal(redis):
    machine = SignalTransitions(redis)
    for thread in ("t1", "t2"):
        machine.submit(thread, "enqueue", 0, None)
        machine.take_and_wait(0, ["paid"], False)
    machine.send_signal("paid", WAIT, None)
    machine.cancel(1)
    machine.no_signal_is_lost_or_taken_twice()
    return machine


def test_signal_that_a_cancelled_run_had_not_read_goes_to_the_next_wait(redis):
    model = cancel_a_run_before_it_reads_its_signal(redis).model
    assert model.signals[0].taker[0].thread == "t2"


@pytest.mark.parametrize(
    "line",
    [
        "redis.call('HDEL', key(run, 'answers'), unread[i])",
        "for _, signal in ipairs(returned) do offer(signal) end",
    ],
)
def test_signal_is_seen_to_be_doubled_or_lost_without_a_line_of_the_script(
    redis, monkeypatch, line
):
    source = test_transitions.on_model_clock
    monkeypatch.setattr(test_transitions, "on_model_clock", lambda n: source(n).replace(line, ""))
    with pytest.raises(AssertionError, match="not taken once"):
        cancel_a_run_before_it_reads_its_signal(redis)


def test_signal_that_comes_after_the_deadline_is_kept_though_no_worker_has_noticed_it(redis):
    machine = SignalTransitions(redis)
    machine.submit("t1", "enqueue", 0, None)
    machine.take_and_wait(0, ["paid-until"], False)
    machine.model.now += WAIT
    machine.send_signal("paid-until", WAIT, None)
    machine.no_signal_is_lost_or_taken_twice()
    machine.runs_are_as_in_the_model()
    assert (machine.model.signals[0].state, machine.model.runs["r0"].status) == ("kept", "queued")


def test_reader_who_leaves_does_not_cancel_a_run_that_waits_for_a_signal(redis):
    machine = SignalTransitions(redis)
    machine.submit("t1", "enqueue", 0, None)
    machine.take_and_wait(0, ["paid"], False)
    assert machine.call("cancel_segment", "r0", 0, "abandon") == ("ok", 0)
    assert machine.call("cancel_segment", "r0", 0, "interrupt") == ("ok", 1)
