"""The recipe for a passthrough pool, as tds 0.1 gave it to users. It must keep working."""

from datetime import datetime
from typing import Any

from celery import Celery, current_task, signals

POOLS = {"celery": "emails"}  # The tds pool for each Celery queue.


def route(
    name: str, args: Any, kwargs: Any, options: dict[str, Any], **_: Any
) -> dict[str, str] | None:
    queue = options["queue"].name if "queue" in options else "celery"
    parent = (current_task and current_task.request.headers) or {}
    domain = (options.get("headers") or {}).get("domain") or parent.get("tds-domain")
    if not domain or queue not in POOLS:
        return None
    key = f"{domain}.{POOLS[queue]}.default"
    return {"exchange": "tds.tasks", "routing_key": key, "queue": queue}


def wait_in_tds(exchange: str, headers: dict[str, Any], **_: Any) -> None:
    if exchange == "tds.tasks" and headers.get("eta"):
        eta = datetime.fromisoformat(headers["eta"])
        headers["tds-not-before"] = str(int(eta.timestamp() * 1000))


def install(app: Celery) -> None:
    app.conf.task_routes = [route]
    app.conf.broker_transport_options["confirm_publish"] = True
    signals.before_task_publish.connect(wait_in_tds)
