"""docs/token-limit.md as printed, against a stand-in for the provider."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import SDK, eventually


class Provider(BaseHTTPRequestHandler):
    """It refuses the first call. A prompt is the number of tokens that its answer takes."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tokens = int(body["messages"][0]["content"])
        self.server.calls.append(time.monotonic())
        is_first = len(self.server.calls) == 1
        self.send_response(429 if is_first else 200)
        self.send_header("Retry-After", "2")
        self.end_headers()
        answer = {"usage": {"total_tokens": tokens}, "choices": [{"message": {"content": "hi"}}]}
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_guide_backs_off_keeps_a_quota_and_counts_tokens(system, provider):
    subprocess.run([SDK.parent / "tools/scripts/doc-examples", system.dir], check=True)
    system.serve((system.dir / "tokens.toml").read_text())
    url = f"http://127.0.0.1:{provider.server_port}/"
    system.worker("llm:app", MODEL_URL=url, MODEL="m", MODEL_KEY="k", no_proxy="*")

    def pool():
        return json.loads(system.tds("status", "llm", "--json"))["pools"][0]

    def units():
        return {usage["domain"]: usage["units"] for usage in pool()["usage"]["domains"]}

    def reasons():
        listed = [domain["backlog"] for domain in pool()["domains"] if domain["backlog"]]
        return {backlog["domain"]: backlog["waits_for"] for backlog in listed}

    assert system.python("llm.py", "acme", "120").succeeds() == "hi\n"
    assert provider.calls[1] - provider.calls[0] >= 2

    assert system.python("llm.py", "trial", "5000").succeeds() == "hi\n"
    system.python("llm.py", "trial", "1")
    eventually(lambda: reasons() == {"trial": "cost-limit"}, "the quota to hold")
    assert system.python("llm.py", "enterprise", "30").succeeds() == "hi\n"
    eventually(lambda: units() == {"acme": 120, "trial": 5000, "enterprise": 30}, "the usage")
