# mypy: allow-untyped-calls
"""Fails a message that tds gave back, as a worker would have."""

from contextlib import suppress
from typing import Any

from dramatiq import ActorNotFound, DecodeError, Message, MessageProxy
from dramatiq.middleware import Callbacks
from dramatiq.results import ResultFailure, ResultMissing, Results

from .._domain import DEFAULT_DOMAIN, domain
from .._frameworks.returns import ForAWorker, Returned
from .._frameworks.wire import log

FRAMEWORK = "dramatiq"


def fail_if_known(broker: Any, returned: Returned) -> None:
    with suppress(DecodeError):
        if Message.decode(returned.message.native).actor_name not in broker.actors:
            raise ForAWorker
    fail(broker, returned)


def fail(broker: Any, returned: Returned) -> None:
    error = returned.error
    log.warning("the message %r did not complete: %s", returned.id, error)
    with suppress(ActorNotFound, DecodeError), domain(returned.domain or DEFAULT_DOMAIN):
        message: Any = MessageProxy(Message.decode(returned.message.native))
        if returned.has_started and _has_result(broker, message):
            return
        message.stuff_exception(error)
        message.fail()
        # Other middleware would retry it, or expects to have seen it start.
        for middleware in broker.middleware:
            if isinstance(middleware, Results):
                middleware.after_nack(broker, message)
        for middleware in broker.middleware:
            if isinstance(middleware, Callbacks):
                middleware.after_process_message(broker, message, exception=error)


def _has_result(broker: Any, message: Any) -> bool:
    for middleware in broker.middleware:
        if isinstance(middleware, Results):
            with suppress(ResultMissing):
                with suppress(ResultFailure):
                    middleware.backend.get_result(message)
                return True
    return False
