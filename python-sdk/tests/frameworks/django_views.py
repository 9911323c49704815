"""The tasks and views of a stock Django project."""

import ledger
from django.dispatch import receiver
from django.http import HttpResponse
from django.tasks import signals, task
from django.urls import path

import tds


@task
def work(name, **job):
    return ledger.work(name, **job)


@task
async def parent(name):
    await work.aenqueue(f"{name}-child")


@task(takes_context=True)
def flaky(context, name):
    ledger.note(name, attempt=context.attempt, id=context.task_result.id)
    if context.attempt == 1:
        raise tds.Retry(delay=0)


@receiver(signals.task_finished)
def note_end(sender, task_result, **_):
    errors = [it.exception_class_path for it in task_result.errors]
    ledger.note(f"{task_result.args[0]}-end", status=task_result.status, errors=errors)


def tenant_of(request):
    return request.headers.get("Tenant")


def view(request, name):
    return HttpResponse(work.enqueue(name).id)


async def async_view(request, name):
    return HttpResponse((await work.aenqueue(name)).id)


urlpatterns = [path("sync/<name>", view), path("async/<name>", async_view)]
