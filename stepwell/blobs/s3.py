"""An S3-compatible store, through obstore. Only a process that uses one imports this."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from obstore import exceptions
from obstore.store import S3Store

from stepwell.blobs.storage import CHUNK_BYTES, missing, refused
from stepwell.core.errors import StepwellError, UnavailableError

_PART_BYTES = 8 * CHUNK_BYTES
_PARTS_AT_ONCE = 2
_REFUSAL = re.compile(r"\b(40[0134]) [A-Z]")


class S3Storage:
    """What the URL leaves out comes from the `AWS_*` variables, or from the machine's role."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        bucket, prefix = parts.netloc.rpartition("@")[2], unquote(parts.path).strip("/")
        self.place = f"s3://{bucket}/{prefix}".rstrip("/")
        config: Any = dict(parse_qsl(parts.query))
        if parts.username:
            config["access_key_id"] = unquote(parts.username)
            config["secret_access_key"] = unquote(parts.password or "")
        variables = (os.environ.get(f"AWS_ENDPOINT{end}") for end in ("_URL_S3", "_URL", ""))
        if endpoint := config.get("endpoint") or next(filter(None, variables), None):
            config["endpoint"] = endpoint
        with self._explained():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config=config,
                client_options={
                    "allow_http": (endpoint or "").startswith("http://"),
                    # The default limits a whole request to 30 s, which a large file exceeds.
                    "timeout": timedelta(hours=1),
                    "read_timeout": timedelta(seconds=60),
                },
                retry_config={"max_retries": 2},  # The caller knows how long to go on trying.
            )

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        raised: list[StepwellError] = []

        def watched() -> Iterator[bytes]:
            try:
                yield from chunks
            except StepwellError as error:  # obstore would wrap it in one of its own.
                raised.append(error)
                raise

        try:
            with self._explained():
                data = b"".join(chunks) if size <= CHUNK_BYTES else watched()
                self._store.put(key, data, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        finally:
            for error in raised:
                raise error

    def read(self, key: str) -> Iterator[bytes]:
        with self._explained(key):
            yield from map(bytes, self._store.get(key).stream(min_chunk_size=CHUNK_BYTES))

    def copy(self, source: str, target: str) -> None:
        with self._explained(source):
            try:
                self._store.copy(source, target)
            except exceptions.GenericError:
                self._store.head(source)  # Some servers take a missing source for a bad request.
                raise

    def names(self, namespace: str) -> list[str]:
        with self._explained():
            pages = self._store.list(namespace, chunk_size=1000)
            return [found["path"].rpartition("/")[2] for page in pages for found in page]

    def drop(self, namespace: str) -> None:
        if keys := [f"{namespace}/{name}" for name in self.names(namespace)]:
            with self._explained():
                self._store.delete(keys)

    @contextmanager
    def _explained(self, needed: str | None = None) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError) as error:
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split())[:400].rstrip(".")
            is_absent = isinstance(error, FileNotFoundError | exceptions.NotFoundError)
            if is_absent and needed:
                raise missing(self.place, needed) from None
            if is_absent or (_REFUSAL.search(cause) and "RequestTimeout" not in cause):
                raise refused(self.place, cause) from None
            raise UnavailableError(
                f"The blob store {self.place} failed: {cause}.",
                "Check it with `stepwell doctor`.",
            ) from None
