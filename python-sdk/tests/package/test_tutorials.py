"""The tutorials, and the guides that follow on from them, do what their pages show.

Each `$ ` command of a page's console blocks is run, and must print the lines below it. There "…"
stands for any text. In the output of `tds`, and in times, a number stands for any number.
"""

import glob
import re
import shlex
import signal
import sys
from fnmatch import fnmatchcase

import pytest

from support import BUILD, SDK, TDS, System, eventually

REPOSITORY = SDK.parent
PROGRAMS = {
    "tds dev": [TDS, "dev", "--port", "0", "--listen", "127.0.0.1:0"],
    "tds": [TDS],
    "python": [sys.executable],
    "cargo run --quiet": [BUILD / "examples/tutorial"],
}
STAYS_RUNNING = re.compile(r"tds dev|python -m tds worker .*|cargo run --quiet work")
REPORTS_WITH_A_LAG = re.compile(r"tds (status|doctor|task show) .*")


def blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def steps(page):
    """Each command, with what the page shows below it."""
    transcript = "".join(blocks(page, "console"))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]]


def agrees(command, shown, printed):
    varying = r"\d[\d.,]*( (µs|ms|s|min)\b)?" if command.startswith("tds") else r"\d+\.\d s"

    def outline(text):
        return " ".join(re.sub(varying, "0", text).split()).replace("tasks", "task")

    pattern = "*".join(glob.escape(part.strip()) for part in outline(shown).split("…"))
    return fnmatchcase(outline(printed), pattern)


def run(reader, command, shown):
    program = next(program for program in PROGRAMS if command.startswith(program))
    argv = PROGRAMS[program] + shlex.split(command.removeprefix(program))
    process = reader.start(*argv)
    if STAYS_RUNNING.fullmatch(command):
        eventually(lambda: agrees(command, f"… {shown} …", process.output), shown)
    elif REPORTS_WITH_A_LAG.fullmatch(command):
        eventually(lambda: agrees(command, shown, reader.start(*argv).succeeds()), shown)
    else:
        assert agrees(command, shown, process.succeeds()), f"$ {command}\n{process.output}"
    return process


def follow(reader, page_steps):
    for command, shown in page_steps:
        run(reader, command, shown)


class DevBroker:
    """Step 1 of both tutorials. They share it, because starting a broker is their largest cost."""

    def __init__(self, terminal):
        command, shown = steps("tutorial.md")[0]
        assert steps("tutorial-rust.md")[0] == [command, shown]
        self.process = run(terminal, command, shown)

    def vhost(self):
        url = re.search(r"^amqp://\S+", self.process.output, re.MULTILINE)[0]
        return {"url": url, "name": "/", "management": None}


@pytest.fixture(scope="module")
def dev_broker(module_system):
    broker = DevBroker(module_system)
    yield broker
    broker.process.signal(signal.SIGINT)
    broker.process.succeeds()


@pytest.fixture
def reader(dev_broker, tmp_path):
    """The reader's other terminals, in a folder that has the pages' files."""
    reader = System(dev_broker, tmp_path)
    reader.start(REPOSITORY / "tools/scripts/doc-examples", tmp_path).succeeds()
    yield reader
    reader.close()


def test_the_python_tutorial_and_the_guides_that_continue_it(reader):
    follow(reader, steps("tutorial.md")[1:])

    # The guide begins where step 4 ended.
    reader.tds("domain", "unset", "globex")
    reader.python("acme_report.py").succeeds()
    follow(reader, steps("noisy-tenant.md"))
    follow(reader, steps("why-waiting.md"))
    reader.tds("config", "check", reader.dir / "production.toml")


def test_the_rust_tutorial(reader):
    example = (REPOSITORY / "dispatcher/examples/tutorial.rs").read_text()
    _comment, program = example.split("\n\n", 1)
    assert "\n".join(blocks("tutorial-rust.md", "rust")) == program

    follow(reader, steps("tutorial-rust.md")[1:])
