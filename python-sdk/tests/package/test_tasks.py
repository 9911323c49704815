"""Submitting tasks and reading their results, with one worker for all the tests."""

import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

import tds
from support import DEADLINE, TDS, eventually


@pytest.fixture(scope="module")
def system(module_system):
    return module_system


@pytest.fixture(scope="module")
def worker(system, module_shop):
    system.serve('[pools.shop]\nretry = { count = 2, delay = "10ms" }\n')
    return system.worker("shop:app")


@pytest.fixture(scope="module")
def shop(module_shop, worker):
    return module_shop


def failure(handle):
    with pytest.raises(tds.TaskFailed) as raised:
        handle.result(DEADLINE)
    return raised.value


def test_sync_and_async_callers_get_the_outputs_of_sync_and_async_handlers_in_order(shop):
    calls, sums = [(n, n) for n in range(3000)], [2 * n for n in range(3000)]

    async def with_asyncio(task):
        assert await (await task.asubmit(1)).aresult() == 11
        return await asyncio.gather(*(it.aresult() for it in await task.asubmit_many(calls)))

    for task in (shop.add, shop.add_later):
        assert task.submit(1, b=2).result(timeout=DEADLINE) == 3
        assert [handle.result() for handle in task.submit_many(calls)] == sums
        assert asyncio.run(with_asyncio(task)) == sums
    assert shop.add.submit_many([]) == []


def test_models_datetimes_and_uuids_arrive_as_their_annotations_say(shop):
    line, customer = shop.Line("é", 2), shop.Customer(fullName="Ada")
    order = shop.Order(uuid4(), datetime.now(UTC), customer, [line])
    doubled = shop.double.submit(order).result(DEADLINE)
    assert doubled == shop.Order(order.id, order.placed, customer, [line, line])


def test_the_handler_sees_every_option(shop):
    options = {"id": "one", "priority": "high", "key": "doc", "cost": 2.5, "domain": "a.b@é"}
    task = shop.describe.using(headers={"a": "1"}, delay=timedelta(milliseconds=10), **options)
    later = datetime.now(UTC) + timedelta(hours=1)
    handle = task.using(
        headers={"b": "2"}, traceparent="00-t", at_most_once=True, not_before=0, deadline=later
    ).submit()
    seen = handle.result(DEADLINE)
    assert seen == seen | options | {
        "uid": handle.uid,
        "pool": "shop",
        "attempt": 1,
        "task_type": "describe",
        "headers": {"a": "1", "b": "2", "traceparent": "00-t"},
        "traceparent": "00-t",
        "is_at_most_once": True,
    }


def test_the_domain_comes_from_using_then_the_block_then_the_parent_task(shop):
    assert shop.describe.submit().result(DEADLINE)["domain"] == "default"
    with tds.domain("acme"):
        assert shop.describe.using(domain="own").submit().result(DEADLINE)["domain"] == "own"
        assert shop.childs_domain.submit().result(DEADLINE) == "acme"
        assert shop.childs_domain_awaited.submit().result(DEADLINE) == "acme"


def test_a_context_variable_does_not_outlast_its_task(shop):
    handles = shop.describe.submit_many([()] * 200)
    assert {handle.result(DEADLINE)["leftover"] for handle in handles} == {"clean"}


@pytest.mark.parametrize("how", ["retry", "exit", "bug"])
def test_an_exception_is_retried_by_the_pools_policy(shop, how):
    assert shop.stumble.submit(how, 2).result(DEADLINE) == 3
    assert failure(shop.stumble.submit(how, 3)).result.attempt == 3


def test_defer_uses_no_retry_and_fail_or_a_wrong_output_allows_none(shop):
    assert shop.stumble.submit("defer", 5).result(DEADLINE) == 6
    for how, reason in [("fail", "never"), ("output", "Expected `int`, got `str`")]:
        error = failure(shop.stumble.submit(how))
        assert (error.status, error.result.attempt) == ("failed", 1)
        assert reason in error.error


def test_a_failure_carries_the_workers_traceback_and_is_logged(shop, worker):
    error = failure(shop.stumble.using(id="traced").submit("oops", 9))
    assert error.error.startswith("KeyError: 'oops'\nTraceback")
    assert "in stumble\n    raise KeyError(how)" in str(error)
    assert pickle.loads(pickle.dumps(error)).status == "failed"
    worker.wait_for("attempt 3 of the task 'traced' (pool shop, domain 'default') failed: KeyError")

    long = failure(shop.stumble.submit("x" * 100_000, 9)).error
    assert "raise KeyError(how)" in long


def test_an_input_that_does_not_fit_fails_for_good_and_an_unknown_type_is_retried(shop):
    for body, reason in [(b'{"a": "1"}', "`$.a`"), (b'{"a": 1, "c": 2}', "`c`"), (b"\xff", "JSON")]:
        error = failure(shop.app.submit("shop", body, task_type="add"))
        assert error.result.attempt == 1 and reason in error.error
    error = failure(shop.app.submit("shop", b"{}", task_type="nobody"))
    assert error.result.attempt == 3 and "no handler for tasks of type 'nobody'" in error.error
    with_mark = b'\xef\xbb\xbf{"a": 1}\r\n'
    assert shop.app.submit("shop", with_mark, task_type="add").result(DEADLINE) == b"11"


def test_an_output_of_another_type_is_an_error_at_the_client(system, shop):
    with tds.App(broker=system.url) as other:

        @other.task(pool="shop")
        def add(a: int) -> str: ...

        with pytest.raises(tds.InvalidOutput, match="Expected `str`"):
            add.submit(1).result(DEADLINE)


def test_a_raw_handlers_reply_reaches_the_client_whole(shop):
    result = shop.app.submit("bytes", b"\xffa").finished(DEADLINE)
    assert (result.body, result.content_type) == (b"\xffA", "text/plain")
    assert (result.content_encoding, result.output_type) == ("identity", "shouted")
    assert result.headers == {"by": "python"}


def test_a_wait_times_out_and_a_task_past_its_deadline_expires(shop):
    handle = shop.add.using(delay=3600, domain="acme").submit(1)
    with pytest.raises(TimeoutError):
        handle.result(0.01)
    with pytest.raises(tds.Timeout):
        asyncio.run(handle.aresult(0.01))
    assert not handle.done()

    late = shop.add.using(deadline=1).submit(1)
    assert failure(late).status == "expired"


@pytest.mark.parametrize("name", ["wait_for_cancel", "await_cancel"])
def test_a_cancel_reaches_a_running_handler_and_everyone_who_waits(shop, tmp_path, name):
    started, stopped = tmp_path / "started", tmp_path / "stopped"
    handle = getattr(shop, name).using(domain="acme").submit(started, stopped)
    with ThreadPoolExecutor() as threads:
        waiters = [threads.submit(handle.finished, DEADLINE) for _ in range(2)]
        waiters += [threads.submit(asyncio.run, handle.afinished(DEADLINE)) for _ in range(2)]
        eventually(started.exists)
        handle.cancel()
    assert [waiter.result().status for waiter in waiters] == ["cancelled"] * 4
    eventually(stopped.exists)


def test_a_streams_result_comes_again_until_it_is_acknowledged(shop):
    async def read_and_ack():
        async with await shop.app.aresults() as results:
            async for result in results:
                result.ack()
                return result

    receipt = shop.add.submit_for_stream(1)
    with shop.app.results() as results:
        assert results.next(DEADLINE).uid == receipt.uid
    result = asyncio.run(read_and_ack())
    assert (result.uid, result.output(int)) == (receipt.uid, 11)

    with shop.app.results() as results:
        with pytest.raises(tds.Timeout):
            results.next(0.05)
        receipts = shop.add.submit_many_for_stream([(2,), (3,)])
        assert {results.next(DEADLINE).uid for _ in receipts} == {it.uid for it in receipts}
    assert list(results) == []


def test_threads_and_their_own_event_loops_share_one_app(shop):
    async def one(number):
        return await (await shop.add.asubmit(number)).aresult(DEADLINE)

    async def many(first):
        return await asyncio.gather(*map(one, range(first, first + 100)))

    with ThreadPoolExecutor(24) as threads:
        looped = threads.map(lambda first: asyncio.run(many(first)), range(0, 800, 100))
        plain = threads.map(lambda number: shop.add.submit(number).result(DEADLINE), range(800))
        assert [it for part in looped for it in part] == list(plain) == list(range(10, 810))


def test_closing_ends_the_waits_and_the_next_call_connects_again(system, shop):
    client = tds.Client("closing", system.url)
    handle = client.submit("bytes", b"a", delay=3600)
    client.close()
    with pytest.raises(tds.Closed):
        handle.result(DEADLINE)
    with client:
        assert client.submit("bytes", b"a").result(DEADLINE) == b"A"


def test_the_body_is_an_object_of_the_arguments_by_name_for_other_languages(system, shop):
    system.start(TDS, "worker", "exec", "echo", "--", "sh", "-c", "echo $TDS_TASK_TYPE; cat")
    body = shop.add.using(pool="echo").submit(1).finished(DEADLINE).body
    name, arguments = body.decode().split("\n")
    assert (name, json.loads(arguments)) == ("add", {"a": 1, "b": 10})
