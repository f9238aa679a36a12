"""Logs go to stderr: readable on a terminal, and one JSON object a line anywhere else."""

import logging
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from structlog.processors import CallsiteParameter, CallsiteParameterAdder
from structlog.typing import EventDict, Processor

from stepwell.config.printable import printable

_CHATTY = (
    *("asyncio", "filelock", "hpack", "httpcore", "httpcore2", "httpx", "httpx2"),
    *("huggingface_hub", "markdown_it", "openai", "redis", "urllib3", "uvicorn", "watchfiles"),
    *("uvicorn.access", "uvicorn.error", "mcp", "anthropic", "botocore", "google_genai"),
)
_PACKAGE = Path(__file__).parents[1]
_add_caller = CallsiteParameterAdder([CallsiteParameter.PATHNAME], additional_ignores=[__name__])


def configure_logging(level: str, *, omit: Collection[str] = ()) -> None:
    """Take over the logging of a process that is Stepwell's own.

    `omit` names the lines whose news the command gives in its own words.
    """

    def drop_omitted(_logger: Any, _level: str, event: EventDict) -> EventDict:
        if event.get("event") in omit:
            raise structlog.DropEvent
        return event

    threshold = logging.getLevelNamesMapping()[level.upper()]
    steps = _steps()
    structlog.configure(
        processors=[drop_omitted, *steps],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(_STDERR),
    )
    handler = logging.StreamHandler(_STDERR)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps],
        )
    )
    logging.basicConfig(handlers=[handler], level=threshold, force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(threshold, logging.WARNING))


def ensure_logging() -> None:
    """Divert our lines in a program that has not configured structlog, whose default is stdout.

    The program's own lines, and its standard-library logging, stay as they are.
    """
    if not structlog.is_configured():
        structlog.configure(processors=[_divert_ours, *structlog.get_config()["processors"]])


def _divert_ours(logger: Any, level: str, event: EventDict) -> EventDict:
    if not Path(_add_caller(logger, level, {})["pathname"]).is_relative_to(_PACKAGE):
        return event
    if level not in ("debug", "info"):
        line: Any = event
        for step in _steps():
            line = step(logger, level, line)
        _STDERR.write(line + "\n")
    raise structlog.DropEvent


def _steps() -> list[Processor]:
    terminal = sys.stderr is not None and sys.stderr.isatty()
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
        # Plain tracebacks: richer ones show local variables, which hold secrets and users' data.
        structlog.processors.format_exc_info,
    ]
    if not terminal:
        return [*shared, structlog.processors.JSONRenderer(skipkeys=True)]
    renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    return [*shared, _spell_out_controls, renderer]


def _spell_out_controls(_logger: Any, _level: str, event: EventDict) -> EventDict:
    return {
        key: printable(value) if isinstance(value, str) else value for key, value in event.items()
    }


def write_to_stderr(text: str) -> None:
    """To whatever `sys.stderr` is at the moment: progress displays replace it while they run."""
    # A reader that went away must not fail the step that was logging.
    with suppress(OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def redirect_logs(write: Callable[[str], None]) -> None:
    """From now on `write` gets each line, whole and with its end."""
    _STDERR.write = write


class _Stderr:
    write = staticmethod(write_to_stderr)

    def flush(self) -> None:
        pass


_STDERR: Any = _Stderr()
