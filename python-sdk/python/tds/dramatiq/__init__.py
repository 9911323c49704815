"""Shares a Dramatiq app's workers fairly between tenants. docs/dramatiq.md is the guide.

dramatiq.set_broker(tds.dramatiq.Broker(url="amqp://localhost"))

with tds.domain("acme"):
    send_email.send(to)
"""

from .._frameworks.internals import UnsupportedVersion
from .._frameworks.names import pool_name
from .._frameworks.returns import NotCompleted
from ._broker import Broker

__all__ = ["Broker", "NotCompleted", "UnsupportedVersion", "pool_name"]
