"""Takes the domain of a request's tasks from the request."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.http.request import split_domain_port
from django.utils.module_loading import import_string

from .._domain import chosen


class DomainMiddleware:
    """The setting `TDS_DOMAIN` is a function of the request, or its path. The default is the host.

    A name that is no valid domain fails only a request that enqueues a task.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        find = getattr(settings, "TDS_DOMAIN", _host)
        self._find = import_string(find) if isinstance(find, str) else find
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._acall(request)
        token = chosen.set(self._domain(request))
        try:
            return self._get_response(request)
        finally:
            chosen.reset(token)

    async def _acall(self, request: Any) -> Any:
        # The function may read the database.
        token = chosen.set(await sync_to_async(self._domain)(request))
        try:
            return await self._get_response(request)
        finally:
            chosen.reset(token)

    def _domain(self, request: Any) -> str | None:
        found = self._find(request)
        return chosen.get() if found is None else str(found)


def _host(request: Any) -> str:
    return str(split_domain_port(request.get_host())[0])
