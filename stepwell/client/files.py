"""`app.files`."""

import builtins
import os
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from stepwell.blobs.contents import Content
from stepwell.blobs.store import in_thread
from stepwell.core.arguments import optional_name
from stepwell.core.files import writing
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import File
from stepwell.runtime.runs import files


class Files:
    """The workspaces of a tenant's threads: `app.files`.

    A path is relative to the workspace, such as `data/in.csv`. One that leads outside raises
    `InvalidInputError`, and a thread or a file that does not exist raises `NotFoundError`.
    """

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def put(
        self,
        thread: str,
        path: str,
        content: Content,
        *,
        user: str | None = None,
        executable: bool = False,
    ) -> File:
        """Write a file, in place of any that has its path.

        `content` is bytes, a `pathlib.Path`, a binary file or an async iterator of bytes. The last
        three are streamed. A thread that does not exist is created, and belongs to `user`. It
        raises `ConflictError` if `user` is given and the thread is not theirs.
        """
        user = optional_name(user, "user")
        return await files.put(self._tenant, thread, path, content, user, executable)

    async def get(self, thread: str, path: str) -> bytes:
        """Read a whole file into memory. For a large one, use `stream` or `download`."""
        return b"".join([chunk async for chunk in self.stream(thread, path)])

    async def stream(self, thread: str, path: str) -> AsyncIterator[bytes]:
        """Iterate over a file's content, in chunks of about a megabyte."""
        _, chunks = await files.open_file(self._tenant, thread, path)
        async for chunk in chunks:
            yield chunk

    async def download(self, thread: str, path: str, to: str | os.PathLike[str]) -> File:
        """Stream a file to the local path `to`, where it appears whole or not at all."""
        file, chunks = await files.open_file(self._tenant, thread, path)
        target = Path(to)
        draft = target.parent / f".stepwell-{uuid.uuid4().hex}"
        with writing(target):
            try:
                with draft.open("xb") as local:
                    async for chunk in chunks:
                        await in_thread(local.write, chunk)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        return file

    async def list(self, thread: str) -> builtins.list[File]:
        """List a thread's files by path, without folders and links."""
        return await files.list_files(self._tenant, thread)

    async def delete(self, thread: str, path: str) -> None:
        """Delete a file, or a folder with all that it holds. Earlier checkpoints still have it."""
        await files.delete(self._tenant, thread, path)
