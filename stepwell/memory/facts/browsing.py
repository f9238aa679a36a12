"""Reading a bounded part of what is kept about one owner, for a page that a person looks at."""

from typing import Any, NamedTuple

from stepwell.core.memories import Memory
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.facts.messages import Listing, Record


class Browsed(NamedTuple):
    memories: list[Memory]
    """Past and present, the newest first."""
    is_whole: bool


async def browse(connection: MemoryConnection, most: int, **wanted: Any) -> Browsed:
    """`wanted` are the fields of a `Listing`. The index has no order, so a part is an odd part."""
    request = Listing.of(**wanted, with_past=True)
    records: list[Record] = []
    while True:
        page, request.start = await connection.request("/v1/memories/list", request)
        records += (Record(**fields) for fields in page)
        if request.start is None or len(records) >= most:
            records.sort(key=lambda record: (record.valid_from, record.written_at), reverse=True)
            return Browsed([record.memory() for record in records], request.start is None)
