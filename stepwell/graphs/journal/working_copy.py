"""The files that steps work on, on this worker. The calls of a working copy block."""

import asyncio
import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stepwell.blobs.changes import Change, dropped_from, in_force
from stepwell.blobs.folder import Folder, LocalFolders
from stepwell.blobs.listing import Difference, Listing, apply, difference
from stepwell.blobs.store import Blobs, in_thread
from stepwell.core.errors import SkillError
from stepwell.core.loops import block_on, running_loop
from stepwell.graphs.host import Files, Host


class Workspaces:
    """What the working copies of one delivery share."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.log: Sequence[Change] = list(host.files.log) if host.files else ()
        """As it was last read."""
        self.changes: defaultdict[str, dict[str, Change]] = defaultdict(dict)
        """By top-level step and id, those in force at the start, and those made since."""
        for _, change in in_force(self.log):
            if change.step:
                self.changes[change.step][change.id] = change
        kept = self.log[dropped_from(self.log) :]
        self.orders = itertools.count(max((it.order for it in kept), default=0) + 1)
        self.lock = threading.Lock()
        self.is_open = False
        """Whether any step has needed the blob store."""
        self._blobs: Blobs | None = None
        self._folders: LocalFolders | None = None
        self._is_closed = False

    @property
    def files(self) -> Files:
        assert self._host.files, "Whoever runs a graph gives it files."
        return self._host.files

    @property
    def blobs(self) -> Blobs:
        """On the graphs' loop an outage is not waited out, since that would stop every run."""
        assert self._blobs
        if running_loop():
            return replace(self._blobs, patience=self._host.settings.outage_seconds)
        return self._blobs

    def read(self) -> Sequence[Change]:
        log, self._blobs = block_on(self._host.loop, self.files.open())
        with self.lock:
            self.log, self.is_open = max(log, self.log, key=len), True
        return self.log

    async def rewind(self, checkpoint: str) -> None:
        """The run branches from an earlier checkpoint, so what other runs made of it is void."""
        await self.files.rewind(checkpoint)
        for step, changes in list(self.changes.items()):
            self.changes[step] = {
                id: it for id, it in changes.items() if it.run == self._host.run.id
            }

    def take_folder(self, listing: Listing) -> Folder:
        with self.lock:
            if self._is_closed:
                raise SkillError("workspace() was called after the run had left this worker.")
            self._folders = self._folders or LocalFolders(self._host.settings)
        return self._folders.take(listing, self.blobs)

    def give_back(self, folder: Folder) -> None:
        assert self._folders
        self._folders.give_back(folder)

    async def aclose(self) -> None:
        """Remove the folders. A step that runs on in its thread gets no new one."""
        with self.lock:
            self._is_closed = True
        if self._folders:
            await asyncio.shield(in_thread(self._folders.close))


class WorkingCopy:
    """One step's files: a listing, and a folder as well once the step asks for one."""

    def __init__(
        self,
        workspaces: Workspaces,
        listing: Listing,
        start: int,
        seen: int,
        put_at: dict[str, int],
    ) -> None:
        self._workspaces = workspaces
        self.start, self.seen = start, seen
        """Positions in the log, as in a `Change`."""
        self.base = dict(listing)
        """What the step was given."""
        self.saved = dict(listing)
        """What a replay has, once it has put back the calls that have finished."""
        self.folder: Folder | None = None
        self.is_handed_out = False
        """Whether the step's code has the folder, which may have been filled in advance."""
        self.before_command: Listing | None = None
        """While a command runs, its files are half-written, so this stands in for the folder."""
        self.altered: set[str] = set()
        """The paths that were ever saved here, of which clients may be shown an older version."""
        self.last_order = 0
        """Of the last change that a call has saved."""
        self.replayed: set[str] = set()
        """The ids of the changes that were put back."""
        self._put_at = put_at
        self._orders: dict[str, int] = {}
        self._touched: set[str] = set()
        """The paths that the next save gives, even if they are back as they were last saved."""
        self.unlisted: set[str] = set()
        """The paths that were saved with a failed call, and so only for a replay."""

    def branch(self) -> "WorkingCopy":
        """For a step inside this one."""
        return WorkingCopy(self._workspaces, self.now(), self.start, self.seen, dict(self._put_at))

    def fill(self) -> Folder:
        self.folder = self.folder or self._workspaces.take_folder(self.saved)
        return self.folder

    def release(self) -> None:
        folder, self.folder = self.folder, None
        if folder and self.before_command is None:  # Else the command still writes there.
            self._workspaces.give_back(folder)

    def now(self, unfinished: set[str] | None = None) -> Listing:
        if self.before_command is not None:
            return dict(self.before_command)
        if self.folder and self.is_handed_out:
            return self.folder.save(self._workspaces.blobs, unfinished)
        return dict(self.saved)

    def note_unsaved(self) -> None:
        """A call begins. It may undo what the step has changed, which a replay changes again."""
        self._touched |= self.unlisted
        self.unlisted.clear()
        if self.folder and self.before_command is None:
            self._touched |= self.folder.changed_from(self.saved, self._workspaces.blobs)

    def save(self, *, is_shared: bool) -> Difference:
        """What has changed since it was last saved.

        While it `is_shared` with others at work, a file that is being written waits for their save.
        """
        before, unfinished = self.saved, set[str]()
        now = self.now(unfinished if is_shared else None)
        self.saved = now | {path: before[path] for path in unfinished & before.keys()}
        touched, self._touched = self._touched - unfinished, self._touched & unfinished
        files = difference(before, self.saved) | {path: self.saved.get(path) for path in touched}
        self.altered.update(files)
        return files

    def draft(self) -> Difference:
        """All that the step has done so far, also where it has put a file back as it was."""
        now = self.now()
        return difference(self.base, now) | {path: now.get(path) for path in self.altered}

    def keep_command(self, *, is_shared: bool) -> Difference:
        """Save what it has left. If that is past a limit this raises, and it can be undone."""
        before, self.before_command = self.before_command, None
        try:
            return self.save(is_shared=is_shared)
        except BaseException:
            self.before_command = before
            raise

    def undo_command(self) -> None:
        if self.folder and self.before_command is not None:
            self.folder.restore(self.before_command, self._workspaces.blobs)
        self.before_command = None

    def change(self, files: Difference) -> None:
        if self.folder and files:
            self.folder.apply(files, self._workspaces.blobs)
        apply(self.saved, files)
        self.altered.update(files)
        if self.before_command is not None:
            apply(self.before_command, files)

    def put_back(self, change: Change) -> Difference:
        """Make a recorded change again. Branches may replay in any order, so newer ones stay."""
        self.catch_up(change.seen)
        self.replayed.add(change.id)
        files = {
            path: node
            for path, node in change.files.items()
            if self._orders.get(path, 0) <= change.order
            and self._put_at.get(path, -1) < change.seen
        }
        self._orders |= dict.fromkeys(files, change.order)
        if change.kind == "failure":
            self.unlisted.update(files)
        self.change(files)
        return files

    def catch_up(self, position: int, draft: Change | None = None) -> None:
        """Take in what clients have put, up to a position in the log.

        A replay has written the files of its `draft` anew, so puts of those are taken in again.
        """
        for at in range(min(self.seen, draft.seen) if draft else self.seen, position):
            if (put := self._workspaces.log[at]).kind == "put":
                drafted = draft.files if draft else {}
                files = {p: n for p, n in put.files.items() if at >= self.seen or p in drafted}
                self.change(files)
                apply(self.base, files)
                self._put_at |= dict.fromkeys(files, at)
        self.seen = max(self.seen, position)


@dataclass
class StepFiles:
    """What one attempt knows of its files. Most never get a working copy."""

    lock: AbstractContextManager[Any] = field(default_factory=threading.RLock)
    """Shared by a top-level step and all the steps inside it."""
    paths: list[str] = field(default_factory=list)
    """The path of its folder, once its code has one. Steps that share a folder share the list."""
    at_work: set[object] = field(default_factory=set)
    """The calls and inner steps whose code is running in its folder. Shared as `paths` is."""
    copy: WorkingCopy | None = None
    is_used: bool = False
    """Whether it, or a step inside it, has used files."""
    written: Difference = field(default_factory=dict)
    """What has been saved for it, while it works in its caller's folder."""
    drafted: Difference = field(default_factory=dict)
    """What the steps inside it had written when they paused."""
    result: Change | None = None
    """What to store with its writes."""

    @cached_property
    def turn(self) -> asyncio.Lock:
        """Held by the command or the file tool that is at work in its folder."""
        return asyncio.Lock()
