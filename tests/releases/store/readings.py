"""Readings: requests kept as data beside the store, each with what the release that wrote it gave.

So every store is asked what its own release was asked, whatever later ones go on to record.
"""

import inspect
from functools import reduce

from pydantic_core import to_jsonable_python


def call(method, *arguments, settings=None, **options):
    return {"call": method, "arguments": arguments, "options": options, "settings": settings or {}}


def request(key, method, path, body=None):
    return {"request": [key, method, path, body]}


def command(*arguments):
    return {"command": arguments}


async def take(deployment, reading):
    if "request" in reading:
        return await deployment.request(*reading["request"])
    if "command" in reading:
        return await deployment.cli(*reading["command"])
    async with deployment.connect(**reading["settings"]) as app:
        method = reduce(getattr, reading["call"].split("."), app)
        result = method(*reading["arguments"], **reading["options"])
        whole = await result if inspect.isawaitable(result) else [each async for each in result]
        return to_jsonable_python(whole)


async def answered(deployment, reading):
    return reading | {"gave": _ours(await take(deployment, reading))}


async def misreadings(deployment, readings):
    found = []
    for reading in readings:
        name = reading.get("call") or " ".join(reading.get("command") or reading["request"][1:3])
        found += differences(reading["gave"], await take(deployment, reading), name)
    return found


def differences(then, now, place):
    """A later release may add fields. It may change nothing else."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif then != now or isinstance(then, bool) != isinstance(now, bool):
        yield f"{place} was {then!r:.200}, is {now!r:.200}"


def _ours(value):
    """Without those fields of a message that are LangChain's to change."""
    if isinstance(value, list):
        return list(map(_ours, value))
    if not isinstance(value, dict):
        return value
    keys = ("type", "id", "content") if "additional_kwargs" in value else value
    return {key: _ours(value[key]) for key in keys}
