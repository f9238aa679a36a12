"""What `skill.toml` lets a step reach."""

import json
from typing import Literal

from stepwell.core.errors import GrantError
from stepwell.graphs.journal.attempt import Attempt, current_attempt


def require_memory(attempt: Attempt, access: Literal["read", "write"]) -> None:
    if attempt.host.manifest.memory not in (access, "write"):
        raise _refusal(attempt, f"no grant to {access} memory", f'memory = "{access}"')


def require_store(access: Literal["read", "write"]) -> None:
    """`runtime.store` outlives the run, so it is memory too."""
    require_memory(current_attempt("runtime.store"), access)


def require_collection(attempt: Attempt, collection: str) -> None:
    granted = attempt.host.manifest.knowledge
    if collection not in granted:
        line = f"knowledge = {json.dumps([*granted, collection], ensure_ascii=False)}"
        raise _refusal(attempt, f"no grant for collection {collection!r}", line)


def _refusal(attempt: Attempt, cause: str, line: str) -> Exception:
    manifest = f"skills/{attempt.host.run.skill}/skill.toml"
    return attempt.error(f"{cause}.", f"Add  {line}  to {manifest} and publish again.", GrantError)
