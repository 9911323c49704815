"""The programs in docs/unique.md do what the page says."""

from support import SDK


def test_the_guides_programs_print_what_it_shows(system):
    system.start(SDK.parent / "tools/scripts/doc-examples", system.dir).succeeds()
    guide = (SDK.parent / "docs/unique.md").read_text()
    system.serve()
    system.worker("documents:app")
    for program in ["ask_twice.py", "edit_often.py"]:
        assert f"$ python {program}\n{system.python(program).succeeds()}```" in guide
