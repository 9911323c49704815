"""Stored settings, costs and holds."""

import asyncio
import json

import pytest

import tds
from support import DEADLINE, eventually


def test_an_operator_stores_shows_lists_and_removes_settings(system):
    system.serve('[plans.free]\nrate_limit = "5/s"\n')

    async def with_asyncio(operator):
        await operator.aset_domain("a.b", pool="shop", max_running=2, weight=3)
        await operator.aunset_domain("a.b", "weight", pool="shop")
        return await operator.alist_domains()

    with tds.Operator(system.url) as operator:
        assert operator.list_plans() == ["free"]
        assert operator.set_domain("a.b", plan="free").changed == 1
        stored = [{"domain": "a.b", "plan": "free"}]
        assert asyncio.run(with_asyncio(operator)) == [
            *stored,
            {"domain": "a.b", "pool": "shop", "max_running": 2},
        ]
        report = operator.show_domain("a.b", pool="shop")
        assert report.settings["max_running"] == 2 and "stored" in report.sources["max_running"]
        assert report.sources["rate_limit"] == "plan free"

        operator.unset_domain("a.b", pool="shop")
        for change, reason in [
            ({"domain": "x", "plan": "gold"}, "index 1.*free"),
            ({"domain": "x", "wieght": 2}, "weight"),
            ({"domain": "x", "weight": float("nan")}, "as the file does"),
            ({"plan": "free"}, "domain"),
        ]:
            with pytest.raises(tds.Invalid, match=reason):
                operator.change_domains([{"domain": "new", "weight": 2}, change])
        assert operator.list_domains() == stored


def test_an_operator_stores_lists_and_deletes_schedules(system):
    system.serve()
    with tds.Operator(system.url) as operator:
        operator.set_schedule("yearly", pool="shop", domain="acme", cron="0 0 1 1 *", body={"a": 1})
        (schedule,) = operator.list_schedules(domain="acme")
        assert schedule.definition["body"] == '{"a":1}' and "-01-01T00:00:00" in schedule.next
        operator.delete_schedule("yearly")
        with pytest.raises(tds.NotFound):
            operator.delete_schedule("yearly")


@pytest.mark.parametrize("arguments", [[], ["--processes", "1"]])
def test_a_handlers_cost_and_hold_reach_the_dispatcher(system, shop, arguments):
    def status_of(domain):
        (pool,) = json.loads(system.tds("status", "shop", "--domain", domain, "--json"))["pools"]
        return next((it for it in pool["domains"] if it["domain"] == domain), {})

    system.serve()
    system.worker("shop:app", "--pool", "shop", *arguments)
    shop.charge.using(domain="payer", cost=5).submit(1234).result(DEADLINE)
    eventually(lambda: (status_of("payer").get("usage") or {}).get("units") == 1234, "the units")

    shop.charge.using(domain="told-off").send(0, hold="domain")
    eventually(lambda: (status_of("told-off").get("backlog") or {}).get("held_secs"), "the hold")
    held = shop.add.using(domain="told-off").submit(1)
    assert shop.add.using(domain="other").submit(1).result(DEADLINE) == 11
    assert not held.done()
    system.tds("resume", "shop", "--domain", "told-off")
    assert held.result(DEADLINE) == 11
