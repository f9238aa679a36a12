"""The live skills. No route publishes one: a key must not be a way to run new code on workers."""

from typing import Any

from pydantic import BaseModel

from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.routing import Body, api_router
from stepwell.skills.routing.router import Route

router = api_router("/v1/skills", "skills")


class LiveSkill(BaseModel):
    """A live skill, without its manifest, which names its tools' commands and addresses."""

    name: str
    version: str
    description: str
    input_schema: dict[str, Any] | None


class Routing(Body):
    text: str


@router.get("")
async def list_skills(caller: Asking) -> list[LiveSkill]:
    return await live_skills(caller)


@router.post("/route")
async def route(caller: Asking, body: Routing) -> Route:
    """The skill that fits a request, if any does."""
    return await caller.app.skills.route(body.text)


async def live_skills(caller: Caller) -> list[LiveSkill]:
    return [
        LiveSkill(
            name=skill.name,
            version=skill.digest,
            description=skill.description,
            input_schema=skill.input_schema,
        )
        for skill in await caller.app.skills.list()
        if skill.status == "live"
    ]
