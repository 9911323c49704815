"""What Python programs do to a library: fork, gevent, Ctrl-C and exit."""

import re
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import DEADLINE


@pytest.fixture(scope="module")
def system(module_system, module_shop):
    module_system.serve()
    module_system.worker("shop:app")
    return module_system


def test_forked_children_of_a_busy_parent_have_their_own_connections_and_uids(system):
    script = system.script(
        """
        import multiprocessing, os, sys, threading
        import tds
        from shop import add

        def uids(number):
            handles = add.submit_many([(number,)] * 50)
            assert {handle.result() for handle in handles} == {number + 10}
            return [handle.uid for handle in handles]

        def keep_busy():
            while True:
                add.submit(1).result()

        seen, inherited = uids(0), add.using(delay=0.1).submit(1)
        threading.Thread(target=keep_busy, daemon=True).start()
        with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
            seen += sum(pool.map(uids, range(6), chunksize=1), [])
            assert pool.apply(add, [1]) == 11
        if os.fork() == 0:
            try:
                inherited.result()
            except tds.Error as error:
                print(error)
            uids(1)
            sys.exit()
        assert os.wait()[1] == 0 and inherited.result() == 11
        print(len(set(seen + uids(0))), "uids")
        """
    )
    output = script.succeeds()
    assert "only in the parent process" in output and "400 uids" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("kind", ["sync", "gthread", "gevent"])
def test_gunicorn_workers_use_an_app_that_was_used_before_the_fork(system, kind):
    system.write(
        "web.py",
        """
        from shop import add

        assert add.submit(1).result() == 11

        def application(environ, start_response):
            handle = add.submit(int(environ["QUERY_STRING"]))
            start_response("200 OK", [])
            return [f"{handle.result()} {handle.uid}".encode()]
        """,
    )
    arguments = f"web --preload --workers 2 --worker-class {kind} --bind 127.0.0.1:0 --timeout 0"
    server = system.python("-m", "gunicorn", *arguments.split(), "--no-control-socket")
    server.wait_for("Booting worker", 2)
    url = re.search(r"Listening at: (\S+)", server.output)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(number):
        with opener.open(f"{url}/?{number}", timeout=DEADLINE) as answer:
            return answer.read().split()

    with ThreadPoolExecutor(8) as threads:
        sums, uids = zip(*threads.map(get, range(40)))
    assert list(map(int, sums)) == list(range(10, 50)) and len(set(uids)) == 40
    server.signal()
    assert "Traceback" not in server.succeeds()


@pytest.mark.parametrize("patch", ["monkey.patch_all()", ""])
def test_a_greenlet_that_waits_lets_the_others_run(system, tmp_path, patch):
    script = system.script(
        f"""
        from gevent import monkey
        {patch}
        import gevent, os, pathlib, resource, sys
        from shop import add, wait_for

        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        folder = pathlib.Path({str(tmp_path)!r})
        # This one can end only after the others have.
        last = gevent.spawn(lambda: wait_for.submit(folder / "started", folder / "go").result())
        others = [gevent.spawn(lambda n=n: add.submit(n).result()) for n in range(500)]
        assert [other.get() for other in others] == list(range(10, 510))
        if os.fork() == 0:
            gevent.spawn(lambda: print("child", add.submit(2).result())).get()
            os._exit(0)
        os.waitpid(-1, 0)
        (folder / "go").touch()
        gevent.wait()
        print("parent", last.value)
        """
    )
    assert re.search("child 12\n(.*\n)*parent 1\n", script.succeeds())


@pytest.mark.parametrize("wait", ["handle.result()", "asyncio.run(handle.aresult())"])
def test_ctrl_c_interrupts_a_wait_and_the_app_goes_on(system, wait):
    script = system.script(
        f"""
        import asyncio, signal, threading
        from shop import add

        signal.signal(signal.SIGINT, signal.default_int_handler)
        handle = add.using(delay=3600).submit(1)
        try:
            threading.Timer(0.2, print, ["waiting"]).start()
            {wait}
        except KeyboardInterrupt:
            print("then", add.submit(2).result())
        """
    )
    script.wait_for("waiting")
    script.signal(signal.SIGINT)
    assert script.succeeds() == "waiting\nthen 12\n"


def test_an_exit_is_clean_with_threads_that_still_wait_and_a_send_at_the_last_moment(system):
    script = system.script(
        """
        import atexit, threading
        atexit.register(lambda: print("last", add.submit(1).result()))
        from shop import add, app

        results = app.results()
        threading.Thread(target=lambda: list(results), daemon=True).start()
        handle = add.using(delay=3600).submit(1)
        threading.Thread(target=handle.result, daemon=True).start()
        """
    )
    assert script.succeeds() == "last 11\n"


def test_an_exit_says_so_if_a_send_was_given_up_before_its_confirm(system):
    script = system.script(
        """
        import asyncio, socket
        import tds

        # It takes the connection and never answers.
        silent = socket.create_server(("127.0.0.1", 0))
        client = tds.Client("web", f"amqp://127.0.0.1:{silent.getsockname()[1]}")

        async def main():
            asyncio.create_task(client.asend_many("shop", [b"1", b"2"]))
            await asyncio.sleep(0)

        asyncio.run(main())
        """
    )
    assert re.search("confirmed 2 task|stopped waiting tasks=2", script.succeeds())


def test_a_cancelled_send_is_still_delivered(system, module_shop):
    system.script(
        """
        import asyncio
        from shop import add, app

        async def main():
            sending = asyncio.create_task(add.asubmit_for_stream(5))
            await asyncio.sleep(0)
            sending.cancel()
            async with await app.aresults() as results:
                assert (await results.anext()).output() == 15

        asyncio.run(main())
        """
    ).succeeds()


def test_importing_it_loads_nothing_slow_and_starts_no_thread(system):
    system.script(
        """
        import os, sys
        import tds

        tds.App()
        assert not {"asyncio", "pydantic", "multiprocessing", "celery"} & set(sys.modules)
        assert len(os.listdir("/proc/self/task")) == 1
        """
    ).succeeds()
