# mypy: allow-untyped-calls
"""Publishes to tds with confirms, whatever the app's own connections do."""

import os
from functools import partial
from typing import Any

from celery.exceptions import ImproperlyConfigured
from kombu.connection import Connection
from kombu.exceptions import OperationalError
from kombu.messaging import Producer

from .._frameworks.submitting import await_exchange

# The pools that a child inherits stay here, since closing them would close its parent's.
_pools: dict[tuple[Any, ...], Any] = {}


def is_rabbitmq(connection: Any) -> bool:
    """False for the broker in memory that an app's tests use."""
    kind = connection.transport.driver_type
    if kind not in ("amqp", "memory"):
        raise ImproperlyConfigured(f"tds needs RabbitMQ as Celery's broker, which is {kind}")
    return bool(kind == "amqp")


def publish(app: Any, like: Any, body: Any, **options: Any) -> None:
    """Takes the options of `Producer.publish`, and goes to the broker of the connection `like`."""
    key = (os.getpid(), like.hostname, like.port, like.virtual_host, like.userid)
    pool = _pools.get(key) or _pools.setdefault(key, _new_pool(app, like))
    options.setdefault("retry", app.conf.task_publish_retry)
    options.setdefault("retry_policy", app.conf.task_publish_retry_policy)
    await_exchange(partial(_publish, pool, body, options), OperationalError)


def _publish(pool: Any, body: Any, options: dict[str, Any]) -> None:
    with pool.acquire(block=True) as connection:
        try:
            Producer(connection, auto_declare=False).publish(body, **options)
        except BaseException:
            # A confirm that is still to come would be taken for the next message's.
            connection.collect()
            raise


def _new_pool(app: Any, like: Any) -> Any:
    options = {**like.transport_options, "confirm_publish": True}
    connection = Connection(**{**like.info(), "heartbeat": 0, "transport_options": options})
    return connection.Pool(app.conf.broker_pool_limit)
