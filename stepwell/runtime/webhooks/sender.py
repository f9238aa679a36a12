"""One POST to an address that was checked, signed as in Standard Webhooks (standardwebhooks.com).

It goes through httpx's bare transport, which follows no redirect, keeps no cookie, takes no proxy
from the environment and logs no URL.
"""

import asyncio
import base64
import hmac
import ipaddress
import socket
import ssl
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx

from stepwell.config.http import WebhookSettings, signing_keys
from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.runtime.runs.webhook_targets import Target

NO_SECRET = (
    "Webhooks cannot be signed, so none is sent.",
    "Set STEPWELL_WEBHOOK_SECRET on the workers.",
)

_ADDRESSES = 3
_THREADS = 16


class Sender:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        # Not the loop's own threads: a slow name server would keep those from reaching Redis.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="webhooks")

    async def post(self, target: Target, webhook_id: str, body: bytes) -> int:
        """The reply's status. Its body is never read, and no error quotes any part of it."""
        target.require_listed(self._settings)
        if self._settings.webhook_secret is None:
            raise InvalidInputError(*NO_SECRET)
        keys = signing_keys(self._settings.webhook_secret)
        headers = {"content-type": "application/json", "user-agent": "stepwell"}
        headers |= signed_headers(webhook_id, int(time.time()), body, keys)
        seconds = self._settings.webhook_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await self._post(target, _request(target, headers, body))
        except (TimeoutError, httpx.TimeoutException):
            cause = f"gave no reply in {seconds:g} s"
        except (httpx.ConnectError, httpx.ProxyError, socket.gaierror) as error:
            cause = f"cannot be reached ({str(error) or type(error).__name__:.200})"
        except (httpx.TransportError, OSError):
            cause = "broke off, or did not reply in HTTP"
        raise UnavailableError(f"{target.origin} {cause}.", "Check the receiver.")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _post(self, target: Target, request: httpx.Request) -> int:
        if self._settings.webhook_proxy:
            return await self._send(request)  # The proxy resolves the name, so it must check.
        *firsts, last = addresses = (await self._addresses(target))[:_ADDRESSES]
        # The name is not resolved again, since a second answer could differ from the first.
        request.extensions["sni_hostname"] = target.host
        share = self._settings.webhook_timeout_seconds / len(addresses)
        request.extensions["timeout"] = {"connect": share}
        for address in firsts:
            request.url = request.url.copy_with(host=address)
            try:
                return await self._send(request)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        request.url = request.url.copy_with(host=last)
        return await self._send(request)

    async def _addresses(self, target: Target) -> list[str]:
        found = await asyncio.wrap_future(
            self._threads.submit(
                socket.getaddrinfo, target.host, target.port, type=socket.SOCK_STREAM
            )
        )
        addresses = dict.fromkeys(ipaddress.ip_address(each[4][0]) for each in found)
        if allowed := [str(each) for each in addresses if target.may_be_at(each, self._settings)]:
            return allowed
        raise InvalidInputError(
            f"{target.host} resolves to no public address.",
            "If a private one is meant, add its network to STEPWELL_WEBHOOK_NETWORKS on the "
            "workers.",
        )

    async def _send(self, request: httpx.Request) -> int:
        context = await asyncio.wrap_future(self._threads.submit(_tls_context))
        proxy = self._settings.webhook_proxy
        async with httpx.AsyncHTTPTransport(verify=context, proxy=proxy) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
        return response.status_code


def _request(target: Target, headers: dict[str, str], body: bytes) -> httpx.Request:
    url = target.url
    bare = url.copy_with(userinfo=b"", fragment=None)
    request = httpx.Request("POST", bare, headers=headers, content=body)
    if url.userinfo:
        return next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
    return request


@cache
def _tls_context() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise InvalidInputError(
            f"The certificates cannot be read: {error}.", "Check SSL_CERT_FILE on the workers."
        ) from None


def signed_headers(webhook_id: str, at: int, body: bytes, keys: Iterable[bytes]) -> dict[str, str]:
    """One signature for each key, so that a receiver may know the old secret or the new."""
    content = f"{webhook_id}.{at}.".encode() + body
    digests = (base64.b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": webhook_id,
        "webhook-timestamp": str(at),
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }
