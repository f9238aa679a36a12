"""Trading an API key for a session, and ending one."""

from fastapi import Request, Response

from stepwell.client.internal.keys import digest_of
from stepwell.core.errors import GrantError
from stepwell.server.auth.access import Access
from stepwell.server.console import session
from stepwell.server.console.addresses import url, within_console
from stepwell.server.console.rendering import go_to, page, page_router
from stepwell.server.console.session import Form, caller_of

router = page_router()


@router.get("/sign-in")
async def ask_for_key(request: Request, next: str = "") -> Response:
    if await caller_of(request):
        return go_to(within_console(next))
    return page(request, "sign_in.html", next=within_console(next))


@router.post("/sign-in")
async def sign_in(request: Request, form: Form, next: str = "") -> Response:
    access: Access = request.app.state.access
    digest = digest_of(form.get("key", ""))
    if (key := await access.keys.find(digest)) is None:
        unknown = GrantError("That key is unknown or revoked.", "Check it, or ask for a new one.")
        return page(request, "sign_in.html", refused=unknown, next=within_console(next))
    access.holder_of(key, None, None)  # Its rate limit also bounds how many sessions it makes.
    # A new id, since whoever planted the one from before sign-in would share the session.
    await access.sessions.end(session.session_of(request))
    await access.sessions.begin(session.renew(request), digest)
    return go_to(within_console(next))


@router.post("/sign-out")
async def sign_out(request: Request, _: Form) -> Response:
    access: Access = request.app.state.access
    await access.sessions.end(session.session_of(request))
    session.renew(request)
    return go_to(url("sign-in"))
