"""`connect_sync()`: the same client, for callers that cannot await.

Each method takes its signature and its docstring from the async one.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import AsyncGeneratorType
from typing import Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from stepwell.client.app import App, connect
from stepwell.client.files import Files
from stepwell.client.runs import Runs
from stepwell.client.schedules import Schedules
from stepwell.client.settings import ConnectSettings
from stepwell.client.signals import Signals
from stepwell.client.skills import Skills
from stepwell.client.threads import Threads
from stepwell.core.errors import ConflictError
from stepwell.core.loops import LoopThread, block_on, cancel_all
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.knowledge.client import KnowledgeClient
from stepwell.memory.knowledge.messages import CollectionSummary, DocumentSummary

Client = TypeVar("Client")
P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def connect_sync(**settings: Unpack[ConnectSettings]) -> Iterator["SyncApp"]:
    """Connect as `connect()` does, from code that cannot await: `with connect_sync() as app`."""
    thread = LoopThread("stepwell")
    connection = connect(**settings)
    try:
        app = _wait(thread, connection.__aenter__())
        try:
            yield SyncApp(app, thread)
        finally:
            _wait(thread, connection.__aexit__(None, None, None))
    finally:
        block_on(thread.loop, _cancel_other_tasks())
        thread.close()


async def _cancel_other_tasks() -> None:
    """As `asyncio.run` does. A thread that waits for one would keep the process from exiting."""
    await cancel_all(asyncio.all_tasks() - {asyncio.current_task()})


class _Blocking(Generic[Client]):
    """An async client, and the thread whose event loop runs its calls."""

    def __init__(self, client: Client, thread: LoopThread) -> None:
        self._client, self._thread = client, thread

    def _open_client(self) -> Client:
        if self._thread.loop.is_closed():
            raise ConflictError("The client is closed.", "Use it inside its `with` block.")
        return self._client


def _blocks(
    method: Callable[Concatenate[Client, P], Awaitable[T]],
) -> Callable[Concatenate[_Blocking[Client], P], T]:
    @wraps(method)
    def call(self: _Blocking[Client], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(self._thread, method(self._open_client(), *args, **kwargs))

    return call


def _iterates(
    method: Callable[Concatenate[Client, P], AsyncIterator[T]],
) -> Callable[Concatenate[_Blocking[Client], P], Iterator[T]]:
    @wraps(method)
    def call(self: _Blocking[Client], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _iterate(self._thread, method(self._open_client(), *args, **kwargs))

    return call


def _wait(thread: LoopThread, work: Awaitable[T]) -> T:
    async def result() -> T:
        return await work

    return block_on(thread.loop, result())


def _iterate(thread: LoopThread, items: AsyncIterator[T]) -> Iterator[T]:
    generator = cast("AsyncGeneratorType[T, None]", items)
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield _wait(thread, anext(items))
    finally:
        # After Ctrl-C the generator is still being cancelled, which closes it too.
        if not (thread.loop.is_closed() or generator.ag_running):
            _wait(thread, generator.aclose())


class _Listing(Protocol):
    """The overloads of `KnowledgeClient.list`, which a `ParamSpec` cannot carry."""

    @overload
    def __call__(self) -> list[CollectionSummary]: ...
    @overload
    def __call__(self, collection: str) -> list[DocumentSummary]: ...


class SyncRuns(_Blocking[Runs]):
    """`Runs` with methods that block: `app.runs` of `connect_sync()`."""

    submit = _blocks(Runs.submit)
    get = _blocks(Runs.get)
    wait = _blocks(Runs.wait)
    list = _blocks(Runs.list)
    resume = _blocks(Runs.resume)
    approvals = _blocks(Runs.approvals)
    cancel = _blocks(Runs.cancel)
    undo = _blocks(Runs.undo)
    retry = _blocks(Runs.retry)
    fork = _blocks(Runs.fork)
    move = _blocks(Runs.move)
    feedback = _blocks(Runs.feedback)
    feedback_by_version = _blocks(Runs.feedback_by_version)
    events = _iterates(Runs.events)
    trace = _blocks(Runs.trace)


class SyncThreads(_Blocking[Threads]):
    """`Threads` with methods that block: `app.threads` of `connect_sync()`."""

    get = _blocks(Threads.get)
    list = _blocks(Threads.list)
    history = _blocks(Threads.history)
    delete = _blocks(Threads.delete)


class SyncFiles(_Blocking[Files]):
    """`Files` with methods that block: `app.files` of `connect_sync()`."""

    put = _blocks(Files.put)
    get = _blocks(Files.get)
    stream = _iterates(Files.stream)
    download = _blocks(Files.download)
    list = _blocks(Files.list)
    delete = _blocks(Files.delete)


class SyncSchedules(_Blocking[Schedules]):
    """`Schedules` with methods that block: `app.schedules` of `connect_sync()`."""

    create = _blocks(Schedules.create)
    list = _blocks(Schedules.list)
    delete = _blocks(Schedules.delete)


class SyncSignals(_Blocking[Signals]):
    """`Signals` with methods that block: `app.signals` of `connect_sync()`."""

    send = _blocks(Signals.send)
    list = _blocks(Signals.list)
    delete = _blocks(Signals.delete)


class SyncMemoryClient(_Blocking[MemoryClient]):
    """`MemoryClient` with methods that block: `app.memory` of `connect_sync()`."""

    remember = _blocks(MemoryClient.remember)
    remember_turns = _blocks(MemoryClient.remember_turns)
    recall = _blocks(MemoryClient.recall)
    list = _blocks(MemoryClient.list)
    history = _blocks(MemoryClient.history)
    correct = _blocks(MemoryClient.correct)
    forget = _blocks(MemoryClient.forget)
    export_file = _blocks(MemoryClient.export_file)
    import_file = _blocks(MemoryClient.import_file)


class SyncKnowledgeClient(_Blocking[KnowledgeClient]):
    """`KnowledgeClient` with methods that block: `app.knowledge` of `connect_sync()`."""

    ingest = _blocks(KnowledgeClient.ingest)
    retrieve = _blocks(KnowledgeClient.retrieve)
    list = cast(_Listing, _blocks(KnowledgeClient.list))
    remove = _blocks(KnowledgeClient.remove)
    remove_all = _blocks(KnowledgeClient.remove_all)
    misses = _blocks(KnowledgeClient.misses)
    resolve = _blocks(KnowledgeClient.resolve)


class SyncSkills(_Blocking[Skills]):
    """`Skills` with methods that block: `app.skills` of `connect_sync()`."""

    publish = _blocks(Skills.publish)
    list = _blocks(Skills.list)
    get = _blocks(Skills.get)
    versions = _blocks(Skills.versions)
    history = _blocks(Skills.history)
    diff = _blocks(Skills.diff)
    approve = _blocks(Skills.approve)
    rollback = _blocks(Skills.rollback)
    retire = _blocks(Skills.retire)
    reject = _blocks(Skills.reject)
    pending = _blocks(Skills.pending)
    canary = _blocks(Skills.canary)
    share = _blocks(Skills.share)
    promote = _blocks(Skills.promote)
    withdraw = _blocks(Skills.withdraw)
    review = _blocks(Skills.review)
    route = _blocks(Skills.route)


class SyncApp(_Blocking[App]):
    """The client that `connect_sync()` gives: `App` with methods that block.

    Several threads may share it. After its `with` block, its methods raise `ConflictError`.
    """

    def __init__(self, app: App, thread: LoopThread) -> None:
        super().__init__(app, thread)
        self.runs = SyncRuns(app.runs, thread)
        """Starts, follows, answers and repairs runs."""
        self.threads = SyncThreads(app.threads, thread)
        """Reads and deletes threads."""
        self.files = SyncFiles(app.files, thread)
        """Puts files into the workspaces of threads, and gets them out."""
        self.schedules = SyncSchedules(app.schedules, thread)
        """Submits runs by the clock."""
        self.signals = SyncSignals(app.signals, thread)
        """Sends the signals that runs wait for."""
        self.memory = SyncMemoryClient(app.memory, thread)
        """Keeps and recalls what is known about users and groups."""
        self.knowledge = SyncKnowledgeClient(app.knowledge, thread)
        """Ingests and searches documents."""
        self.skills = SyncSkills(app.skills, thread)
        """Publishes and reviews skills, and picks the one that fits a request."""

    erase = _blocks(App.erase)
