import json

from support import SDK, TDS


def test_the_script_that_measures_shares_compares_both_sides(system):
    script = SDK.parent / "tools/bench/frameworks/share.py"
    output = system.python(script, "dramatiq", "--tds", TDS, "--seconds", "1").succeeds()
    rows = json.loads(output[output.index('{\n  "rows"') :])["rows"]
    assert [row["name"] for row in rows] == ["share", "throughput"]
    assert all(row["tds"] > 0 and row["baseline"] > 0 for row in rows)
