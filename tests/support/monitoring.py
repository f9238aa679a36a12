"""Reading metrics as Prometheus does, and receiving spans as a collector does."""

import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from prometheus_client.parser import text_string_to_metric_families

from tests.support.deployment import PATIENCE, until


class Page:
    def __init__(self, response):
        assert response.status_code == 200, response.text
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = response.text
        self.families = list(text_string_to_metric_families(self.text))

    def __call__(self, name, **labels):
        """The sum of the samples that have these labels, or None without any."""
        values = [
            sample.value
            for family in self.families
            for sample in family.samples
            if sample.name == f"stepwell_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


async def get(url, **options):
    async with httpx.AsyncClient(timeout=PATIENCE, verify=False, trust_env=False) as http:
        return await http.get(url, **options)


async def probes_of(command):
    """Their URL, for a command with `--port 0`."""
    found = await until(lambda: re.search(r'"url": "(http[^"]+)"', command.stderr), "the probes")
    return found[1]


async def probed_worker(stack, *arguments, **options):
    """A worker, with the `url` of its probes."""
    worker = stack.worker(*arguments, "--port", 0, **options)
    worker.url = await probes_of(worker)
    return worker


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    service: str
    scope: str
    attributes: dict
    failed: bool
    start: int
    end: int


class Collector(ThreadingHTTPServer):
    """OTLP over HTTP, on loopback."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        self.spans, self.bodies, self.paths = [], [], set()

    async def trace_of(self, run, *, deliveries):
        """The spans of the run's trace, once that many deliveries have ended."""

        def arrived():
            own = [span for span in self.spans if span.attributes.get("stepwell.run") == run]
            names = [span.name.split()[0] for span in own]
            return "submit" in names and names.count("deliver") >= deliveries and own

        (trace,) = {span.trace for span in await until(arrived, "the run's spans")}
        return [span for span in self.spans if span.trace == trace]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.paths.add(self.path)
        self.server.bodies.append(body)
        if self.path == "/v1/traces":
            self.server.spans += list(_spans(ExportTraceServiceRequest.FromString(body)))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def _spans(request):
    for resource in request.resource_spans:
        service = _values(resource.resource.attributes)["service.name"]
        for scope in resource.scope_spans:
            for span in scope.spans:
                yield Span(
                    span.name,
                    *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                    *(service, scope.scope.name, _values(span.attributes)),
                    span.status.code == Status.STATUS_CODE_ERROR,
                    *(span.start_time_unix_nano, span.end_time_unix_nano),
                )


def _values(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}
