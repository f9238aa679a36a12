"""The service's admin API. Whatever changes something is an effect, so no replay repeats it."""

from typing import Any, TypedDict

import httpx

from stepwell import effect

# Loading the certificates takes longer than a request does.
_TLS = httpx.create_ssl_context(trust_env=False)


class Instance(TypedDict):
    release: str
    error: str | None


class MigrationConflictError(Exception):
    def __init__(self, message: str, schema: int) -> None:
        super().__init__(message)
        self.schema = schema
        """The version of the schema that the release needs."""


async def health(url: str) -> dict[str, Instance]:
    return dict(await _request("GET", f"{url}/health"))


# After a crash in the middle of this call, a person decides whether to make it again.
@effect
async def take_snapshot(url: str) -> str:
    return str(await _request("POST", f"{url}/snapshots", {}))


# Asking for a release or a schema twice does no harm, so such a call is simply made again.
@effect(idempotent=True)
async def deploy(url: str, release: str, instances: list[str]) -> None:
    await _request("PUT", f"{url}/release", {"release": release, "instances": instances})


@effect(idempotent=True)
async def migrate(url: str, schema: int) -> None:
    await _request("PUT", f"{url}/schema", {"schema": schema})


async def _request(method: str, url: str, body: object = None) -> Any:
    async with httpx.AsyncClient(timeout=60, trust_env=False, verify=_TLS) as http:
        response = await http.request(method, url, json=body)
    if response.status_code == httpx.codes.CONFLICT:
        raise MigrationConflictError(**response.json())
    return response.raise_for_status().json()
