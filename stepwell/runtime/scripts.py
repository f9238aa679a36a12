"""The scripts in `lua/`, and the framing of the records that they can read."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from stepwell.db.scripts import Script


@cache
def script(name: str) -> Script:
    return Script(Path(__file__).with_name("lua") / f"{name}.lua")


def join_record(header: dict[str, Any], payload: bytes) -> bytes:
    return json.dumps(header).encode() + b"\n" + payload


def split_record(record: bytes) -> tuple[dict[str, Any], bytes]:
    header, _, payload = record.partition(b"\n")
    return json.loads(header), payload
