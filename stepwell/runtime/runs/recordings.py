"""The stored form of a run's recording: for each step that made calls, one compressed piece.

A step's update mostly repeats the replies and results that it got, and the run's log has that
update already. So it serves as the compressor's dictionary, and a piece holds little but digests.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepwell.core.errors import NotFoundError
from stepwell.core.json.plain import from_json, to_json
from stepwell.graphs.recorded import Likeness, Outcome, Recorded
from stepwell.runtime.backend import Tenant
from stepwell.runtime.files.log import nodes_in
from stepwell.runtime.runs.reading import read_history
from stepwell.runtime.serialization.encryption import Cipher

RESULT_BYTES = 1024 * 1024
"""A larger result is left out, and its run cannot be replayed."""

_FORMAT = b"\x01"
_SERIALIZED = ("result", "writes")
# Part of the format: a piece can be read only with the words that it was written with.
_COMMON = (
    b'"failure":"runs":true,"identity":"after":"within":"asked":{"kind":"pause","name":"ask"'
    b'"value":"approvers":"wait":{"kind":"lookup"{"kind":"effect"{"kind":"note","name":"model",'
    b'"endpoint":"start","checkpoint":"files":[{"kind":"tool","name":"parts":{"arguments":["'
    b'{"kind":"reply","name":"generate","key":"","step":"model","parts":{"instructions":["",[]],'
    b'"tools":["",[]],"messages":["",[]],"model or options":["",[]]},"at":17,"round":'
    b'"outcome":{"result":["stepwell1",[[[{"$":"AIMessage","v":{"content":"ToolMessage"'
    b'"finish_reason":"model_name":"token_usage":"completion_tokens":"prompt_tokens":'
)


def pack(cipher: Cipher, calls: Sequence[Recorded], update: Any) -> bytes:
    compressor = zlib.compressobj(zdict=_dictionary(update))
    text = to_json([_as_json(cipher, call) for call in calls])
    return cipher.seal(_FORMAT + compressor.compress(text) + compressor.flush())


async def read(tenant: Tenant, run: str, updates: Iterable[Any]) -> list[Recorded]:
    """In the order in which the calls began. `updates` are those of the run's log."""
    cipher = tenant.backend.cipher
    dictionaries = defaultdict(list)
    for each in map(_dictionary, [None, *updates]):
        dictionaries[zlib.adler32(each).to_bytes(4)].append(each)
    calls = []
    for sealed in await read_history(tenant, "LRANGE", run, "recording", [0, -1]):
        piece = cipher.open(sealed)
        # A zlib stream names its dictionary by a checksum, after two bytes of header.
        fitting = dictionaries[piece[3:7]] if piece[:1] == _FORMAT else []
        calls += [_from_json(cipher, call) for call in from_json(_inflated(piece[1:], fitting))]
    return sorted(calls, key=lambda call: call.at)


def _dictionary(update: Any) -> bytes:
    return _COMMON + to_json(update)


def _inflated(piece: bytes, dictionaries: list[bytes]) -> bytes:
    for dictionary in dictionaries:
        with suppress(zlib.error):
            return zlib.decompressobj(zdict=dictionary).decompress(piece)
    raise NotFoundError("Its recording is damaged, or a newer Stepwell wrote it.")


def _as_json(cipher: Cipher, call: Recorded) -> dict[str, Any]:
    fields = {name: it for name, it in vars(call).items() if it}
    if outcome := call.outcome:
        stored = [it[1] for it in (outcome.result, outcome.writes) if it]
        if sum(map(len, stored)) + len(outcome.failure) > RESULT_BYTES:
            outcome = Outcome(is_missing=True)
        fields["outcome"] = kept = {name: it for name, it in vars(outcome).items() if it}
        for name in kept.keys() & _SERIALIZED:
            kept[name] = [kept[name][0], from_json(cipher.open(kept[name][1]))]
        if outcome.failure:
            kind, sealed = outcome.failure.split()
            kept["failure"] = [kind, from_json(cipher.open(base64.b64decode(sealed)))]
    return fields


def _from_json(cipher: Cipher, fields: dict[str, Any]) -> Recorded:
    kept = fields.pop("outcome", None)
    fields["parts"] = {name: Likeness(*part) for name, part in fields.get("parts", {}).items()}
    call = Recorded(**fields)
    if kept is None:
        return call
    for name in kept.keys() & {*_SERIALIZED, "failure"}:
        kept[name] = (kept[name][0], cipher.seal(to_json(kept[name][1])))
    if failure := kept.get("failure"):
        kept["failure"] = f"{failure[0]} {base64.b64encode(failure[1]).decode()}"
    return replace(call, outcome=Outcome(**kept | {"files": nodes_in(kept.get("files", {}))}))
