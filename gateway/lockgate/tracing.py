"""OpenTelemetry spans, when an OTLP endpoint is set. Otherwise the SDK is not even imported."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from lockgate.errors import GatewayError

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_tracer: "Tracer | None" = None
_NO_SPAN = nullcontext()


def start_tracing() -> None:
    global _tracer
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ.setdefault("OTEL_SERVICE_NAME", "lockgate")
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        _tracer = provider.get_tracer("lockgate")


def request_span(api: str, request_id: str, headers: Iterable[tuple[bytes, bytes]]) -> AbstractContextManager[None]:
    if _tracer is None:
        return _NO_SPAN
    carrier = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
    return _span(_tracer, api, {"lockgate.request_id": request_id}, carrier)


def attempt_span(backend: str, replica: str) -> AbstractContextManager[None]:
    if _tracer is None:
        return _NO_SPAN
    return _span(_tracer, "engine attempt", {"lockgate.backend": backend, "lockgate.replica": replica}, None)


@contextmanager
def _span(
    tracer: "Tracer", name: str, attributes: Mapping[str, str], carrier: Mapping[str, str] | None
) -> Iterator[None]:
    from opentelemetry.propagate import extract
    from opentelemetry.trace import SpanKind, StatusCode

    parent, kind = (None, SpanKind.CLIENT) if carrier is None else (extract(carrier), SpanKind.SERVER)
    # An error's message can quote the request, so only its code is recorded.
    with tracer.start_as_current_span(
        name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", error.code if isinstance(error, GatewayError) else type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
