"""Running `tds dev` for an application's tests."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from contextlib import ExitStack, suppress
from typing import IO, Self

from ._errors import Error
from ._movable import all_moved_to


class DevServer:
    """A real broker and dispatcher on free ports, for the time of a `with` block.

    Meanwhile every `App`, `Client` and `Operator` that exists uses it, and `TDS_BROKER` names it.
    `config` is the dispatcher's configuration file. `folder` keeps the data for a later server.
    It runs `tds dev`, which also ends however this process ends.
    """

    url: str
    """The broker's URL."""
    page: str
    """The URL of the web page, under which the HTTP API also is. It ends with a slash."""

    def __init__(
        self,
        *,
        config: str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        self._arguments = ["dev", "--port=0", "--listen=127.0.0.1:0", "--end-with-stdin"]
        if config is not None:
            self._arguments.append(f"--config={os.fspath(config)}")
        if folder is not None:
            self._arguments += ["--", os.fspath(folder)]
        self._last_words = ""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            stack.enter_context(all_moved_to(self.url))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _start(self, stack: ExitStack) -> None:
        process = stack.enter_context(_spawn(self._arguments))
        assert process.stdout and process.stderr
        log = threading.Thread(target=self._pass_on, args=[process.stderr], daemon=True)
        log.start()
        stack.callback(log.join)
        # A child that a test has forked may hold standard input open.
        stack.callback(process.terminate)
        url, page = process.stdout.readline(), process.stdout.readline()
        if not page:
            log.join()
            raise Error(f"tds dev did not start (exit status {process.wait()}): {self._last_words}")
        self.url, self.page = url.strip(), page.removeprefix("Web page: ").strip()

    def _pass_on(self, log: IO[str]) -> None:
        for line in log:
            self._last_words = line.strip()
            # A test runner may have closed the stream that it captured with.
            with suppress(OSError, ValueError):
                sys.stderr.write(line)


def _spawn(arguments: list[str]) -> "subprocess.Popen[str]":
    # The tds-server package puts it beside Python, which need not be on PATH.
    beside_python = shutil.which("tds", path=sysconfig.get_path("scripts"))
    program = os.environ.get("TDS_BIN") or beside_python or "tds"
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            [program, *arguments],
            env={name: value for name, value in os.environ.items() if name != "TDS_CONFIG"},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        remedy = "install the package tds-server, or set TDS_BIN to the path of tds"
        raise Error(f"cannot run {program!r}: {error.strerror}; {remedy}") from error
