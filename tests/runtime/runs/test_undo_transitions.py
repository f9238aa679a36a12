"""The Lua transitions of undoing, in any order, against a ledger of the effects that stand.

As in test_transitions.py, only the clock is replaced, and every script is sent twice.
"""

import json
import os

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.chaos.model import ENDED, LEASE, MAX_CRASHES, RETENTION
from tests.runtime.runs import test_transitions
from tests.runtime.runs.test_transitions import KEYS, Transitions, pick, picks, redis  # noqa: F401

STOPS = ("succeeded", "failed", "child", "children", "ask", "lost", None)
stops = st.sampled_from(STOPS)


class Undoing(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.redis, self.wire = server, Transitions(server)
        self.call, self.numbers = self.wire.call, self.wire.numbers
        self.standing = []
        """The run and the id of each effect that was made and not undone, oldest first."""
        self.undone = set()
        """The runs that have had an effect undone."""
        self.excused = set()
        """The runs that may end with effects standing, since they came from a backup."""
        server.set("clock", self.wire.model.now)
        self.look()

    def look(self):
        _, (snapshots, _) = self.wire.send("find_runs", "{}", "+inf", 1000, 0)
        runs = [json.loads(snapshot[0]) for snapshot in reversed(snapshots)]
        self.runs = {run["id"]: run for run in runs}

    def line(self, thread):
        return [id.decode() for id in self.redis.lrange(KEYS.key("thread", thread, "line"), 0, -1)]

    def workable(self):
        return [
            run
            for run in self.runs.values()
            if "holder" in run
            or (run["status"] == "queued" and self.line(run["thread"])[0] == run["id"])
        ]

    def effects_of(self, id):
        """With those of its descendants, whose ids begin with its own."""
        return [each for each in self.standing if f"{each[0]}.".startswith(f"{id}.")]

    @initialize(keeps=st.booleans(), history=st.lists(stops, min_size=1, max_size=4))
    def begin_with_a_family(self, keeps, history):
        self.submit("enqueue", keeps)
        for stop in ["children", *history]:
            if self.workable():
                self.work(0, True, stop)

    @rule(if_busy=st.sampled_from(["enqueue", "interrupt", "rollback"]), keeps=st.booleans())
    def submit(self, if_busy, keeps):
        fields = self.wire.fields(f"r{next(self.numbers)}", "t", keeps=keeps and "1")
        assert self.call("submit", fields, "request", if_busy, 0)[0] == "ok"
        self.look()

    @precondition(workable)
    @rule(index=picks, acts=st.booleans(), stop=stops)
    def work(self, index, acts, stop):
        run = pick(self.workable(), index)
        if "holder" not in run:
            token = f"w{next(self.numbers)}"
            _, taken = self.call("take", "", run["id"], token, "w", "c", LEASE * 1000, MAX_CRASHES)
            run = json.loads(taken[0])
        fence, is_running = (run["id"], run["epoch"]), run["status"] == "running"
        if acts and is_running and "ending" in run:
            self.undo_one(fence)
        elif acts:
            effect = f"e{next(self.numbers)}"
            outcome, _ = self.call("journal_undoable", *fence, 1, "", "", "", effect, "entry", 1)
            assert outcome == ("ok" if is_running else "fenced")
            self.standing += [(run["id"], effect)] if is_running else []
        self.stop(run, fence, stop)
        self.look()

    def undo_one(self, fence):
        """As a worker does, which goes by the list in Redis."""
        id = fence[0]
        for last in map(bytes.decode, self.redis.zrange(KEYS.key("run", id, "undo"), -1, -1)):
            if not last.startswith("run "):
                assert (id, last) in self.standing, "an effect is undone twice"
                assert (id, last) == self.effects_of(id)[-1], "a later effect still stands"
                report = json.dumps({"effect": "e", "undo": "u", "state": "undone"})
                self.call("journal_undoable", *fence, 0, "", report, "", last, "entry", 0)
                self.standing.remove((id, last))
                self.undone.add(id)

    def stop(self, run, fence, stop):
        if stop == "lost":
            self.pass_time(LEASE)
        elif stop == "ask":
            self.call(
                "park", *fence, "{}", f"q{next(self.numbers)}", "ask", "scope", "", "question", ""
            )
        elif stop and "ending" in run:
            self.call("hand_back", *fence)
        elif stop in ENDED:
            self.call("finish", *fence, stop, "result")
        elif stop:
            pauses = []
            for name in "ab" if stop == "children" else "a":
                child = f"{run['id']}.{name}"
                fields = self.wire.fields(child, child, parent=run["id"])
                self.call("call_child", *fence, pause := f"{child}-{run['retries']}", fields, "")
                pauses += [pause, "child", pause, "", "", ""]
            self.call("park", *fence, "{}", *pauses)

    @precondition(lambda self: self.runs)
    @rule(index=picks, action=st.sampled_from(["cancel", "cancel", "undo", "retry", "hold"]))
    def operate(self, index, action):
        run = pick(self.runs.values(), index)
        if action == "hold":
            if run["status"] not in ENDED:
                self.call("hold", run["id"])
                self.excused.add(run["id"].partition(".")[0])
        elif action != "retry":
            self.call(action, run["id"])
        elif "parent" not in run or "held" in run:
            self.call("retry", run["id"], next(self.numbers), "{}")
        self.look()

    @rule()
    def answer(self):
        for id in self.runs:
            for question in self.redis.hkeys(KEYS.key("run", id, "questions")):
                self.call("answer", id, question, "answer", "token", "{}")
        self.look()

    def pass_time(self, seconds):
        self.wire.model.now += seconds
        self.call("reconcile", 2**50, MAX_CRASHES, "error", RETENTION * 1000, 1000)
        self.look()

    @invariant()
    def an_undone_run_never_goes_on(self):
        for id in self.undone & self.runs.keys():
            assert self.runs[id]["status"] in ENDED or "ending" in self.runs[id], id

    @invariant()
    def a_run_ends_with_its_effects_undone_or_says_that_it_kept_them(self):
        for id, run in self.runs.items():
            if run["status"] in ("failed", "cancelled"):
                assert bool(self.effects_of(id)) == (run.get("undo") == "kept"), id
                may_keep = "parent" in run or id in self.excused
                may_keep = may_keep or (run["status"] == "failed" and "keeps" in run)
                assert may_keep or not self.effects_of(id), f"{id} left its effects standing"

    @invariant()
    def a_run_keeps_its_turn_while_it_is_undone(self):
        for id, run in self.runs.items():
            line = self.line(run["thread"])
            assert line.count(id) == (run["status"] not in ENDED or "holder" in run), id
            assert "holder" not in run or line[0] == id

    @rule()
    def everything_ends_and_leaves_no_key(self):
        while unfinished := [r for r in self.runs.values() if r["status"] not in ENDED]:
            before = self.wire.digest()
            for run in unfinished:
                if "held" in run:
                    self.call("retry", run["id"], next(self.numbers), "{}")
            self.answer()
            while self.workable():
                self.work(0, "ending" in pick(self.workable(), 0), "succeeded")
                self.a_run_ends_with_its_effects_undone_or_says_that_it_kept_them()
            assert self.wire.digest() != before, f"nothing will wake {unfinished}"
        while self.runs:
            self.pass_time(RETENTION)
        assert set(self.redis.keys()) - {KEYS.key("totals").encode(), b"clock"} == set()


def search(server, **options):
    examples = int(os.environ.get("STEPWELL_TEST_EXAMPLES", 15))
    chosen = settings(max_examples=examples, stateful_step_count=20, **options)
    run_state_machine_as_test(lambda: Undoing(server), settings=chosen)


def test_each_effect_is_undone_once_and_in_reverse_order(redis):  # noqa: F811
    search(redis)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("(last[2] or 0) + 1", "-now", "a later effect still stands"),
        ("has_undo(run) and not run.held", "false", "left its effects standing"),
    ],
)
def test_search_finds_a_broken_transition(redis, monkeypatch, old, new, fault):  # noqa: F811
    source = test_transitions.on_model_clock
    monkeypatch.setattr(test_transitions, "on_model_clock", lambda n: source(n).replace(old, new))
    with pytest.raises(AssertionError, match=fault):
        search(redis, phases=[Phase.generate], report_multiple_bugs=False)
