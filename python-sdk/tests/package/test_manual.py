"""The programs in docs/python.md do what the page says."""

from support import SDK


def test_the_manuals_programs_run(system):
    system.start(SDK.parent / "tools/scripts/doc-examples", system.dir).succeeds()
    manual = (SDK.parent / "docs/python.md").read_text()
    system.python("-m", "pytest", "test_texts.py").succeeds()
    system.serve("[plans.pro]\nweight = 2\n")
    system.worker("texts:app")
    system.worker("summaries:app")

    printed = system.python("submit_texts.py").succeeds()
    assert f"$ python submit_texts.py\n{printed}```" in manual
    assert system.python("read_counts.py").succeeds() == "completed 3\n"
    assert system.python("find_count.py").succeeds() == "delayed\n2\n"
    assert system.python("upgrade_plan.py").succeeds() == "8\n[{'domain': 'acme', 'plan': 'pro'}]\n"
    assert '"words":2' in system.tds("submit", "texts", '{"text": "a b"}', "--domain=a", "--wait")
    system.tds("submit", "model", '{"text": "a b"}', "--domain=a", "--wait")
    stored = system.python("-m", "tds", "schedules", "digests:app").succeeds()
    assert f"$ python -m tds schedules digests:app\n{stored}```" in manual
