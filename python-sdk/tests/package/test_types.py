"""What mypy and pyright make of a program that uses the package."""

import os
import re
import sys

import pytest

from support import SDK, Process

PROGRAM = """\
from dataclasses import dataclass
from typing import assert_type

import tds

app = tds.App(name="web")

@dataclass
class Thumbnail:
    url: str

@app.task(pool="render")
def thumbnail(url: str, width: int = 200) -> Thumbnail:
    assert_type(tds.current().attempt, int)
    return Thumbnail(url)

@app.task
async def count(text: str) -> int:
    return len(text)

async def main() -> None:
    assert_type(thumbnail.using(domain="acme", cost=2).submit("a", width=1).result(), Thumbnail)
    assert_type(thumbnail.submit_many([("a",)]), list[tds.Handle[Thumbnail]])
    assert_type(thumbnail("a"), Thumbnail)
    assert_type(await (await count.using(key="k").asubmit("a")).aresult(), int)
    assert_type(await count("a"), int)
    assert_type(tds.testing.Attempt().run(count, "a"), int)
    assert_type(app.results().next().output(Thumbnail), Thumbnail)
    thumbnail.submit(1)  # wrong
    thumbnail.using(domain="acme").send("a", width="wide")  # wrong
    await count.asend()  # wrong
    thumbnail.using(priority="urgent")  # wrong
    thumbnail.using(dealy=1)  # wrong
    thumbnail.submit("a").result().height  # wrong
"""


@pytest.mark.parametrize("checker", [["mypy", "--strict", "--follow-imports=silent"], ["pyright"]])
def test_a_type_checker_finds_the_wrong_calls_and_no_others(tmp_path, checker):
    (tmp_path / "program.py").write_text(PROGRAM)
    source = str(SDK / "python")
    env = os.environ | {"PYTHONPATH": source, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    run = Process([sys.executable, "-m", *checker, "program.py"], env, tmp_path)
    run.wait()
    found = {int(line) for line in re.findall(r"program.py:(\d+):.* error:", run.output)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, run.output
