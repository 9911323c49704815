"""A program's tasks, and its link to tds."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from . import _native
from ._client import Call, Client
from ._domain import DEFAULT_DOMAIN
from ._errors import Invalid
from ._handlers import Registry, raw_handler
from ._native import Template
from ._options import Options, Seconds
from ._outcomes import Reply
from ._results import Receipt
from ._schedules import Declared, task_keys
from ._stream import Results
from ._task import AsyncTask, Task

if TYPE_CHECKING:
    from ._eager import Eager

P = ParamSpec("P")
R = TypeVar("R")
AnyTask = TypeVar("AnyTask", bound=Task[..., Any])

RawOutput: TypeAlias = bytes | str | Reply | None
RawFunction = TypeVar("RawFunction", bound=Callable[[bytes], RawOutput | Awaitable[RawOutput]])


class TaskDecorator(Protocol):
    @overload
    def __call__(  # pyright: ignore[reportOverlappingOverload]
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App(Client):
    """A `Client` that also knows the program's tasks, so that it can submit and run them.

    With `eager`, which may be changed at any time, each task runs once inside the call that submits
    it, and no broker is used. That is for the application's own tests.
    """

    def __init__(
        self,
        name: str = "python",
        broker: str | Sequence[str] | None = None,
        *,
        timeout: Seconds = 30,
        pack_stream: bool = False,
        eager: bool = False,
    ) -> None:
        super().__init__(name, broker, timeout=timeout, pack_stream=pack_stream)
        self.eager = eager
        self._registry = Registry()
        self._schedules: dict[tuple[str, str], Declared] = {}

    @overload
    def task(  # pyright: ignore[reportOverlappingOverload]
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(
        self, /, *, pool: str = "default", name: str | None = None, **options: Unpack[Options]
    ) -> TaskDecorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        pool: str = "default",
        name: str | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Makes a function a task of `pool`. `options` are the defaults for `Task.using`.

        `name` is the task's type on the wire, and defaults to the function's name. `""` means none.
        """

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            if not callable(function):
                raise Invalid(f"app.task takes a function; for a pool, write pool={function!r}")
            kind = AsyncTask if inspect.iscoroutinefunction(function) else Task
            task_type = function.__name__ if name is None else name
            task: Task[..., Any] = kind(self, function, pool, task_type, options)
            self._registry.add(pool, task_type, task._handler)
            return task

        return register if function is None else register(function)

    def raw(self, *, pool: str, name: str | None = None) -> Callable[[RawFunction], RawFunction]:
        """Makes a function of bytes the handler for the type `name`.

        Without `name`, it takes every task of `pool` that no other handler takes.
        """

        def register(function: RawFunction) -> RawFunction:
            self._registry.add(pool, name, lambda: raw_handler(function))
            return function

        return register

    def schedule(
        self,
        *,
        cron: str | None = None,
        every: Seconds | str | None = None,
        timezone: str | None = None,
        name: str | None = None,
        domain: str | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        overlap: Literal["skip", "allow"] | None = None,
    ) -> Callable[[AnyTask], AnyTask]:
        """Declares a schedule for the task below it, with that task's pool and options.

        It ticks only once an operator has stored it: `python -m tds schedules MODULE:APP`.
        `name` defaults to the function's, and `domain` to the task's or else `default`.
        """
        if (cron is None) == (every is None):
            raise Invalid("a schedule needs either cron= or every=")
        if not isinstance(args, (tuple, list)):
            raise Invalid(f"args must be a tuple, such as (x,), not {type(args).__qualname__}")
        if every is not None and not isinstance(every, str):
            every = f"{_native.seconds('every', every):f}".rstrip("0").rstrip(".") + "s"

        def declare(task: AnyTask) -> AnyTask:
            if not isinstance(task, Task):
                raise Invalid("app.schedule takes a task: write it above @app.task")
            keys = task_keys(task if domain is None else task.using(domain=domain), self.name)
            keys |= {"cron": cron, "every": every, "timezone": timezone, "overlap": overlap}
            keys["name"] = task._function.__name__ if name is None else name
            keys["domain"] = keys["domain"] or DEFAULT_DOMAIN
            if (which := (keys["domain"], keys["name"])) in self._schedules:
                raise Invalid(
                    f"the domain {which[0]!r} has two schedules named {which[1]!r}: "
                    "give one another name="
                )
            given = {key: value for key, value in keys.items() if value is not None}
            self._schedules[which] = Declared(task, args, kwargs or {}, given)
            return task

        return declare

    def schedules(self) -> list[dict[str, Any]]:
        """The declared schedules, as `Operator.set_schedules` takes them."""
        return [declared.definition() for declared in self._schedules.values()]

    def results(self) -> Results:
        return Results(self._eager) if self.eager else super().results()

    async def aresults(self) -> Results:
        return Results(self._eager) if self.eager else await super().aresults()

    def connect(self) -> None:
        if not self.eager:
            super().connect()

    async def aconnect(self) -> None:
        if not self.eager:
            await super().aconnect()

    def cancel(self, pool: str, id: str, *, domain: str | None = None) -> None:
        if not self.eager:
            super().cancel(pool, id, domain=domain)

    async def acancel(self, pool: str, id: str, *, domain: str | None = None) -> None:
        if not self.eager:
            await super().acancel(pool, id, domain=domain)

    def _lookup(self, pool: str, domain: str) -> _native.Lookup:
        if self.eager:
            raise Invalid("eager mode keeps no tasks to look up: use the handle from submit")
        return super()._lookup(pool, domain)

    def _send(self, call: Call, template: Template, bodies: list[bytes]) -> list[Receipt]:
        if self.eager:
            return [self._eager.run(call, template, body) for body in bodies]
        return super()._send(call, template, bodies)

    async def _asend(self, call: Call, template: Template, bodies: list[bytes]) -> list[Receipt]:
        if self.eager:
            return [await self._eager.arun(call, template, body) for body in bodies]
        return await super()._asend(call, template, bodies)

    @cached_property
    def _eager(self) -> "Eager":
        from ._eager import Eager

        return Eager(self._registry)
