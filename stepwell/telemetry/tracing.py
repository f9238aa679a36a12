"""OpenTelemetry spans. Until tracing is configured they do nothing, and import nothing.

A span holds names from code, ids and numbers. It never holds an error's words, which may quote a
user or a key.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Literal

import structlog

from stepwell.core.errors import InvalidInputError
from stepwell.core.process import exiting

if TYPE_CHECKING:
    from opentelemetry import trace
    from opentelemetry.context import Context

    from stepwell.telemetry.otlp import Provider

log = structlog.get_logger()

Attributes = Mapping[str, str | int | float | bool]
Kind = Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]

_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)
_HEADER = "traceparent"

_exporting: Provider | None = None


def export_if_configured(service: str = "stepwell", *, owns_process: bool = True) -> None:
    """Export spans if the OTEL_* variables ask. In a process of ours, a skill's own go too."""
    global _exporting
    if _exporting is None and _is_asked_for() and _hosts_provider() is None:
        try:
            from stepwell.telemetry.otlp import open_provider
        except ModuleNotFoundError:
            raise InvalidInputError(
                "An OTEL_* variable asks for traces, which need Stepwell's otel extra.",
                "In a clone of Stepwell, run  pip install '.[otel]'  or else set "
                "OTEL_TRACES_EXPORTER=none.",
            ) from None
        _exporting = open_provider(service, is_global=owns_process)
        atexit.register(finish_exporting)
        exiting.chores.append(finish_exporting)


def export_as_guest() -> None:
    """Export from a user's program, whose variables may be meant for a later provider."""
    try:
        export_if_configured(owns_process=False)
    except InvalidInputError as error:
        log.warning("no spans are exported", cause=str(error))


def finish_exporting() -> None:
    global _exporting
    provider, _exporting = _exporting, None
    if provider:
        provider.close()


def is_on() -> bool:
    return _provider() is not None


class Span:
    """An OpenTelemetry span. While tracing is off, it wraps nothing."""

    def __init__(self, inner: trace.Span | None = None) -> None:
        self.inner = inner

    @property
    def traceparent(self) -> str | None:
        """What another process needs to go on from this span."""
        if self.inner is None or not (ids := self.inner.get_span_context()).is_valid:
            return None
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def set(self, attributes: Attributes) -> None:
        if self.inner:
            self.inner.set_attributes(attributes)

    def rename(self, name: str) -> None:
        if self.inner:
            self.inner.update_name(name)

    def fail(self, cause: BaseException | str) -> None:
        if self.inner:
            from opentelemetry.trace import StatusCode

            self.set({"error.type": cause if isinstance(cause, str) else type(cause).__name__})
            self.inner.set_status(StatusCode.ERROR)

    def end(self, at: float | None = None) -> None:
        if self.inner:
            self.inner.end(_nanoseconds(at))


_NO_SPAN = Span()


def start_span(
    name: str,
    attributes: Attributes | None = None,
    *,
    kind: Kind = "INTERNAL",
    parent: str | None = None,
    at: float | None = None,
) -> Span:
    """Start a span under the current one, or under `parent`. An invalid one starts a trace."""
    if (provider := _provider()) is None:
        return _NO_SPAN
    from opentelemetry.trace import SpanKind

    context = None if parent is None else _context_of(parent)
    tracer = provider.get_tracer("stepwell")
    return Span(
        tracer.start_span(name, context, SpanKind[kind], attributes, start_time=_nanoseconds(at))
    )


def current(
    span: Span, *, no_fault: tuple[type[Exception], ...] = ()
) -> AbstractContextManager[Span]:
    """Make it the parent of the block's spans, and end it with the block."""
    return nullcontext(span) if span.inner is None else _current(span, span.inner, no_fault)


def current_traceparent() -> str | None:
    if not is_on():
        return None
    from opentelemetry.trace import get_current_span

    return Span(get_current_span()).traceparent


@contextmanager
def _current(
    span: Span, inner: trace.Span, no_fault: tuple[type[Exception], ...]
) -> Iterator[Span]:
    from opentelemetry.trace import use_span

    with use_span(inner, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except Exception as error:
            if not isinstance(error, no_fault):
                span.fail(error)
            raise


def _is_asked_for() -> bool:
    def given(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    is_off = given("OTEL_SDK_DISABLED") == "true" or given("OTEL_TRACES_EXPORTER") == "none"
    return any(map(given, _SWITCHES)) and not is_off


def _provider() -> trace.TracerProvider | None:
    return _hosts_provider() or _exporting


def _hosts_provider() -> trace.TracerProvider | None:
    """The global one. A program that has not even imported the API cannot have set it."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else provider


def _context_of(traceparent: str) -> Context:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({_HEADER: traceparent})


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1e9)
