"""Redis key names.

A key is `<prefix>:{<tag>}:<parts>`. All of a tenant's keys share one hash tag, so a script can
change them together, on a Redis Cluster too.
"""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

_is_safe = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch


def encode(text: str) -> str:
    """Make any text safe inside a key: no separator, hash tag or glob character survives."""
    return text if _is_safe(text) else quote(text, safe="", errors="surrogatepass")


def decode(part: str) -> str:
    return unquote(part, errors="surrogatepass")


@dataclass(frozen=True, slots=True)
class Keyspace:
    """The keys that share one hash tag. Scripts get `base` as `KEYS[1]` and build the rest."""

    base: str

    @classmethod
    def of_tenant(cls, prefix: str, tenant: str) -> Self:
        return cls(f"{prefix}:{{t.{encode(tenant)}}}:")

    @classmethod
    def of_deployment(cls, prefix: str) -> Self:
        """What no tenant owns: the skill library and the fleet of workers."""
        return cls(f"{prefix}:{{deployment}}:")

    def key(self, *parts: str) -> str:
        return self.base + ":".join(map(encode, parts))
