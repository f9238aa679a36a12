"""What an error of Redis means: whether to wait for it to pass, and what to tell a person."""

from redis import exceptions

from stepwell.core.errors import UnavailableError, UnreachableError
from stepwell.db.address import without_credentials
from stepwell.db.pipeline import CannotWaitError, ReplicasAwayError
from stepwell.db.safety import LoneServerError, Requirements, UnsafeError

# ASK is waited out too: while a slot is being moved, a script would find half of its keys.
_OUTAGES = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse),
    *(exceptions.ReadOnlyError, exceptions.AskError, exceptions.TryAgainError),
    *(exceptions.ClusterDownError, ReplicasAwayError),
)
# redis-py has no class for these. With each, what it says of the server, and the remedy.
_PASSING_REPLIES = {
    "BUSY ": ("is held up by a long script", "Wait for that, or end it with `SCRIPT KILL`."),
    "MISCONF ": ("cannot write to its disk", "Make room there, and read its log."),
    "NOREPLICAS ": ("has fewer replicas than its `min-replicas-to-write`", "Bring one back."),
    "UNBLOCKED ": ("has become a replica", "Check that STEPWELL_REDIS_URL leads to the primary."),
    "WAIT cannot be used with replica": ("is a replica", "Set STEPWELL_REDIS_URL to the primary."),
    "max number of clients": ("has too many clients", "Raise its `maxclients`."),
}
_CHECK_IT = "Check that it runs and that STEPWELL_REDIS_URL is right; `stepwell doctor` tests it."
# How Redis 7.0, and later ones, say NOPERM from inside a script.
_DENIALS_IN_SCRIPTS = ("The user executing the script", "ACL failure in script")


def is_denial(error: exceptions.RedisError) -> bool:
    """Whether the user lacks a permission."""
    is_inside = str(error).startswith(_DENIALS_IN_SCRIPTS)
    return is_inside or isinstance(error, exceptions.NoPermissionError)


def may_pass(error: exceptions.RedisError, *, is_worker: bool) -> bool:
    """Whether the command is to be sent again. Only a worker waits for an operator to act."""
    if is_denial(error) or isinstance(error, exceptions.AuthenticationError | CannotWaitError):
        return is_worker
    if isinstance(error, LoneServerError):
        return not is_worker  # Its new work is a schedule's, and other timers wait behind that.
    return isinstance(error, _OUTAGES) or str(error).startswith(tuple(_PASSING_REPLIES))


def is_of_the_server(error: exceptions.RedisError) -> bool:
    """Whether the server's state or settings are the cause, and not the command."""
    is_lasting = isinstance(error, exceptions.OutOfMemoryError | UnsafeError)
    return is_lasting or may_pass(error, is_worker=True)


def explained(
    error: exceptions.RedisError, url: str, requirements: Requirements | None
) -> UnavailableError:
    if isinstance(error, exceptions.OutOfMemoryError):
        return UnavailableError(
            "Redis is full, so nothing was written.",
            "Raise its maxmemory, lower STEPWELL_RETENTION_DAYS or delete old threads, then try "
            "again.",
        )
    state, remedy = _state(error, url, requirements)
    kind = UnreachableError if remedy == _CHECK_IT else UnavailableError
    return kind(f"Redis at {without_credentials(url)} {state}.", remedy)


def _state(
    error: exceptions.RedisError, url: str, requirements: Requirements | None
) -> tuple[str, str]:
    if isinstance(error, UnsafeError):
        return str(error), "To take runs on it all the same, set STEPWELL_ALLOW_UNSAFE_REDIS=1."
    if is_denial(error):
        acl = requirements.acl if requirements else "~PREFIX:* &PREFIX:* +@all"
        return f"denies its user what Stepwell needs ({error})", f"Run `ACL SETUSER NAME {acl}`."
    if isinstance(error, ReplicasAwayError):
        return (
            f"lacks a replica: {error}, so a failover could lose it",
            "Bring the replica back, or if it is gone for good, lower STEPWELL_REDIS_REPLICAS "
            "(to 0 if none is left).",
        )
    if isinstance(error, CannotWaitError):
        return (
            f"refuses to wait for its replicas ({error}), so a failover could lose runs",
            "Grant its user `+wait`, or accept that with STEPWELL_REDIS_REPLICAS=0.",
        )
    for code, (state, remedy) in _PASSING_REPLIES.items():
        if str(error).startswith(code):
            return f"answers {code.split()[0]}: it {state}" if code.isupper() else state, remedy
    cause = f"cannot be reached ({error})"
    if isinstance(error, exceptions.AuthenticationError):
        cause = f"refused the credentials ({error})"
    elif isinstance(error, exceptions.AskError) and "+cluster://" not in url:
        cause = "is a Cluster, whose URL begins redis+cluster://"
    return cause, _CHECK_IT
