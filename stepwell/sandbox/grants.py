"""The hosts that a skill's `network` lets its commands reach."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from stepwell.config.http import DEFAULT_PORTS, origin
from stepwell.core.addresses import IPAddress, is_public, is_spelt_by
from stepwell.core.errors import InvalidInputError

_AUTHORITY = re.compile(r"([^:\[\]]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")


class Authority(NamedTuple):
    """A host, in the one spelling in which hosts are compared, and its port if it has one."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (text.isascii() and (match := _AUTHORITY.fullmatch(text.lower()))):
            return None
        port = int(match[2]) if match[2] else None
        found = origin("http", match[1].strip("[]"), None)
        if found is None or not (port is None or 0 < port < 2**16):
            return None
        return cls(found.removeprefix("http://").strip("[]"), port)


class Grants:
    def __init__(self, entries: Iterable[str]) -> None:
        self._grants = [_grant(entry) for entry in entries]

    @property
    def hosts(self) -> list[str]:
        return [grant.host for grant in self._grants]

    def allow_host(self, host: str, port: int) -> bool:
        return any(
            host.endswith(granted[1:]) if granted.startswith("*") else host == granted
            for granted in self._hosts_at(port)
        )

    def allow_address(self, address: IPAddress, port: int) -> bool:
        """Whoever runs a granted name's DNS could point it at a private service."""
        return is_public(address) or any(is_spelt_by(address, h) for h in self._hosts_at(port))

    def _hosts_at(self, port: int) -> list[str]:
        is_usual = port in DEFAULT_PORTS.values()
        return [host for host, at in self._grants if at == port or (at is None and is_usual)]


def _grant(entry: str) -> Authority:
    is_wide = entry.startswith("*.")
    # With a label in place of the star, what follows it can only be a name.
    found = Authority.parse(f"x{entry[1:]}" if is_wide else entry)
    if found is None:
        raise InvalidInputError(
            f"{entry!r:.80} in 'network' is no host.",
            'Write it in ASCII with no scheme and no path, as in "api.example.com", '
            '"*.example.org" or "10.0.0.7:8080".',
        )
    return found._replace(host=f"*{found.host[1:]}") if is_wide else found
