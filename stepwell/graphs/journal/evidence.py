"""What a call's error shows about whether the other side acted.

Classes are known by name, since each HTTP and database client has its own.
"""

from collections.abc import Iterator
from traceback import walk_tb
from typing import Any, Literal

Evidence = Literal["refused", "lost", "none"]
"""Nothing was done; the request may have been served, and its reply is lost; or neither shows."""

_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # httpx, requests
    *("ConnectTimeoutError", "NewConnectionError"),  # urllib3
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp
    "EndpointConnectionError",  # botocore
}
_BROKEN = {
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "SSLEOFError"),
    *("IncompleteRead", "IncompleteReadError", "BadStatusLine", "SMTPServerDisconnected"),
    *("ReadError", "WriteError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("ProtocolError", "ChunkedEncodingError", "ContentDecodingError"),  # urllib3, requests
    *("ServerDisconnectedError", "ClientPayloadError", "ClientOSError"),  # aiohttp
    "ConnectionClosedError",  # botocore, MCP, websockets
}
_MCP_BROKEN = (-32000, -32001, -32603, -32700)
"""Closed, timed out, an internal error or any failed POST, and an unreadable reply."""


def evidence_in(
    error: BaseException,
    retry_on: tuple[type[Exception], ...] = (),
    handled: BaseException | None = None,
) -> Evidence:
    """`handled` was being handled when the call began, and so says nothing of the call."""
    if isinstance(error, retry_on):
        return "refused"
    if isinstance(error, BaseExceptionGroup):
        found = {evidence_in(each, retry_on, handled) for each in error.exceptions}
        return "lost" if "lost" in found else found.pop() if len(found) == 1 else "none"
    is_cause = True
    for link, is_given in _chain(error, handled):
        is_cause = is_cause and is_given
        if _is_from_a_model(link):  # It says nothing of what the call did besides.
            break
        if (shown := _shown_by(link)) != "none":
            # An error that merely followed a refusal may come from a second request.
            return shown if is_cause or shown == "lost" else "none"
    return "none"


def evidence_of_status(status: int) -> Evidence:
    return "refused" if (status < 500 and status != 408) or status == 503 else "lost"


def _chain(
    error: BaseException, handled: BaseException | None
) -> Iterator[tuple[BaseException, bool]]:
    """The error and those behind it, each with whether it was given as the cause."""
    seen: list[BaseException | None] = [None, handled]
    link: BaseException | None = error
    is_given = True
    while link is not None and not any(link is each for each in seen):
        yield link, is_given
        seen.append(link)
        wrapped = (link.__cause__, *link.args, vars(link).get("reason"))
        cause = next((each for each in wrapped if isinstance(each, BaseException)), None)
        link, is_given = (link.__context__, False) if cause is None else (cause, True)


def _is_from_a_model(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))
    return "langchain_core.language_models.chat_models" in modules


def _shown_by(error: BaseException) -> Evidence:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & _NEVER_CONNECTED:
        return "refused"
    if status := _http_status(error, kinds):
        return evidence_of_status(status)
    if kinds & {"MCPError", "McpError"}:
        code = getattr(getattr(error, "error", None), "code", None)
        return "lost" if code in _MCP_BROKEN or code == 408 else "refused"
    if kinds & _BROKEN:
        return "lost"
    # A client's own timeout may wrap one that was met while connecting.
    if any("timeout" in kind.lower() for kind in kinds):
        causes = (link for link, is_given in _chain(error, None) if is_given and link is not error)
        return "refused" if "refused" in map(_shown_by, causes) else "lost"
    return "none"


def _http_status(error: Any, kinds: set[str]) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(error, name, None) for name in ("status_code", "http_status", "status")]
    found.append(getattr(response, "status_code", None))
    if isinstance(response, dict):  # botocore
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if kinds & {"HTTPError", "GoogleAPICallError"}:
        found.append(getattr(error, "code", None))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)
