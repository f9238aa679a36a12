"""Any other address under the console."""

from fastapi import Response

from stepwell.core.errors import NotFoundError
from stepwell.server.console.addresses import url
from stepwell.server.console.rendering import go_to, page_router

router = page_router()


@router.api_route("/{rest:path}", methods=["GET", "POST"])
async def no_such_page(rest: str) -> Response:
    if not rest:
        return go_to(url())
    raise NotFoundError("The console has no such page.", "Check the address.")
