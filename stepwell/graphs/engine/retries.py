"""What a retry may do afresh. A mere replay meets every recorded error and reply again."""

from collections.abc import Container, Iterator
from dataclasses import replace

from langgraph.errors import GraphBubbleUp

from stepwell.graphs.host import ACTING, Entry
from stepwell.graphs.journal.attempt import Attempt, Footprint

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)
"""What code raises when an answer is not of the shape that it expects."""


async def before_next_try(attempt: Attempt) -> None:
    """For a step that its retry policy tries again."""
    attempt.calls.release_all(attempt.holder)
    attempt.calls.failures_met.subtract(
        each.key for each in attempt.trail if each.error is not None
    )
    await _reopen(attempt, by_operator=False)


async def after_failed_run(attempt: Attempt) -> bool:
    """For a top-level step that did not finish, and that an operator may retry.

    True if an operator just has, and the step only met its old error or answer again.
    """
    retries, causes = attempt.host.retries, list(_behind(attempt.ended_by, implied=False))
    met = [each for each in attempt.trail if each.error is not None and _has(causes, each.error)]
    errors = (entry for each in met if (entry := _entry(attempt, each)) and entry.failures)
    is_old = any(entry.retries < retries for entry in errors)
    if blames_answer(attempt) and (asked := _entry(attempt, attempt.trail[-1])):
        is_old = is_old or bool(retries and asked.former)
        await _write(attempt, [replace(asked, calls=asked.calls + 1, former="")])
    await _reopen(attempt, by_operator=True)
    return is_old


async def after_last_try(attempt: Attempt) -> None:
    """So that the retries of a replay do not make the calls afresh."""
    entries = (entry for entry, _ in _to_blame(attempt, by_operator=False))
    await _write(attempt, [replace(entry, given_up=attempt.depth) for entry in entries])


def blames_answer(attempt: Attempt) -> bool:
    """Whether the step may have failed on the shape of the last answer that it was given."""
    is_last = bool(attempt.trail) and attempt.trail[-1].kind == "question"
    return is_last and isinstance(attempt.ended_by, _MISSHAPEN)


async def _reopen(attempt: Attempt, *, by_operator: bool) -> None:
    changes: dict[str, Entry] = {}
    if by_operator:
        changes |= {entry.id: replace(entry, given_up=1) for entry in _failed_children(attempt)}
    for entry, later in _to_blame(attempt, by_operator=by_operator):
        if 0 < entry.given_up <= attempt.depth or (entry.kind == "child" and not by_operator):
            continue
        changes[entry.id] = _reopened(entry)
        # What the step did about the error, such as reporting it, need not come again.
        for each in filter(None, (_entry(attempt, footprint) for footprint in later)):
            changes.setdefault(each.id, replace(each, passed=True))
    await _write(attempt, list(changes.values()))


def _reopened(entry: Entry) -> Entry:
    if entry.kind == "child":
        return replace(entry, given_up=0)
    if entry.kind == "task":  # It goes on under its number.
        return replace(entry, failures=(), given_up=0)
    afresh = replace(entry, state="ready", result=None, failures=(), given_up=0)
    return replace(afresh, state="started") if entry.cause else afresh


def _to_blame(attempt: Attempt, *, by_operator: bool) -> Iterator[tuple[Entry, list[Footprint]]]:
    """The replies, reads and errors that led to the step's own, each with the calls after it.

    An error that the step caught and then built on, as by paying another way, is part of its path.
    """
    trail, ending = attempt.trail.copy(), attempt.ended_by
    has_failed = isinstance(ending, Exception) and not isinstance(ending, GraphBubbleUp)
    causes = list(_behind(ending, implied=False))
    contexts = list(_behind(ending, implied=True))
    last = {footprint.key: at for at, footprint in enumerate(trail)}
    for at in last.values():
        error, entry = trail[at].error, _entry(attempt, trail[at])
        is_read = entry and entry.is_repeatable and entry.state == "done"
        if entry and (entry.kind == "reply" or is_read):
            if has_failed:
                yield entry, []
        elif entry and error is not None and _has_failed(entry):
            later = [each for each in trail[at + 1 :] if _may_build_on(each, entry)]
            # Caught, and yet a retry has got no further with it.
            is_stuck = by_operator and entry.retries < attempt.host.retries
            may_be_cause = _has(contexts, error) or (
                (is_stuck or not (entry.cause and has_failed))
                and not _went_further_before(attempt, entry, last)
            )
            if _has(causes, error) or (may_be_cause and not later):
                yield entry, [each for each in later if each.kind in ACTING]
                yield from ((inner, []) for inner in _failed_within(attempt, entry))


def _went_further_before(attempt: Attempt, failed: Entry, reached: Container[str]) -> bool:
    """A replay may end in one branch before another has come to what it built on the error."""
    return any(
        entry.kind in ACTING and entry.may_have_acted and entry.within == failed.within
        for entry in list(attempt.host.journal.entries(failed.scope).values())
        if not (entry.id in reached or entry.replaced or entry.passed or entry.is_repeatable)
    )


def _has_failed(entry: Entry) -> bool:
    return entry.state == "failed" or entry.kind in ("child", "task")


def _may_build_on(footprint: Footprint, failed: Entry) -> bool:
    """Not the error of a call that ran beside it, nor what a task beside it has done."""
    is_beside = failed.kind == "task" and footprint.scope != failed.scope
    return footprint.kind != "reply" and footprint.error is None and not is_beside


def _failed_within(attempt: Attempt, tool: Entry) -> Iterator[Entry]:
    """The calls whose error a tool has passed on."""
    entries = attempt.host.journal.entries(tool.scope).values() if tool.kind == "tool" else ()
    for entry in list(entries):
        if entry.within == tool.id and entry.failures[-1:] == tool.failures[-1:]:
            yield entry
            yield from _failed_within(attempt, entry)


def _failed_children(attempt: Attempt) -> Iterator[Entry]:
    failed = (each for each in attempt.trail if each.kind == "child" and each.error is not None)
    return filter(None, (_entry(attempt, footprint) for footprint in failed))


def _behind(error: BaseException | None, *, implied: bool) -> Iterator[BaseException]:
    """The error and its causes. With `implied`, also those in whose handler one was raised."""
    seen: list[BaseException] = []
    waiting = [error]
    while waiting:
        if (each := waiting.pop()) is not None and not _has(seen, each):
            seen.append(each)
            yield each
            waiting += [each.__cause__, each.__context__ if implied else None]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _has(errors: list[BaseException], error: BaseException) -> bool:
    """asyncio makes a new `TimeoutError`, of the same arguments, for one from a thread."""
    is_timeout = type(error) is TimeoutError
    return any(
        each is error or (is_timeout and type(each) is TimeoutError and each.args == error.args)
        for each in errors
    )


def _entry(attempt: Attempt, footprint: Footprint) -> Entry | None:
    return attempt.host.journal.entries(footprint.scope).get(footprint.key)


async def _write(attempt: Attempt, entries: list[Entry]) -> None:
    if entries:
        await attempt.host.journal.write(*entries)
