"""Running programs, and waiting for what they do."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 300


def run(*command: object, given: str = "") -> str:
    """Its output. A failure raises with what it printed."""
    words = [str(word) for word in command]
    ended = subprocess.run(
        words, check=False, input=given, capture_output=True, text=True, timeout=PATIENCE
    )
    if ended.returncode:
        raise RuntimeError(f"{words[0]} {words[1]} failed: {ended.stdout}{ended.stderr}")
    return ended.stdout


@contextmanager
def server(folder: Path, *command: object) -> Iterator[None]:
    with (folder / f"{Path(str(command[0])).name}.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def eventually(what: str, holds: Callable[[], object]) -> None:
    end, failure = time.monotonic() + PATIENCE, None
    while time.monotonic() < end:
        try:
            if holds():
                return
        except (RuntimeError, OSError) as error:
            failure = error
        time.sleep(0.5)
    raise TimeoutError(f"waited in vain for {what}") from failure


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
