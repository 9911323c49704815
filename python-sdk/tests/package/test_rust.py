"""Python and the Rust SDKs' own examples, each way round."""

import tds
from support import BUILD, DEADLINE


def test_a_python_clients_task_runs_on_a_rust_worker(system):
    system.serve()
    system.start(BUILD / "examples/word_count")
    with tds.App(broker=system.url) as app:

        @app.task(pool="texts", name="")
        def count_words(text: str) -> int: ...

        assert count_words.submit("a b c").result(DEADLINE) == 3
        assert count_words.submit("").finished(DEADLINE).error == "the text is empty"


def test_a_rust_clients_tasks_run_on_a_python_worker(system):
    system.serve()
    system.write(
        "texts.py",
        """
        import tds
        app = tds.App()

        @app.task(pool="texts")
        def count_words(text: str) -> int:
            return len(text.split())
        """,
    )
    system.worker("texts:app")
    assert system.start(BUILD / "examples/submit").succeeds() == "23 words\n"
