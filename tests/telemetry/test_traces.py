"""Traces, as a collector gets them from real processes. The chat model is scripted."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepwell import InvalidInputError
from stepwell.telemetry import otlp, tracing
from tests.support.commands import Command
from tests.support.deployment import Cluster, tenant_of, until
from tests.support.memory_service import connected, served
from tests.support.model_server import MODEL, ModelServer
from tests.support.monitoring import Collector
from tests.support.server import serving, start_server

TRACE, CALLER = "ab" * 16, "cd" * 8
SECRET = "marzipan"

EVERYTHING = """
from opentelemetry import trace

@effect
def pay(what):
    with trace.get_tracer("shop").start_as_current_span("own span"):
        return what

async def look_up(state):
    await recall(state["given"])
    await retrieve("policies", state["given"])
    await chat_model().ainvoke(state["given"])

def act(state):
    ask(state["given"])
    return {"result": pay(state["given"])}

async def delegate(state):
    await call_skill("child", {"given": state["given"]})
"""
GRANTS = 'memory = "read"\nknowledge = ["policies"]'


class TracedCluster(Cluster):
    def environment(self, **settings):
        return super().environment(**settings) | self.collector.environment


@pytest.fixture(scope="module")
def traced_cluster(redis_server, memory_url, tmp_path_factory):
    with Collector() as collector, ModelServer() as model:
        model.script(otherwise=SECRET)
        services = {"redis_url": redis_server.url, "memory_url": memory_url, **model.settings}
        cluster = TracedCluster(tmp_path_factory.mktemp("traced"), **services)
        cluster.collector = collector
        cluster.worker()
        yield cluster
        cluster.close()


@pytest.fixture
async def stack(traced_cluster):
    async with tenant_of(traced_cluster) as stack:
        stack.collector = traced_cluster.collector
        yield stack


def outline(spans, parent="", depth=0):
    """The tree, with each span's children in the order that they began."""
    lines = []
    for span in sorted((s for s in spans if s.parent == parent), key=lambda s: s.start):
        lines += ["  " * depth + span.name, *outline(spans, span.id, depth + 1)]
    return lines


async def test_one_trace_goes_from_a_request_through_a_resume_and_a_child(stack):
    await stack.publish(EVERYTHING, GRANTS, name="parent")
    await stack.publish("def work(state): pass", name="child")
    await stack.app.knowledge.ingest([{"id": SECRET, "text": SECRET}], collection="policies")
    await stack.app.memory.remember(SECRET, user=SECRET)
    async with serving(stack, start_server(stack.cluster)) as server:
        key = await server.key(user=SECRET)
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": f"a={SECRET}"}
        http = await server.client({"x-api-key": key, "accept": "application/json", **headers})
        call = {"name": "parent", "arguments": {"given": SECRET}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        answer = await http.post(f"/mcp?{SECRET}", json=message)
        await http.get("/readyz")
        run = await stack.runs.get(answer.json()["result"]["structuredContent"]["run"])
        assert (await stack.answer(run, SECRET)).status == "succeeded"
        await until(lambda: any(span.name == "POST /mcp" for span in stack.collector.spans))
    spans = await stack.collector.trace_of(run.id, deliveries=3)

    lines = outline(spans, CALLER)
    assert len(lines) == len(spans) and {span.trace for span in spans} == {TRACE}
    assert lines.count("    queue default") == 3
    assert [line for line in lines if "queue" not in line] == [
        "POST /mcp",
        "  submit parent",
        "    deliver parent",
        "      step look_up",
        "        recall",
        "        retrieve policies",
        f"        chat {MODEL}",
        "      step act",
        "    deliver parent",
        "      step act",
        "        effect pay",
        "          own span",
        "      step delegate",
        "      deliver child",
        "        step work",
        "    deliver parent",
        "      step delegate",
    ]
    details = {span.name: span.attributes for span in spans}
    assert details[f"chat {MODEL}"]["gen_ai.usage.input_tokens"] == 100
    assert details["recall"] == details["retrieve policies"] == {"stepwell.found": 1}
    assert not any(span.failed for span in spans)

    collector = stack.collector
    assert not any(word.encode() in body for word in (SECRET, key) for body in collector.bodies)
    assert {span.scope for span in collector.spans} == {"stepwell", "shop"}
    assert collector.paths == {"/v1/traces"}


async def test_an_untraced_producer_still_gets_one_trace_and_a_failure_only_its_class(stack):
    run = await stack.run(f"def step(state): raise KeyError(ask('?') + '{SECRET}')")
    assert SECRET in (await stack.answer(run, "")).error
    spans = await stack.collector.trace_of(run.id, deliveries=2)

    assert len(outline(spans)) == len(spans) == 7
    failed = {span.name.split()[0]: span.attributes["error.type"] for span in spans if span.failed}
    assert failed == {"step": "KeyError", "deliver": "KeyError"}
    assert not any(SECRET.encode() in body for body in stack.collector.bodies)


@pytest.fixture
def own_provider(monkeypatch):
    """As a program sets it, but for one test."""
    provider, provider.exported = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(provider.exported))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    return provider


async def test_a_run_joins_the_current_span_of_a_program(stack, own_provider):
    skill = await stack.publish("def step(state): pass")
    with own_provider.get_tracer("shop").start_as_current_span("checkout"):
        run = await stack.runs.submit(skill)
    submit, checkout = own_provider.exported.get_finished_spans()
    assert (submit.name, submit.parent) == (f"submit {skill}", checkout.context)

    def delivered():
        return [span for span in stack.collector.spans if span.name == f"deliver {skill}"]

    (delivery,) = await until(delivered)
    assert delivery.attributes["stepwell.run"] == run.id
    assert delivery.trace == f"{checkout.context.trace_id:032x}"
    assert delivery.parent == f"{submit.context.span_id:016x}"


async def test_a_run_that_its_producer_did_not_sample_has_no_spans(stack, own_provider):
    dropped, kept = [await stack.publish("def step(state): pass") for _ in range(2)]
    with tracing.current(tracing.start_span("checkout", parent=f"00-{1:032x}-{1:016x}-00")):
        first = await stack.runs.submit(dropped)
    await stack.wait(first)
    await stack.runs.submit(kept)
    await until(lambda: any(span.name == f"deliver {kept}" for span in stack.collector.spans))
    assert not any(first.id in span.attributes.values() for span in stack.collector.spans)


async def test_a_command_sends_its_spans_before_it_exits_as_dotenv_says(stack):
    variables = stack.collector.environment | {"OTEL_SERVICE_NAME": "till"}
    variables["OTEL_BSP_SCHEDULE_DELAY"] = "3600000"
    (stack.folder / ".env").write_text("\n".join(map("=".join, variables.items())))
    skill = await stack.publish("def step(state): pass")
    untraced = Cluster.environment(stack.cluster, tenant=stack.tenant)
    command = Command("run", skill, "--detach", "--json", cwd=stack.folder, environment=untraced)
    spans = await stack.collector.trace_of(command.wait().json["id"], deliveries=1)
    services = {span.name.split()[0]: span.service for span in spans}
    assert (services["submit"], services["deliver"]) == ("till", "stepwell")


@pytest.mark.parametrize("backend", ["edge"], indirect=True)
async def test_the_memory_service_joins_the_trace_of_its_caller(stack, own_provider, index):
    async with served(index) as url, connected(url) as connection:
        with own_provider.get_tracer("shop").start_as_current_span("checkout") as checkout:
            await connection.embedder()
        await until(lambda: len(own_provider.exported.get_finished_spans()) > 1)
    parents = {span.name: span.parent for span in own_provider.exported.get_finished_spans()}
    assert parents.keys() == {"checkout", "GET /v1/embedder"}
    assert parents["GET /v1/embedder"].span_id == checkout.context.span_id


def test_unconfigured_tracing_imports_nothing():
    code = (
        "import sys; from stepwell.telemetry import tracing as t; t.export_if_configured()\n"
        "with t.current(t.start_span('a')): assert not t.current_traceparent()\n"
        "print([name for name in sys.modules if name.startswith('opentelemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.fixture
def asked_for(traced_cluster, monkeypatch):
    for name, value in traced_cluster.collector.environment.items():
        monkeypatch.setenv(name, value)
    yield
    tracing.finish_exporting()


async def test_a_program_without_a_provider_exports_and_keeps_its_global_one(asked_for, stack):
    skill = await stack.publish("def step(state): pass")
    run = await stack.runs.submit(skill)
    assert tracing.is_on() and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    spans = await stack.collector.trace_of(run.id, deliveries=1)
    (submit,) = [span for span in spans if not span.parent]
    assert submit.end > submit.start  # One that a worker makes up has no length.


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_SDK_DISABLED", "True"), ("OTEL_TRACES_EXPORTER", "none")]
)
def test_tracing_can_be_switched_off_again(asked_for, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    tracing.export_if_configured(owns_process=False)
    assert not tracing.is_on()


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", f"{SECRET}@127.0.0.1", "http://host:4318"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"api-key: {SECRET}", "name=value"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "otlp or none"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many", "COUNT_LIMIT must be"),
    ],
)
def test_a_wrong_variable_is_named_and_not_repeated(asked_for, monkeypatch, name, value, remedy):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInputError, match=remedy) as refusal:
        tracing.export_if_configured(owns_process=False)
    assert SECRET not in str(refusal.value)


def without_the_extra():
    """The process is forked from one that may have imported the exporter already."""
    sys.modules.pop("stepwell.telemetry.otlp", None)
    sys.modules["opentelemetry.exporter.otlp.proto.http.trace_exporter"] = None


async def test_without_the_extra_a_command_says_what_to_install(stack):
    worker = stack.worker(prepare=without_the_extra).wait()
    assert worker.code == 1
    assert "pip install '.[otel]'" in worker.stderr and "Traceback" not in worker.stderr


def export_impatiently(variables):
    os.environ.update(variables)
    otlp._CLOSE_SECONDS = 0.1


async def test_a_collector_that_hangs_holds_up_neither_a_run_nor_the_exit(own_stack):
    stack = await own_stack()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        worker = stack.worker(prepare=partial(export_impatiently, variables))
        assert (await stack.run("def step(state): pass")).status == "succeeded"
        worker.send(signal.SIGTERM)
        assert worker.wait().code == 0
    assert "the last spans were not sent" in worker.stderr
