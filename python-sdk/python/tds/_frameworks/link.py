"""Makes a framework's worker a plain worker of one pool."""

import json
import os
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable

from .delivery import Delivery, Reply
from .wire import Confirmed, Received, Wire, WireThread, log

_PRESENCE_EVERY = 3.0
_LONGEST_WAIT = 0.5
_MOST_PREFETCH = 65535
_PERSISTENT = 2


class Link(WireThread):
    """Takes a pool's tasks, states the worker's slots, and sends its heartbeats and replies.

    A delivery is acknowledged only once the broker has confirmed its final reply.
    """

    def __init__(
        self,
        connect: Callable[[], Wire],
        pool: str,
        group: str,
        slots: Callable[[], int],
        deliver: Callable[[Delivery], None],
    ) -> None:
        super().__init__(connect, f"take the tasks of the pool {pool}")
        self._pool = pool
        self._group = group
        self._slots = slots
        self._deliver = deliver
        self._host = socket.gethostname()
        self._name = f"{self._host}-{os.getpid()}-{secrets.token_hex(4)}"
        self._is_taking = True
        self._outbox: deque[Reply] = deque()
        self._forget_wire()
        self._start()

    def resume(self) -> None:
        self._is_taking = True
        self._wake()

    def pause(self) -> None:
        """Starts no more tasks, and hands back those that wait. A signal handler may call it."""
        self._is_taking = False
        self._wake()

    def hand_back(self) -> None:
        """Returns with no task waiting, for a framework that has forgotten them."""
        for delivery in list(self._held.values()):
            delivery.hand_back()

    def close(self) -> None:
        """Sends the last replies. A task that is still running goes back as if the worker had died."""
        self.pause()
        super().close()

    def _forget_wire(self) -> None:
        self._held: dict[int, Delivery] = {}
        self._unconfirmed: dict[int, Reply] = {}
        self._refused: list[Reply] = []
        self._published = 0
        self._consumers: list[str] = []
        self._consumed_slots = 0
        self._announced: tuple[int, bool] | None = None
        self._next_presence = 0.0
        self._next_upkeep = 0.0

    def _post(self, reply: Reply) -> None:
        self._outbox.append(reply)
        self._wake()

    def _serve(self, wire: Wire) -> None:
        try:
            signals = wire.subscribe("tds.signals", self._pool)
            while True:
                is_closing = self._closing.is_set()
                self._follow_slots(wire)
                self._keep_up()
                self._send_replies(wire)
                if is_closing and not (self._unconfirmed or self._refused):
                    return self._announce(wire, 0, is_draining=False)
                for event in wire.poll(max(0, self._next_upkeep - time.monotonic())):
                    if isinstance(event, Confirmed):
                        self._hear_confirm(wire, event)
                    elif event.consumer == signals:
                        self._hear_signal(wire, json.loads(event.body))
                    else:
                        self._take(event)
        finally:
            for delivery in self._held.values():
                delivery.lose()
            # After a restart of the broker, a final reply may still come before its delivery is missed.
            self._outbox.extend([*self._unconfirmed.values(), *self._refused])
            self._forget_wire()

    def _follow_slots(self, wire: Wire) -> None:
        slots = min(self._slots(), _MOST_PREFETCH) if self._is_taking else 0
        state = (slots, not slots and bool(self._held))
        if state != self._announced or (any(state) and time.monotonic() >= self._next_presence):
            self._announce(wire, slots, is_draining=state[1])
        if slots != self._consumed_slots:
            while self._consumers:
                wire.cancel(self._consumers.pop())
            self._consumed_slots = slots
            if slots:
                # The broker prefers the first consumer, so a task waits in this worker only if
                # no worker has a free slot. tds decides how much of the second one's room is used.
                queue, spare = f"tds.work.{self._pool}.{self._group}", 3 * slots + 8
                self._consumers.append(wire.consume(queue, slots, priority=1))
                self._consumers.append(wire.consume(queue, min(spare, _MOST_PREFETCH), priority=0))
                self._note_success()
            log.info("tds has %d slots here for the pool %s", slots, self._pool)
        if not slots:
            self.hand_back()

    def _announce(self, wire: Wire, slots: int, *, is_draining: bool) -> None:
        presence = {
            "worker": self._name,
            "host": self._host,
            "pool": self._pool,
            "group": self._group,
            "slots": slots,
            "draining": is_draining,
            "plain": True,
            "consumers": 2,
        }
        self._published += 1
        wire.publish("tds.presence", "", json.dumps(presence).encode())
        self._announced = (slots, is_draining)
        self._next_presence = time.monotonic() + _PRESENCE_EVERY

    def _keep_up(self) -> None:
        now = time.monotonic()
        if now < self._next_upkeep:
            return
        self._outbox.extend(self._refused)
        self._refused.clear()
        for delivery in self._held.values():
            if now >= delivery.next_beat:
                delivery.beat(now)
        self._next_upkeep = min([now + _LONGEST_WAIT, *(d.next_beat for d in self._held.values())])

    def _send_replies(self, wire: Wire) -> None:
        while self._outbox:
            reply = self._outbox.popleft()
            delivery, message = reply.delivery, reply.delivery.message
            if reply.headers is None:
                if not delivery.is_lost:
                    del self._held[message.tag]
                    wire.requeue(message.tag)
            elif reply.is_final or not delivery.is_lost:
                self._published += 1
                if reply.is_final:
                    self._unconfirmed[self._published] = reply
                wire.publish(
                    "",
                    message.reply_to,
                    b"",
                    correlation_id=message.correlation_id,
                    app_id=self._name,
                    delivery_mode=_PERSISTENT,
                    headers=reply.headers,
                )
                delivery.note_written()

    def _hear_confirm(self, wire: Wire, confirm: Confirmed) -> None:
        numbers = [confirm.number]
        if confirm.covers_earlier:
            numbers = [number for number in self._unconfirmed if number <= confirm.number]
        for number in numbers:
            if not (reply := self._unconfirmed.pop(number, None)):
                continue
            if not confirm.is_stored:
                self._refused.append(reply)
            elif not reply.delivery.is_lost:
                self._ack(wire, reply.delivery)

    def _hear_signal(self, wire: Wire, signal: object) -> None:
        if signal == "roll_call":
            self._next_presence = 0.0
        elif isinstance(signal, dict):
            tickets = {f"{ticket:016x}" for ticket in signal.get("stop", ())}
            for delivery in list(self._held.values()):
                if delivery.message.correlation_id in tickets and delivery.withdraw():
                    self._ack(wire, delivery)

    def _ack(self, wire: Wire, delivery: Delivery) -> None:
        del self._held[delivery.message.tag]
        wire.ack(delivery.message.tag)

    def _take(self, message: Received) -> None:
        delivery = Delivery(message, self._post, lambda: self._is_taking)
        self._held[message.tag] = delivery
        self._next_upkeep = min(self._next_upkeep, delivery.next_beat)
        if self._is_taking:
            self._deliver(delivery)
        else:
            delivery.hand_back()
