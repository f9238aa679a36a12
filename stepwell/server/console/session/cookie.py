"""The one cookie, and the token for forms that is made from it.

Before sign-in, and without keys, it holds a random id that names no session and only makes tokens.
"""

import hmac
import secrets

from fastapi import Request, Response

from stepwell.client.internal.keys import SESSION_SECONDS
from stepwell.server.gate import CONSOLE

_NAME = "stepwell_console"


def session_of(request: Request) -> str:
    """The id that the browser has, or else the one that it is about to get."""
    return getattr(request.state, "session", None) or request.cookies.get(_NAME) or renew(request)


def renew(request: Request) -> str:
    """Give the browser a new id with the answer."""
    request.state.session = session = secrets.token_urlsafe(32)
    return session


def form_token(request: Request) -> str:
    """One-way, so that a page which is saved or shown does not give the session away."""
    return hmac.digest(session_of(request).encode(), b"form", "sha256").hex()


def send_if_changed(request: Request, response: Response) -> None:
    if getattr(request.state, "session", None) not in (None, request.cookies.get(_NAME)):
        response.set_cookie(
            _NAME,
            request.state.session,
            max_age=SESSION_SECONDS,
            path=CONSOLE,
            secure=_is_behind_tls(request),
            httponly=True,
            samesite="lax",  # So that a link to a question, sent in a chat, finds its reader in.
        )


def _is_behind_tls(request: Request) -> bool:
    """A proxy ends TLS, so only headers can tell. A false one only locks out its sender."""
    said = (request.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
    return any(value.startswith("https") for value in (request.url.scheme, *said))
