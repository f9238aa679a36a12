"""The events of a `rollback-deploy` run, in plain words."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from stepwell.runtime.records import Event

Kind = Literal["state", "memory", "knowledge", "skill", "shop", "worker"]


class Line(NamedTuple):
    kind: Kind
    text: str


def narrate(event: Event) -> Iterator[Line]:
    data = event.data
    if event.type == "retrieve":
        for passage in data["passages"]:
            yield Line("knowledge", f"{passage['source']}: {_gist(passage)}")
    elif event.type in ("recall", "remember"):
        verb = "Recalled" if event.type == "recall" else "Kept"
        for memory in data["memories"]:
            yield Line("memory", f"{verb}: {memory['text']}")
    elif event.type == "effect":
        yield from _effect(data)
    elif event.type == "step_finished":
        yield from _step(event.step, data.get("update") or {})
    elif event.type == "step_started" and event.step == "summarise":
        yield Line("skill", "Asks the model for an incident summary.")


def _gist(passage: dict[str, Any]) -> str:
    """The headings of a whole document, or the first line of a section."""
    if "heading" not in passage:
        return ", ".join(re.findall(r"^## (.*)", passage["text"], re.MULTILINE))
    return "".join(re.findall(r"^[^#\n].*", passage["text"], re.MULTILINE)[:1])


def _effect(effect: dict[str, Any]) -> Iterator[Line]:
    given = effect["arguments"]
    instances = " and ".join(given.get("instances", ()))
    match effect["name"], effect["state"]:
        case "deploy", "started":
            yield Line("skill", f"Reverts {instances} to {given['release']}.")
        case "deploy", "replayed":
            yield Line("state", f"The journal has the revert of {instances}: it is not sent again.")
        case "migrate", "started":
            yield Line("skill", f"Rolls the schema back to version {given['schema']}.")


def _step(name: str | None, update: dict[str, Any]) -> Iterator[Line]:
    match name, update:
        case "check_health", {"release": release, "error": error}:
            yield Line("shop", f"Release {release} fails its health check: {error}")
        case "take_snapshot", {"snapshot": snapshot}:
            yield Line("skill", f"Saves the database as {snapshot}.")
        case "revert", {"conflict": conflict}:
            yield Line("shop", conflict)
        case "verify", {"outcome": "rolled back"}:
            yield Line("shop", "Every instance passes its health check.")
