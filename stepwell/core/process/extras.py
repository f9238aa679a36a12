"""Packages that a plain install leaves out."""

from importlib import import_module
from importlib.util import find_spec

from stepwell.core.errors import InvalidInputError

_TUNE = ("torch", "transformers", "peft", "onnx")
_OTEL = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")


def require_tune_extra(purpose: str) -> None:
    """Refuse without the tune extra. It imports nothing, so that the refusal comes at once."""
    if missing := [name for name in _TUNE if find_spec(name) is None]:
        raise InvalidInputError(
            f"{purpose} needs Stepwell's tune extra, and this Python lacks {', '.join(missing)}.",
            "In a clone of Stepwell, run  pip install '.[tune]'  or  make install-tune.",
        )


def require_otel_extra() -> None:
    try:
        for name in _OTEL:
            import_module(name)
    except ModuleNotFoundError:
        raise InvalidInputError(
            "An OTEL_* variable asks for traces, which need Stepwell's otel extra.",
            "In a clone of Stepwell, run  pip install '.[otel]'  or else set "
            "OTEL_TRACES_EXPORTER=none.",
        ) from None
