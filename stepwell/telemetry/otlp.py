"""Sending spans to a collector, as the standard OTEL_* variables say. It needs the otel extra.

No error repeats a variable's value, since an address or a header may hold a key.
"""

import os
import re
import threading
from typing import Any

import structlog
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from stepwell.core.errors import InvalidInputError

log = structlog.get_logger()

_CLOSE_SECONDS = 2
# They would add spans for every request, some with arguments or errors' words.
_MUTED = ("fastapi", "mcp-python-sdk")
_HEADER = r' *[A-Za-z0-9_.-]+ *=((?![",;\\])[ -~])*'
_URL = r"https?://([^\s/@]+@)?([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/\S*)?"
_FORMS = {
    "ENDPOINT": (_URL, "Write it as http://host:4318."),
    "PROTOCOL": (
        "http/protobuf",
        "Set it to http/protobuf, and use the collector's HTTP port, which is commonly 4318.",
    ),
    # The exporter would log a malformed one in full.
    "HEADERS": (rf"{_HEADER}(,{_HEADER})*,?", "Write it as name=value,name=value."),
}


class Provider(TracerProvider):
    def get_tracer(self, instrumenting_module_name: str, *args: Any, **more: Any) -> trace.Tracer:
        if instrumenting_module_name.partition(".")[0] in _MUTED:
            return trace.NoOpTracer()
        return super().get_tracer(instrumenting_module_name, *args, **more)

    def close(self) -> None:
        """Send the last spans. A collector that is away holds up a command's exit only briefly."""
        sending = threading.Thread(target=self.shutdown, daemon=True)
        try:
            sending.start()
        except RuntimeError:  # From 3.12, Python starts no thread once it has begun to exit.
            self.shutdown()
            return
        sending.join(_CLOSE_SECONDS)
        if sending.is_alive():
            log.warning("the last spans were not sent", remedy="Check the OTLP collector.")


def open_provider(service: str, *, is_global: bool) -> Provider:
    _check_variables()
    try:
        provider = Provider(resource=_resource(service), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise InvalidInputError(
            f"An OTEL_* variable is not valid: {str(error).rstrip('.')}.",
            "Correct it, or remove it.",
        ) from None
    if is_global:
        trace.set_tracer_provider(provider)
    return provider


def _resource(service: str) -> Resource:
    found = Resource.create()
    is_named = not str(found.attributes[SERVICE_NAME]).startswith("unknown_service")
    return found if is_named else found.merge(Resource({SERVICE_NAME: service}))


def _check_variables() -> None:
    if os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() not in ("", "otlp"):
        raise InvalidInputError(
            "OTEL_TRACES_EXPORTER names an exporter that Stepwell lacks.", "Set it to otlp or none."
        )
    for option, (form, remedy) in _FORMS.items():
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{option}", f"OTEL_EXPORTER_OTLP_{option}")
        name = next(filter(os.environ.get, names), None)
        if name and not re.fullmatch(form, os.environ[name].strip()):
            raise InvalidInputError(f"{name} is not in a form that Stepwell can use.", remedy)
