"""The program in docs/tracing.md, with a collector on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import SDK, eventually


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("arguments", [[], ["--processes", "1"]])
def test_one_trace_runs_from_the_clients_span_to_the_handlers(system, collector, arguments):
    system.start(SDK.parent / "tools/scripts/doc-examples", system.dir).succeeds()
    system.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    system.env["OTEL_BSP_SCHEDULE_DELAY"] = "50"
    system.serve()
    system.worker("traced_mail:app", *arguments)
    system.python("traced_mail.py").succeeds()

    parents = {
        "checkout": None,
        "task mail": "checkout",
        "submit mail": "task mail",
        "wait mail": "task mail",
        "attempt mail": "task mail",
        "render letter": "attempt mail",
    }
    eventually(lambda: {span.name for span in collector.spans} == set(parents), "every span")
    names = {span.span_id: span.name for span in collector.spans}
    assert {span.name: names.get(span.parent_span_id) for span in collector.spans} == parents
    assert len({span.trace_id for span in collector.spans}) == 1
