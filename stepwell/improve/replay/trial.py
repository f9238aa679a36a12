"""Executing one recorded run on a version's code, and saying what would change."""

import asyncio
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from langgraph.store.base import BaseStore, Op, Result

from stepwell.blobs.listing import Node
from stepwell.blobs.store import in_thread
from stepwell.config.models import Endpoint, McpServer
from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import plain
from stepwell.graphs.engine.execution import (
    Execution,
    Failed,
    Outcome,
    Paused,
    Request,
    Succeeded,
    Unfinished,
)
from stepwell.graphs.host import Host, RunInfo
from stepwell.graphs.journal.recording import STOP
from stepwell.graphs.loading.inputs import context_shape, input_schema
from stepwell.improve.replay import offline, wording
from stepwell.improve.replay.past import NotReplayableError, PastRun
from stepwell.improve.replay.playback import Playback
from stepwell.improve.replay.state import PastCheckpoints, PastFiles, PastJournal
from stepwell.improve.replay.variation import Mismatch, Variation
from stepwell.improve.replay.wording import Difference
from stepwell.runtime.backend import Tenant
from stepwell.runtime.runs.program import Program
from stepwell.runtime.runs.submission import check_context, check_input
from stepwell.testing import doubles

_NOWHERE = "http://localhost"
"""For a client that is built and never used."""
_SOURCE_LINE = re.compile(r" \([^()]+, line \d+\)")
_COMPARED_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Candidate:
    """The version that runs are replayed on. Its coroutines run on the graphs' loop."""

    tenant: Tenant
    program: Program
    journals: asyncio.AbstractEventLoop

    async def difference_from(self, past: PastRun) -> Difference | None:
        """An id that a second execution repeats is not made up anew, so another one is a change."""
        first = _Trial(self, past, constants=())
        difference = await first.run()
        if made_up := set(first.variation.ids.values()):
            return await _Trial(self, past, constants=made_up).run()
        return difference


class _NoStore(BaseStore):
    """A step's reads are answered from the recording. A graph factory's are not recorded."""

    def __init__(self, like: BaseStore) -> None:
        self.supports_ttl, self.ttl_config = like.supports_ttl, like.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        raise NotReplayableError("Its graph factory uses the store, which is not recorded.")

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)


class _Trial:
    def __init__(self, candidate: Candidate, past: PastRun, constants: Collection[str]) -> None:
        self._candidate, self._tenant, self._past = candidate, candidate.tenant, past
        self.variation = Variation(past.at_work(), constants)
        self.variation.given.append(past.request)
        self._playback = Playback(past, self.variation, self._tenant.backend.cipher)
        self._journal = PastJournal(self._tenant, past)
        self._files = PastFiles(self._tenant, past, self._journal)

    async def run(self) -> Difference | None:
        playback = self._playback
        offline.on_refusal(playback.refuse)
        outcome = await self._execute()
        if playback.obstacle:
            raise NotReplayableError(playback.obstacle)
        if isinstance(outcome, Failed) and isinstance(outcome.cause, NotReplayableError):
            raise outcome.cause
        difference = (
            playback.difference
            or self._new_failure(outcome)
            or playback.left_out()
            or self._other_ending(outcome)
            or await in_thread(self._other_files)
        )
        folder = self._candidate.program.skill.folder
        is_same_code = folder.pinned and folder.digest == self._past.run.version
        if (tool := playback.unseen_prompts) and not (difference or is_same_code):
            raise NotReplayableError(
                f"The tool {tool} asks a model and may also act, so it was not run, and its "
                "prompts were not compared.",
                "If its own code is safe to run, list it under repeatable in skill.toml.",
            )
        return difference and self._traced_back(difference)

    async def _execute(self) -> Outcome:
        past, loaded, run = self._past, self._candidate.program, self._past.run
        store = _NoStore(loaded.store(self._tenant, run.user))
        request = loaded.request(past.request, past.record.assistant, run.user)
        building = loaded.configured(request, store=store, thread_id=run.thread, run_id=run.id)
        async with building as program:
            request = program.request(past.request, past.record.assistant, run.user)
            try:
                if not (request.is_fork or request.resume_options.goes_on):
                    check_input(request.input, run.skill, input_schema(program.graph))
                check_context(request.context, run.skill, context_shape(program.graph))
            except InvalidInputError as error:
                return Failed(str(error))
            return await self._finish(program, self._host(program, store), request)

    async def _finish(self, program: Program, host: Host, request: Request) -> Outcome:
        """As many deliveries as it takes. Each pause ends at once, as it did in the recording."""
        playback, answers = self._playback, self._journal.answers
        while True:
            execution = Execution(program.graph, host, request)
            match outcome := await execution.run():
                case Failed() if host.retries < self._past.record.retries:
                    host = replace(host, retries=host.retries + 1)
                case Unfinished(refused) if refused:
                    return Failed("A step refuses the recorded answer to its interrupt().")
                case Paused(pauses):
                    known, calls = len(answers), execution.recorded_pauses
                    for pause in (it for it in pauses if it.id != STOP):
                        if answer := playback.answer_pause(pause, calls.get(pause.id)):
                            answers[pause.id] = answer
                    if len(answers) == known:
                        return outcome
                    self._files.take_puts()
                case Succeeded() | Failed():
                    return outcome
            if playback.difference or playback.obstacle:
                return outcome

    def _host(self, program: Program, store: BaseStore) -> Host:
        tenant, past, run, folder = self._tenant, self._past, self._past.run, program.skill.folder
        groups = tuple(past.request["groups"])
        return Host(
            run=RunInfo(
                run.id, tenant.name, run.user, groups, run.thread, run.skill, folder.digest
            ),
            manifest=folder.manifest,
            settings=_as_on_its_worker(tenant.backend.settings, past),
            loop=self._candidate.journals,
            checkpointer=PastCheckpoints(program.checkpointer(tenant), past, self.variation.given),
            store=store,
            journal=self._journal,
            files=self._files,
            events=self._playback.events,
            slot=doubles.Slot(),
            memories=doubles.Memories((), run.user, groups),
            knowledge=doubles.Knowledge(()),
            cache=doubles.Cache(),
            skills=tenant.backend.live_skills,
            playback=self._playback,
            skips_waits=True,
        )

    def _new_failure(self, outcome: Outcome) -> Difference | None:
        if not isinstance(outcome, Failed):
            return None
        old, new = self._past.run.error, outcome.error
        before, after = (_SOURCE_LINE.sub("", it or "") for it in (old, new))
        if old and not self.variation.mismatch(before, after):
            return None
        was = f" It had failed with: {old}" if old else ""
        return Difference("output", self._last("step_failed"), f"It fails with: {new}{was}")

    def _other_ending(self, outcome: Outcome) -> Difference | None:
        run = self._past.run
        if run.status == "succeeded" and isinstance(outcome, Succeeded):
            if not (mismatch := self.variation.mismatch(run.output, plain(outcome.output))):
                return None
            step = self._last("step_finished", writing=mismatch.path[:1])
            return Difference("output", step, wording.changed("The output", mismatch))
        if run.status == "cancelled" or isinstance(outcome, Failed):
            return None
        failed = [event.step or "" for event in self._past.of_type("step_failed")]
        if self._playback.has_reached_end and not (failed and self._gets_past(failed[-1])):
            raise NotReplayableError(f"It failed while it waited for a call: {run.error}")
        step = failed[-1] if failed else self._last("step_finished")
        return Difference("output", step, f"It no longer fails with: {run.error}")

    def _gets_past(self, step: str) -> bool:
        """Whether this execution has finished the step more often than the recorded run did."""
        counts = [
            sum(it.type == "step_finished" and it.step == step for it in events)
            for events in (self._playback.events.log, self._past.events)
        ]
        return counts[0] > counts[1]

    def _other_files(self) -> Difference | None:
        """It blocks."""
        if self._past.run.status != "succeeded":
            return None
        old, new = self._files.listings()
        for path in sorted(old.keys() | new.keys()):
            if old.get(path) == new.get(path):
                continue
            contents = (self._content(it.get(path)) for it in (old, new))
            if mismatch := self.variation.mismatch(*contents):
                text = wording.changed(f"The file {path!r}", mismatch)
                changes = reversed(self._files.log or self._past.files.changes)
                task = next((it.step for it in changes if path in it.files), None)
                names = (it.step for it in self._playback.events.log if it.task == task)
                return Difference("output", next(names, None) or self._last("step_finished"), text)
        return None

    def _content(self, node: Node | None) -> Any:
        if node is None:
            return ...
        if node.kind == "file" and node.size <= _COMPARED_BYTES:
            data = b"".join(self._files.blobs.read(node.content))
            if b"\0" not in data:
                return data.decode(errors="backslashreplace")
        # In short words, which cannot pass for an id.
        return f"a {node.kind} of {node.size:,} bytes ({' '.join(node.content[:12])})"

    def _last(self, type: str, writing: tuple[str | int, ...] = ()) -> str:
        """The step that last had such an event, by choice one that wrote this key of the state."""
        events = [it for it in self._playback.events.log if it.type == type]
        updates = ((it, it.data.get("update")) for it in events)
        wrote = [it for it, keys in updates if isinstance(keys, dict) and keys.keys() & writing]
        if type == "step_failed":  # The innermost of those that passed the last error on.
            events = [it for it in events if it.data == events[-1].data][:1]
        return next((it.step or "" for it in reversed(wrote or events)), "__start__")

    def _traced_back(self, difference: Difference) -> Difference:
        """To the first step that has written another value, if an earlier one has."""
        # An execution goes on past a call that it leaves out, and later steps are not the cause.
        is_left_out = difference.kind == "call" and self._playback.difference is None
        earlier = self._past.steps_before(difference.step)
        for event in self._playback.events.log:
            if is_left_out and event.step not in earlier:
                continue
            if event.type == "step_finished" and (mismatch := self._other_update(event)):
                if event.step == difference.step or not event.step:
                    break
                cause = wording.changed("Its update", mismatch)
                text = f"{cause} In step {difference.step!r}: {difference.text}"
                return Difference(difference.kind, event.step, text)
        return difference

    def _other_update(self, event: Any) -> Mismatch | None:
        """Steps of one name may end in any order, so it differs only if it is like none of them."""
        new, found = event.data.get("update"), []
        for old in (it for it in self._past.of_type("step_finished") if it.step == event.step):
            before, after = old.data.get("update"), new
            if isinstance(before, dict) and isinstance(after, dict):
                shared = [key for key in before if key in after]
                before, after = ({key: it[key] for key in shared} for it in (before, after))
            if "omitted" in old.data or not (mismatch := self.variation.mismatch(before, after)):
                return None
            found.append(mismatch)
        return found[0] if found else None


def _as_on_its_worker(settings: Settings, past: PastRun) -> Settings:
    """With the model and the MCP servers that the run had, where this machine names none."""
    model = past.notes.get("model", {})
    names = (it.recorded.name for it in past.calls if it.recorded.kind == "lookup")
    servers = {it[4:]: McpServer(url=_NOWHERE) for it in names if it.startswith("mcp/")}
    endpoints = {
        name: endpoint.model_copy(update={"api_key": None})
        for name, endpoint in settings.model_endpoints.items()
    }
    if model.get("endpoint"):
        endpoints.setdefault(model["name"].partition(":")[0], Endpoint(url=_NOWHERE))
    changes = {"model_endpoints": endpoints, "mcp_servers": servers | settings.mcp_servers}
    return settings.model_copy(update=changes | {"model": settings.model or model.get("name")})
