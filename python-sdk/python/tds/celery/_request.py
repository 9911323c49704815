# mypy: allow-untyped-calls
"""Turns what Celery does with a task into the replies that tds needs.

Celery acknowledges most tasks as they start. Their deliveries stay with the worker all the same,
until the task has ended, and a heartbeat tells tds of the start.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from celery.exceptions import Ignore, Reject, Retry, TaskRevokedError, TimeLimitExceeded
from celery.utils.imports import symbol_by_name
from celery.worker import state
from celery.worker.request import Request
from kombu.transport import pyamqp
from kombu.utils.encoding import safe_repr

from .._domain import domain
from .._frameworks.delivery import Delivery
from ._call import call_in, terms_of
from ._running import REPLY_ADDRESS


class Message(pyamqp.Message):
    """A delivery from tds, as it would have come from Celery's own queue."""

    def __init__(self, delivery: Delivery, queue: str, accept: Any) -> None:
        received = delivery.message
        super().__init__(received.native, accept=accept)
        self.delivery = delivery
        self.has_request = False
        call = call_in(self.headers)
        self.properties.pop("expiration", None)
        self.properties.update(
            correlation_id=self.properties.pop("message_id", None),
            reply_to=call.get("reply_to", ""),
            priority=call.get("priority"),
            **{REPLY_ADDRESS: (received.reply_to, received.correlation_id)},
        )
        self.delivery_info.update(
            exchange=call.get("exchange", ""),
            routing_key=call.get("routing_key", queue),
            redelivered=self.headers.get("tds-attempt", 1) > 1,
        )

    # These matter only for a task that Celery drops as soon as it has read it.

    def ack(self, multiple: bool = False) -> None:
        if not self.has_request and self.properties["correlation_id"] in state.revoked:
            self.delivery.fail("it was revoked, or has expired", is_reported=True)
        else:
            self.reject()

    def reject(self, requeue: bool = False) -> None:
        if self.has_request:
            return
        if requeue:
            self.delivery.defer()
        else:
            reason = "the worker does not know this task, or cannot read it: see its log"
            self.delivery.fail(reason, is_reported=False)

    def requeue(self) -> None:
        self.reject(requeue=True)


class TdsRequest(Request):  # type: ignore[misc]
    """Is mixed into the class of a request that Celery has made, which may be the app's own."""

    _tds_job: Any = None
    """What a pool of processes has made of it, until a child has accepted that."""
    _tds_is_green = False
    _tds_is_accepted = False
    _tds_is_requeued = False
    _tds_revoked: str | None = None

    @staticmethod
    def adopt(request: Any, *, is_held_back: bool) -> None:
        request.__class__ = _mixed_into(request.__class__)
        request.message.has_request = True
        delivery = request.message.delivery
        terms = terms_of(call_in(request.message.headers), request.task)
        delivery.is_repeatable = not terms["at_most_once"]
        delivery.is_held_back = is_held_back

    @property
    def tds_delivery(self) -> Delivery:
        delivery: Delivery = self.message.delivery
        return delivery

    def execute_using_pool(self, pool: Any, **options: Any) -> Any:
        self._tds_is_green = pool.is_green
        if not pool.uses_semaphore:
            return super().execute_using_pool(pool, **options)
        # A child is free, and starts the task before this process hears that it has.
        if not self.revoked():
            self._claim()
        self._tds_job = super().execute_using_pool(pool, **options)
        return self._tds_job

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        if not self._tds_job:
            self._claim()
        self._tds_job, self._tds_is_accepted = None, True
        self.tds_delivery.begin(time_accepted)
        super().on_accepted(pid, time_accepted)

    def on_success(self, failed__retval__runtime: Any, **options: Any) -> None:
        # For a task that failed, this calls `on_failure`, whose ending comes first.
        with self._ending(None):
            super().on_success(failed__retval__runtime, **options)

    def on_failure(self, exc_info: Any, *args: Any, **options: Any) -> None:
        error = exc_info.exception
        is_wrapped = type(error).__name__ == "ExceptionWithTraceback"
        with self._ending(error.exc if is_wrapped else error):
            super().on_failure(exc_info, *args, **options)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if soft:
            super().on_timeout(soft, timeout)
        else:
            with self._ending(TimeLimitExceeded(timeout)):
                super().on_timeout(soft, timeout)

    def cancel(self, pool: Any, *args: Any, **options: Any) -> None:
        """Celery does this at a cold shutdown, and counts on the broker to deliver it again."""
        try:
            super().cancel(pool, *args, **options)
        finally:
            self.tds_delivery.interrupt()

    def recover_from_flush(self) -> None:
        """Celery drops each job that no child has accepted, although a child may already have it."""
        if not (job := self._tds_job):
            return
        if job._write_to is None:
            self.tds_delivery.hand_back(even_if_claimed=True)
        elif job._write_to._is_alive():
            job._cache[job._job] = job
        else:
            self.tds_delivery.interrupt()

    def acknowledge(self) -> None:
        super().acknowledge()
        if not self._tds_is_accepted:
            self._end(None)

    def reject(self, requeue: bool = False) -> None:
        self._tds_is_requeued |= requeue and not self.acknowledged
        super().reject(requeue)
        if not self._tds_is_accepted:
            self._end(Reject("it was rejected before its start"))

    def _announce_revoked(self, reason: str, *args: Any, **options: Any) -> None:
        self._tds_revoked = reason
        with domain(self.message.headers["tds-domain"]):
            super()._announce_revoked(reason, *args, **options)

    def _claim(self) -> None:
        delivery = self.tds_delivery
        if delivery.claim(reports_start=not delivery.is_repeatable):
            return
        # If tds took it back because it was revoked, this records that.
        self.revoked()
        state.reserved_requests.discard(self)
        if state.requests.get(self.id) is self:
            del state.requests[self.id]
        # Each pool drops a task in silence on its own kind of exception.
        raise symbol_by_name("greenlet:GreenletExit") if self._tds_is_green else TaskRevokedError

    @contextmanager
    def _ending(self, error: BaseException | None) -> Iterator[None]:
        """Error callbacks that this process sends belong to the task's domain."""
        try:
            with domain(self.message.headers["tds-domain"]):
                yield
        except BaseException as trouble:
            if self.acknowledged and not self._tds_is_requeued:
                self.tds_delivery.fail(safe_repr(error or trouble), is_reported=False)
            raise
        finally:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        delivery = self.tds_delivery
        if self._tds_is_requeued:
            delivery.defer()
        elif not self.acknowledged:
            delivery.interrupt()
        elif self._tds_revoked:
            delivery.fail(f"it was {self._tds_revoked}", is_reported=True)
        elif error is None or isinstance(error, Retry | Ignore):
            # A retry is a task of its own.
            delivery.complete()
        else:
            delivery.fail(safe_repr(error), is_reported=True)


@lru_cache(maxsize=4096)
def _mixed_into(theirs: type) -> type:
    return type(theirs.__name__, (TdsRequest, theirs), {})
