"""How a record is framed: a line of JSON that scripts can read, then a payload."""

import json
from typing import Any


def join_record(header: dict[str, Any], payload: bytes) -> bytes:
    return json.dumps(header).encode() + b"\n" + payload


def split_record(record: bytes) -> tuple[dict[str, Any], bytes]:
    header, _, payload = record.partition(b"\n")
    return json.loads(header), payload
