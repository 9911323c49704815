"""A handler's progress and checkpoints."""

import pytest

import tds

EXPORTS = """
    import os

    import tds

    app = tds.App(name="exports")

    @app.task(pool="exports")
    def export(dies: bool) -> str:
        task = tds.current()
        done = int(task.checkpoint or 0)
        for page in range(done + 1, done + 1001):
            task.save_checkpoint(str(page))
            task.report_progress(f"page {page}")
        if done == 0 and dies:
            os._exit(1)
        if done == 0:
            raise tds.Defer(0)
        return f"attempt {task.attempt} began after page {done}"
"""


@pytest.mark.parametrize(("arguments", "dies"), [([], "false"), (["--processes", "1"], "true")])
def test_the_next_attempt_resumes_after_a_defer_or_the_death_of_a_process(system, arguments, dies):
    system.write("exports.py", EXPORTS)
    system.serve("[defaults]\nretry = { count = 1, backoff = 'fixed', delay = '10ms' }")
    system.worker("exports:app", *arguments)
    output = system.tds("submit", "exports", f'{{"dies": {dies}}}', "--domain=acme", "--wait")
    assert "attempt 2 began after page 1000" in output


def test_a_test_attempt_gives_and_keeps_checkpoints_and_refuses_bad_ones():
    attempt = tds.testing.Attempt(checkpoint=b"7")
    with attempt.active():
        task = tds.current()
        task.save_checkpoint(task.checkpoint + b"0")
        task.report_progress(0.5)
        for bad, reason in [(bytes(40_000), "40000 bytes"), (8, "not int")]:
            with pytest.raises(tds.Invalid, match=reason):
                task.save_checkpoint(bad)
    assert (attempt.saved_checkpoint, attempt.reported_progress) == (b"70", "0.5")
