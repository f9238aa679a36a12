"""Reading what `runtime/lua/drift_sample.lua` keeps of a version's ended runs."""

import json
from datetime import datetime
from typing import NamedTuple

from stepwell.core.errors import ConflictError
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import moment

_FORMAT = b"1"


class EndedRun(NamedTuple):
    at: datetime
    failed: bool
    last_step: str
    """Where it failed, if it did."""
    steps: dict[str, dict[str, list[str]]]
    """For each step that ran, its `errors`, `documents` and `tools`."""

    def details(self, step: str, kind: str) -> list[str]:
        return self.steps.get(step, {}).get(kind, [])


async def read_drift_samples(tenant: Tenant, skill: str, version: str) -> list[EndedRun]:
    """Oldest first."""
    key = tenant.keys.key("tallies", skill, version)
    return list(map(_parse, await tenant.execute("LRANGE", key, 0, -1)))


def _parse(line: bytes) -> EndedRun:
    format, _, rest = line.partition(b" ")
    if format != _FORMAT:
        raise ConflictError(
            f"A drift sample is stored in format {format[:10].decode(errors='replace')}, which a "
            "newer Stepwell wrote.",
            "Upgrade this one.",
        )
    at, status, record = rest.split(b" ", 2)
    return EndedRun(moment(at), status == b"failed", *json.loads(record))
