"""Real processes on a real broker, for the tests."""

import base64
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

SDK = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("CARGO_TARGET_DIR") or SDK.parent / "target") / "debug"
TDS = os.environ.get("TDS_BIN") or str(BUILD / "tds")
DEADLINE = 90
"""The seconds after which a wait fails. It is far beyond what any needs."""


def eventually(check, what=None):
    """Waits until `check()` is true, and returns its value."""
    end = time.monotonic() + DEADLINE
    while not (value := check()):
        assert time.monotonic() < end, f"gave up waiting for {what or check}"
        time.sleep(0.02)
    return value


def pids_in(file):
    """The process ids that a handler is about to write there."""
    return [int(pid) for pid in eventually(lambda: file.exists() and file.read_text()).split()]


class Broker:
    """The broker at TDS_BROKER, or else a private one. Its virtual hosts go at `close`."""

    def __init__(self):
        program = os.environ.get("TDS_VHOSTS_BIN") or BUILD / "examples/vhosts"
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def vhost(self):
        self._process.stdin.write("\n")
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate(timeout=DEADLINE)


class Process:
    """A program in a process group of its own. `output` has both of its streams."""

    def __init__(self, argv, env, directory):
        self.argv, self.output = [str(word) for word in argv], ""
        self._process = subprocess.Popen(
            self.argv,
            env=env,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self._process.stdout as lines:
            for line in lines:
                self.output += line

    def is_running(self):
        return self._process.poll() is None

    def wait_for(self, text, times=1):
        def is_there():
            has_ended = not self._reader.is_alive()
            found = self.output.count(text) >= times
            assert found or not has_ended, f"it ended without printing {text!r}"
            return found

        eventually(is_there, repr(text))

    def signal(self, number=signal.SIGTERM):
        self._process.send_signal(number)

    def wait(self, seconds=DEADLINE):
        """Its exit status, once all its output is read."""
        status = self._process.wait(seconds)
        self._reader.join(5)
        return status

    def succeeds(self):
        """Its output, once it has exited with 0."""
        assert self.wait() == 0, self.output
        return self.output

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()


class System:
    """A virtual host, a directory, and the processes that a test starts in them."""

    def __init__(self, broker, directory):
        vhost = broker.vhost()
        self._processes = []
        self.url, self.vhost, self.management = vhost["url"], vhost["name"], vhost["management"]
        self.dir = Path(directory)
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("TDS_")},
            "TDS_BROKER": self.url,
            "PYTHONPATH": os.pathsep.join(map(str, [self.dir, SDK / "python", SDK / "tests"])),
            "PYTHONUNBUFFERED": "1",
        }

    def write(self, name, source):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def start(self, *argv, **env):
        self._processes.append(Process(argv, self.env | env, self.dir))
        return self._processes[-1]

    def python(self, *arguments, **env):
        return self.start(sys.executable, *arguments, **env)

    def script(self, source, **env):
        return self.python(self.write(f"script_{len(self._processes)}.py", source), **env)

    def worker(self, app, *arguments, **env):
        """A `python -m tds worker` that has begun to take tasks."""
        worker = self.python("-m", "tds", "worker", app, *arguments, **env)
        worker.wait_for("taking tasks")
        return worker

    def serve(self, config=""):
        """A dispatcher that is ready."""
        file = self.write(f"tds_{len(self._processes)}.toml", config)
        dispatcher = self.start(TDS, "serve", "--config", file, "--listen", "127.0.0.1:0")
        dispatcher.wait_for("ready pools=")
        return dispatcher

    def tds(self, *arguments, input=""):
        """The standard output of a `tds` command that must succeed."""
        done = self._run(*arguments, input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _run(self, *arguments, input=""):
        return subprocess.run(
            [TDS, *arguments],
            env=self.env,
            input=input,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
            check=False,
        )

    def api(self, method, path, body=None):
        """Calls RabbitMQ's management API. `path` follows /api/, and may hold {vhost}."""
        address = urllib.parse.urlsplit(self.url)
        login = urllib.parse.unquote(f"{address.username}:{address.password}")
        request = urllib.request.Request(
            f"{self.management.rstrip('/')}/api/{path.format(vhost=self.vhost)}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": f"Basic {base64.b64encode(login.encode()).decode()}",
                "Content-Type": "application/json",
            },
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.loads(answer.read() or "null")

    def logs(self):
        return "\n".join(f"--- {' '.join(it.argv)}\n{it.output[-6000:]}" for it in self._processes)

    def close(self):
        for process in reversed(self._processes):
            process.kill()
