"""The `@task`s and subgraphs that a step calls.

LangGraph keeps what they did under their number among the step's calls, and counts them as they
come. Here the journal says which number belongs to which function and arguments.
"""

import asyncio
import itertools
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from stepwell.core.json.plain import fingerprint
from stepwell.core.loops import block_on, run_on
from stepwell.graphs.host import CallKind
from stepwell.graphs.journal import failures, files, unknown_outcomes
from stepwell.graphs.journal.attempt import Attempt, driven_subgraph
from stepwell.graphs.journal.branches import current_branch
from stepwell.graphs.journal.calls import Call
from stepwell.graphs.journal.identity import Identity, Variables
from stepwell.graphs.journal.reflection import unversioned
from stepwell.graphs.private_api.calls import AnyFuture


class Numbering:
    """Numbers for new calls of one kind, each following from the one that its caller made last.

    Release 0.1.0 went by these alone, so its waiting runs find their results under them.
    """

    def __init__(self, attempt: Attempt, kind: CallKind) -> None:
        self._attempt, self._kind = attempt, kind
        self._last = ContextVar("last_call", default=-1)
        self._followers: dict[int, Iterator[int]] = {}
        self._lock = threading.Lock()

    def advance(self) -> int:
        last = self._last.get()
        with self._lock:
            branch = next(self._followers.setdefault(last, itertools.count()))
        self._last.set(_scattered(last, branch) if branch else last + 1)
        return self._last.get()

    def unused(self) -> int:
        while (number := self.advance()) in self._recorded:
            pass
        return number

    @cached_property
    def _recorded(self) -> set[int]:
        entries = list(self._attempt.calls.entries.values())
        return {each.number for each in entries if each.kind == self._kind and each.calls}


class NestedCall(Call):
    """Its entry only ties it to its number. What it does is checkpointed, and journaled below."""

    def __init__(
        self,
        attempt: Attempt,
        kind: CallKind,
        numbering: Numbering,
        name: str,
        function: str,
        identity: Identity,
        arguments: Any,
    ) -> None:
        super().__init__(attempt, kind, function, identity, name=name, arguments=arguments)
        self.shares_folder = identity.names_workspace
        self.refuse_after_pause()
        self.reach()
        self.complete()
        is_new = self.entry.calls == 0
        self._number = numbering.unused() if is_new else numbering.advance()

    def number(self) -> int:
        self.block_here()
        return block_on(self.loop, self._admit())

    async def anumber(self) -> int:
        self.branches.append(current_branch())
        return await run_on(self.loop, self._admit())

    async def _admit(self) -> int:
        if self.outer:
            await self.outer.enter_inner(self)
        await unknown_outcomes.check_match(self)
        if (entry := self.entry).state != "done":
            number = _scattered(entry.id, entry.calls) if entry.calls else self._number
            await self.journal.write(
                self.changed(state="done", calls=entry.calls + 1, number=number)
            )
        await files.replay_inner_steps(self)  # A call that is new to this run may have some too.
        if self.shares_folder:
            await files.before_call(self)
        return self.entry.number


class TaskCall(NestedCall):
    def __init__(self, attempt: Attempt, numbering: Numbering, function: Any, input: Any) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        defined = unversioned(function) if hasattr(function, "__qualname__") else name
        args, kwargs = input
        identity = Identity(attempt.viewpoint, function, Variables(enumerate(args), **kwargs))
        super().__init__(attempt, "task", numbering, name, defined, identity, [*args, kwargs])
        self._old_error: Exception | None = None
        attempt.unscheduled.add(self)

    def scheduled(self) -> None:
        self.attempt.unscheduled.discard(self)

    def is_replayed(self, error: BaseException) -> bool:
        return error is self._old_error

    def runs_until(self, future: AnyFuture) -> None:
        self.attempt.tasks.append(future)
        using = ExitStack()
        using.enter_context(self.identity.in_use())
        future.add_done_callback(lambda _: using.close())

    async def _admit(self) -> int:
        number = await super()._admit()
        self.attempt.on_task_error[number] = self._fail
        self.attempt.task_calls[number] = self
        if self.entry.failures:
            self._old_error = failures.restore(self.entry.failures[-1], self.attempt.host)
            self.reach(self._old_error)
            raise self._old_error
        return number

    async def _fail(self, error: Exception) -> None:
        """LangGraph would run it again, although its caller may have gone another way."""
        host = self.attempt.host
        recorded = [failures.record(error, host)]
        await self.journal.write(self.changed(failures=recorded, retries=host.retries))
        self.reach(error)


class SubgraphCall(NestedCall):
    def __init__(
        self,
        attempt: Attempt,
        numbering: Numbering,
        graph: Pregel[Any, Any, Any, Any],
        given: tuple[Any, ...] | None,
    ) -> None:
        """`given` is its input and settings, or None if it is replayed as part of its caller."""
        name, self._is_saved = graph.get_name(), given is not None
        # Such agents share tools, whose closures another may have changed.
        source = (
            list(graph.nodes) if (tool := attempt.enclosing_call()) and tool.hands_off else graph
        )
        identity = Identity(attempt.viewpoint, *((source, *given) if given else ()))
        input = given and given[0]
        super().__init__(attempt, "subgraph", numbering, name, f"graph {name}", identity, input)
        self._returns_to = self.outer
        """The tool whose own code goes on when this call ends."""

    def refuse_after_pause(self) -> None:
        """One that is not saved may hold recorded calls. Its new ones are refused as they come."""
        if self._is_saved:
            super().refuse_after_pause()
        self.attempt.insist_on_pause()

    async def _admit(self) -> int:
        if self._is_saved:
            return await super()._admit()
        if self.outer:
            await self.outer.enter_inner(self)
        return self._number

    def stream(self, start: Callable[[int], Generator[Any, None, None]]) -> Iterator[Any]:
        try:
            with self._running(), closing(start(self.number())) as chunks:
                for chunk in chunks:
                    with self._with_its_reader():
                        yield chunk
        finally:
            if self._returns_to:
                block_on(self.loop, self._returns_to.leave_inner(self))

    async def astream(
        self, start: Callable[[int], AsyncGenerator[Any, None]]
    ) -> AsyncIterator[Any]:
        try:
            with self._running():
                async with aclosing(start(await self.anumber())) as chunks:
                    async for chunk in chunks:
                        with self._with_its_reader():
                            yield chunk
        finally:
            if self._returns_to:
                await run_on(self.loop, self._returns_to.leave_inner(self))

    @contextmanager
    def _running(self) -> Iterator[None]:
        driven_subgraph.set(self)
        try:
            with self.in_flight(), self.identity.in_use():
                yield
        except (GraphBubbleUp, asyncio.CancelledError) as signal:
            self._returns_to = None
            self.attempt.halt_for(signal)
            raise
        except Exception:
            self.attempt.drop_pauses(self)
            raise

    @contextmanager
    def _with_its_reader(self) -> Iterator[None]:
        """The reader may pause, and the step must then not wait for this call."""
        in_flight = self.attempt.progress.in_flight
        del in_flight[self]
        yield
        in_flight[self] = None
        driven_subgraph.set(self)


def _scattered(*parts: object) -> int:
    return int(fingerprint(*parts)[:15], 16)
