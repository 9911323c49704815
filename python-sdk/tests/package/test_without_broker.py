"""Checks on arguments and options, eager mode, and testing a handler."""

import asyncio
import math
from dataclasses import dataclass
from datetime import datetime, timedelta

import pydantic
import pytest

import tds
from tds import _native


@pytest.fixture
def app():
    return tds.App(eager=True)


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


def test_type_checkers_know_every_option():
    assert set(tds.Options.__annotations__) == set(_native.option_names())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dealy": 1}, '"dealy" is no option of a task: use domain, id'),
        ({"delay": -1}, "delay must be a timedelta or a number of seconds"),
        ({"delay": "5s"}, "not '5s'"),
        ({"delay": timedelta(days=400)}, "0 to 366 days"),
        ({"not_before": datetime.fromisoformat("2030-01-01")}, "with a time zone"),
        ({"cost": math.nan}, "from 0 to 1000000000000"),
        ({"cost": True}, "cost must be a number"),
        ({"key": "k" * 257}, "1 to 256 bytes"),
        ({"at_most_once": "no"}, "True or False"),
        ({"priority": "urgent"}, "high, default or low"),
        ({"domain": ""}, "the domain"),
        ({"domain": 17}, "a domain must be text"),
        ({"id": ""}, "1 to 255 bytes"),
        ({"headers": {"tds-user": "root"}}, "reserved"),
        ({"headers": {"a": 1}}, "text for names and values"),
        ({"pool": "a.b"}, "the pool"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_given(app, options, reason):
    with pytest.raises(tds.Invalid, match=reason):
        app.task(lambda: None).using(**options)


def test_arguments_that_do_not_fit_are_refused_before_any_task_is_sent(app):
    ran = []

    @app.task
    def resize(url: str, width: float = 200) -> None:
        ran.append(url)

    for call, reason in [
        (lambda: resize.send(1), r"Expected `str`, got `int` - at `\$.url`"),
        (lambda: resize.send(), "url"),
        (lambda: resize.send("a", height=1), "height"),
        (lambda: resize.send("a", math.inf), "width"),
        (lambda: resize.send(object()), "object cannot be written as JSON"),
        (lambda: resize.send_many([("a",), ("b", "c")]), "at index 1"),
        (lambda: resize.send_many(["a"]), "a tuple of arguments"),
    ]:
        with pytest.raises(tds.InvalidArguments, match=reason):
            call()
    assert ran == []


class Login(pydantic.BaseModel):
    hint: str = ""
    token: pydantic.SecretStr | None = None
    score: float | None = None


def test_a_value_that_json_would_change_is_refused(app):
    @app.task
    def take(login: Login | None = None, rest=None):
        return login and login.hint

    for call, reason in [
        (lambda: take.send(Login(token="hunter2")), "SecretStr would arrive as asterisks"),
        (lambda: take.send(Login(score=math.inf)), "Out of range float"),
        (lambda: take.send(rest={"ratio": [math.nan]}), "Out of range float"),
    ]:
        with pytest.raises(tds.InvalidArguments, match=reason):
            call()
    assert take.submit(Login(hint="*" * 10), rest=(1.5, None)).result() == "*" * 10


def test_every_kind_of_parameter_and_default_keeps_its_meaning(app):
    marker = object()

    @app.task
    def mixed(a: int, /, b=marker, *rest: Cat, self: int = None, **more: int) -> str:  # noqa: RUF013
        return repr((a, b is marker or b, rest, self, more))

    for args, kwargs in [((1,), {}), ((1, 2, Cat("c")), {"self": 3, "a": 4}), ((1, marker), {})]:
        assert mixed.submit(*args, **kwargs).result() == mixed(*args, **kwargs)


def test_a_mistake_in_a_definition_names_the_task(app):
    @app.task
    def walk(pet: Cat | Dog) -> None: ...

    @app.task(pool="other")
    def feed(pet: "Missing") -> None: ...  # noqa: F821

    with pytest.raises(tds.Invalid, match="pet of walk cannot travel as JSON"):
        tds.Worker(app)
    with pytest.raises(tds.Invalid, match="annotations of feed.*Missing"):
        feed.send(1)
    with pytest.raises(tds.Invalid, match="two handlers named 'walk'"):
        app.task(name="walk")(print)
    with pytest.raises(tds.Invalid, match="pool='render'"):
        app.task("render")


def test_eager_tasks_run_in_the_call_with_their_domain_and_options(app):
    @app.task
    def child() -> str:
        return f"{tds.current().domain} {tds.current().key}"

    @app.task
    async def parent() -> str:
        return await (await child.using(key="k").asubmit()).aresult()

    async def inside_a_loop():
        return parent.submit().result(), await (await parent.asubmit()).aresult()

    with tds.domain("acme"):
        assert asyncio.run(inside_a_loop()) == ("acme k", "acme k")
        receipt = parent.using(domain="own").submit_for_stream()
    assert [(it.uid, it.output()) for it in app.results()] == [(receipt.uid, "own k")]


def test_an_eager_failure_shows_in_its_handle_or_else_in_the_send(app):
    @app.task
    def divide(a: int) -> int:
        return 1 // a

    assert divide.submit(0).finished().status == "failed"
    with pytest.raises(tds.TaskFailed, match="ZeroDivisionError"):
        divide.send(0)


def test_a_handler_is_tested_with_a_context_of_the_tests_choice(app):
    @app.task(pool="pets")
    async def call(cat: Cat) -> tuple[Cat, str, bool]:
        cx = tds.current()
        cx.report_cost(7)
        if cx.attempt == 1:
            raise tds.Defer(timedelta(minutes=1), hold="key")
        return cat, f"{cx.pool} {tds.current_domain()}", cx.is_cancelled

    first = tds.testing.Attempt()
    with pytest.raises(tds.Defer):
        first.run(call, Cat("a"))
    assert (first.reported_cost, first.holds) == (7, [("key", 60)])

    second = tds.testing.Attempt(domain="acme", attempt=2)
    second.cancel()
    assert asyncio.run(second.arun(call, Cat("a"))) == (Cat("a"), "pets acme", True)
    with pytest.raises(tds.Error, match="only in a running task"):
        tds.current()


def test_a_bad_cost_or_hold_is_refused_with_what_is_allowed():
    with tds.testing.Attempt().active():
        for call, reason in [
            (lambda: tds.current().report_cost(-1), "from 0 to 1000000000000"),
            (lambda: tds.current().hold("host", 1), "key, domain or pool"),
            (lambda: tds.Retry(hold="key"), "needs one"),
            (lambda: tds.Defer(None), "delay must be"),
        ]:
            with pytest.raises(tds.Invalid, match=reason):
                call()
