"""A function that is also a kind of task."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack

from . import _json
from ._attempt import Attempt
from ._client import Client, domain_of
from ._errors import InvalidArguments
from ._handlers import Handler
from ._lookup import TaskRef
from ._native import Template
from ._options import Options
from ._results import Handle, Origin, Receipt
from ._signature import Signature

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

Calls = Iterable[tuple[Any, ...]]
"""The positional arguments of many tasks."""


class Task(Generic[P, R_co]):
    """What `App.task` makes of a function. Calling it just calls the function.

    Every way to submit checks the arguments against the annotations, and returns once the broker
    has the tasks safe. The methods for many tasks check them all before they send any.
    """

    def __init__(
        self, client: Client, function: Callable[..., Any], pool: str, name: str, options: Options
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = name
        """The task's `type`, which picks its handler."""
        self._client = client
        self._function = function
        self._signature = functools.cache(lambda: Signature(function, name or "the task"))
        self._template = Template(
            pool, {"task_type": name or None, "content_type": _json.MEDIA_TYPE, **options}
        )

    @property
    def pool(self) -> str:
        return self._template.pool

    def using(self, *, pool: str | None = None, **options: Unpack[Options]) -> Self:
        """The same task with more options. Headers add to those that it has."""
        merged = {**self._template.options, **options}
        earlier, later = self._template.options.get("headers"), options.get("headers")
        if earlier and isinstance(later, dict):
            merged["headers"] = earlier | later
        task = object.__new__(type(self))
        task.__dict__.update(self.__dict__)
        task._template = Template(self.pool if pool is None else pool, merged)
        return task

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        output: R_co = self._function(*args, **kwargs)
        return output

    def send(self, /, *args: P.args, **kwargs: P.kwargs) -> Receipt:
        """Submits a task whose result nobody wants. If it fails, it is kept as a dead letter."""
        return self._client._send("send", self._template, self._one(args, kwargs))[0]

    async def asend(self, /, *args: P.args, **kwargs: P.kwargs) -> Receipt:
        """The asyncio twin of `send`."""
        return (await self._client._asend("send", self._template, self._one(args, kwargs)))[0]

    def send_many(self, calls: Calls) -> list[Receipt]:
        """Like `send`, for a tuple of arguments each."""
        return self._client._send("send", self._template, self._many(calls))

    async def asend_many(self, calls: Calls) -> list[Receipt]:
        """The asyncio twin of `send_many`."""
        return await self._client._asend("send", self._template, self._many(calls))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R_co]:
        """Submits a task, and gives a handle to await its result."""
        return self._submit(self._one(args, kwargs))[0]

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R_co]:
        """The asyncio twin of `submit`."""
        return (await self._asubmit(self._one(args, kwargs)))[0]

    def submit_many(self, calls: Calls) -> list[Handle[R_co]]:
        """Like `submit`, for a tuple of arguments each. The handles are in the same order."""
        return self._submit(self._many(calls))

    async def asubmit_many(self, calls: Calls) -> list[Handle[R_co]]:
        """The asyncio twin of `submit_many`."""
        return await self._asubmit(self._many(calls))

    def submit_for_stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Receipt:
        """Submits a task whose result outlives this process, and is read with `App.results`."""
        return self._client._send("submit_for_stream", self._template, self._one(args, kwargs))[0]

    async def asubmit_for_stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Receipt:
        """The asyncio twin of `submit_for_stream`."""
        bodies = self._one(args, kwargs)
        return (await self._client._asend("submit_for_stream", self._template, bodies))[0]

    def submit_many_for_stream(self, calls: Calls) -> list[Receipt]:
        """Like `submit_for_stream`, for a tuple of arguments each."""
        return self._client._send("submit_for_stream", self._template, self._many(calls))

    async def asubmit_many_for_stream(self, calls: Calls) -> list[Receipt]:
        """The asyncio twin of `submit_many_for_stream`."""
        return await self._client._asend("submit_for_stream", self._template, self._many(calls))

    def find(self, id: str, *, uid: str | None = None) -> TaskRef[R_co]:
        """A handle for the newest task of its pool and domain with this id, from any process."""
        read_output = self._signature().read_output
        origin = Origin(self._client, domain_of(self._template), self.pool, read_output)
        return TaskRef(origin, id, uid)

    def cancel(self, id: str) -> None:
        """Cancels the tasks of its pool and domain that have this id."""
        self._client.cancel(self.pool, id, domain=self._template.domain)

    async def acancel(self, id: str) -> None:
        """The asyncio twin of `cancel`."""
        await self._client.acancel(self.pool, id, domain=self._template.domain)

    def __reduce__(self) -> str:
        """multiprocessing passes it by its name, as it would the function."""
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<tds.Task {self.name!r} in the pool {self.pool}>"

    def _submit(self, bodies: list[bytes]) -> list[Handle[R_co]]:
        return self._client._submit(self._template, bodies, self._signature().read_output)

    async def _asubmit(self, bodies: list[bytes]) -> list[Handle[R_co]]:
        return await self._client._asubmit(self._template, bodies, self._signature().read_output)

    def _one(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[bytes]:
        return [self._signature().write_arguments(args, kwargs)]

    def _many(self, calls: Iterable[object]) -> list[bytes]:
        write, no_kwargs = self._signature().write_arguments, dict[str, Any]()
        bodies: list[bytes] = []
        try:
            for args in calls:
                # Text would otherwise pass for as many arguments as it has letters.
                if not isinstance(args, (tuple, list)):
                    kind = type(args).__qualname__
                    raise InvalidArguments(f"give a tuple of arguments, such as (x,), not {kind}")
                bodies.append(write(args, no_kwargs))
        except InvalidArguments as cause:
            raise InvalidArguments(f"the task at index {len(bodies)}: {cause}") from None
        return bodies

    def _handler(self) -> Handler:
        signature = self._signature()
        write_output = signature.write_output

        def complete(attempt: Attempt, output: object) -> None:
            attempt.complete(write_output(output), _json.MEDIA_TYPE)

        return Handler(inspect.iscoroutinefunction(self._function), signature.call, complete)


class AsyncTask(Task[P, R_co]):
    """What `App.task` makes of an `async def`."""

    def __call__(  # type: ignore[override]
        self, /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, R_co]:
        coroutine: Coroutine[Any, Any, R_co] = self._function(*args, **kwargs)
        return coroutine
