"""Whether the server is well, and what it is."""

from importlib.metadata import version
from typing import Any

from fastapi import Request

from stepwell.core.errors import UnavailableError
from stepwell.server.routing import api_router

router = api_router("", "status")


@router.get("/ok")
@router.get("/livez")
async def live() -> dict[str, bool]:
    """Whether the process answers."""
    return {"ok": True}


@router.get("/readyz")
async def ready(request: Request) -> dict[str, bool]:
    """Whether Redis answers too."""
    try:
        await request.app.state.backend.database.execute("PING")
    except UnavailableError:  # Its words name the address, and this route needs no key.
        raise UnavailableError("Redis cannot be reached. `stepwell doctor` tests it.") from None
    return {"ok": True}


@router.get("/info")
async def info() -> dict[str, Any]:
    """The versions that this server runs, and which parts of LangGraph's API it has."""
    return {
        "version": version("stepwell"),
        "langgraph_py_version": version("langgraph"),
        "flags": {"assistants": True, "crons": True, "langsmith": False},
    }
