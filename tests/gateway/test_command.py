"""`lockgate serve` as a process: its flags, its traces and its shutdown."""

import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lockgate import cli
from tests.support.processes import BIN, Process, free_port
from tests.support.scripted_engine import Gate
from tests.support.waiting import wait_until

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(span for each in export.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def test_a_gateway_started_by_flags_traces_its_requests_and_finishes_them_when_told_to_stop(new_engine, collector):
    engine, port, (endpoint, spans) = new_engine(api_key="engine-key"), free_port(), collector
    env = {"LOCKGATE_API_KEY": "sk-a\n", "LOCKGATE_ENGINE_KEY": "engine-key", "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    headers = {"authorization": "Bearer sk-a", "traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
    engine.answer("Still here", gate=(gate := Gate(after=1)))
    with (
        Process(BIN / "lockgate", "serve", "--model", "m", "--backend", engine.url, "--port", port, env=env) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", verify=False, timeout=60) as client,
        ThreadPoolExecutor() as pool,
    ):
        process.wait_for_http(f"http://127.0.0.1:{port}/readyz")
        assert client.get("/v1/models").status_code == 401
        pending = pool.submit(client.post, "/v1/completions", json={"model": "m", "prompt": "diary"}, headers=headers)
        wait_until(lambda: gate.arrivals)
        process.send(signal.SIGTERM)
        wait_until(lambda: "finishing what has begun" in process.output)
        gate.release()

        assert pending.result().json()["choices"][0]["text"] == "Still here"
        assert process.wait() == 0
        assert {json.loads(line)["level"] for line in process.output.splitlines()} == {"INFO"}

    attempt, request = spans
    assert (request.name, request.trace_id.hex(), attempt.parent_span_id) == ("completions", TRACE_ID, request.span_id)
    assert "diary" not in str(spans)


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--model m --backend http://127.0.0.1:1 --host 0.0.0.0", "LOCKGATE_API_KEY"),
        ("--model m --backend 127.0.0.1:1", "http://HOST:PORT"),
        ("--model m --backend http://127.0.0.1:1/v1", "no path"),
        ("--model m", "go together"),
        ("--config missing.yaml", "No such file"),
    ],
)
def test_a_wrong_command_says_what_to_do(monkeypatch, capsys, flags, why):
    monkeypatch.setattr(sys, "argv", ["lockgate", "serve", *flags.split()])
    monkeypatch.delenv("LOCKGATE_API_KEY", raising=False)
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert why in capsys.readouterr().err
