"""Carrying OpenTelemetry's context to a task and into its handler, in a program that uses it."""

import sys

from ._attempt import Attempt
from ._native import Template

_API = "opentelemetry.trace"
"""A program that has not imported this has no spans, and need not have the package."""


def in_current_span(template: Template) -> Template:
    """A `traceparent` that the caller has set stays."""
    if _API not in sys.modules:
        return template
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    added: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(added)
    if not added:
        return template
    options = template.options
    headers = options.get("headers") or {}
    if options.get("traceparent") or "traceparent" in headers:
        return template
    return Template(template.pool, {**options, "headers": headers | added})


def join_trace(attempt: Attempt) -> None:
    """It lasts as long as the handler's own `contextvars.Context`."""
    if _API not in sys.modules or not attempt.has_traceparent:
        return
    from opentelemetry.context import attach
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers = attempt.facts()["headers"]
    texts = {name: value for name, value in headers.items() if isinstance(value, str)}
    attach(TraceContextTextMapPropagator().extract(texts))
