"""The pipes between a worker and one of its child processes."""

from multiprocessing.connection import Connection
from typing import Any

import msgspec


class Link:
    """Each message is a word and plain values.

    The parent sends `run` and `stop`. The child sends `ready` once, and then the names of the
    methods that its handler calls on the attempt. `complete` or `fail` is an attempt's last.
    """

    def __init__(self, reading: int, writing: int) -> None:
        self.reader = Connection(reading, writable=False)
        self._writer = Connection(writing, readable=False)

    def send(self, word: str, *values: object) -> None:
        self._writer.send_bytes(msgspec.msgpack.encode((word, values)))

    def receive(self) -> tuple[str, list[Any]]:
        """Raises `EOFError` or `OSError` if the other process is gone."""
        word, values = msgspec.msgpack.decode(self.reader.recv_bytes())
        return word, values

    def close(self) -> None:
        self._writer.close()
        self.reader.close()
