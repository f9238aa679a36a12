"""The stylesheet, the script and the icon."""

from fastapi import Response

from stepwell.core.errors import NotFoundError
from stepwell.server.console.rendering import static_files
from stepwell.server.console.routing import page_router

router = page_router("/static")

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@router.get("/{name}")
async def static_file(name: str) -> Response:
    if name not in static_files():
        raise NotFoundError("The console has no such file.", "Reload the page.")
    kept = {"cache-control": "public, max-age=31536000, immutable"}
    return Response(static_files()[name], media_type=_TYPES[name.rpartition(".")[2]], headers=kept)
