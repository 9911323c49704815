"""The webhook in docs/plans.md does what the page says."""

import hmac
import http.client
import json
import re

from support import SDK


def test_the_billing_webhook_moves_a_customer_between_plans(system):
    system.start(SDK.parent / "tools/scripts/doc-examples", system.dir).succeeds()
    webhook = system.python("billing.py", BILLING_SECRET="example", PORT="0")
    webhook.wait_for("listening on port")
    port = int(re.search(r"listening on port (\d+)", webhook.output)[1])

    def send(secret=b"example", **event):
        body = json.dumps({"type": "subscription.changed", "customer": "acme"} | event).encode()
        connection = http.client.HTTPConnection("127.0.0.1", port)
        signature = hmac.digest(secret, body, "sha256").hex()
        connection.request("POST", "/", body, {"X-Signature": signature})
        status = connection.getresponse().status
        connection.close()
        return status

    def max_running():
        return json.loads(system.tds("domain", "show", "acme", "--json"))["settings"]["max_running"]

    assert send(plan="pro") == 503
    system.serve((system.dir / "plans.toml").read_text())
    assert (send(plan="pro", secret=b"guessed"), max_running()) == (401, 1)
    assert (send(plan="pro"), max_running()) == (204, 20)
    assert (send(plan="platinum"), max_running()) == (422, 20)
    assert (send(type="subscription.ended"), max_running()) == (204, 1)
