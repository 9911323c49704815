"""The chart on a real API server, and its pods on a real broker. tools/scripts/try-chart runs it."""

import json
import os
import re
import secrets
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from cluster import NAMESPACE, Cluster, control_plane
from pod import Pod
from programs import eventually, free_port, run, server

REPOSITORY = Path(__file__).parents[2]
CHART = REPOSITORY / "deploy/helm/tds"
VALUES = Path(__file__).with_name("values.yaml")
DISPATCHERS = "--selector=app.kubernetes.io/component=dispatcher"
BROKER = os.environ["TDS_BROKER"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        for definitions in os.environ["CHART_CRDS"].splitlines():
            cluster.kubectl("create", "--filename", definitions)
        cluster.kubectl("wait", "--for=condition=Established", "--all", "crd")
        certificate = {"tls.crt": cluster.certificate, "tls.key": cluster.key}
        cluster.put_secret("certificate", **{k: v.read_text() for k, v in certificate.items()})
        cluster.put_secret("signing", acme=f"whsec_{secrets.token_hex(16)}")
        cluster.put_secret("tds-broker", url=BROKER)
        repository, tag = os.environ["CHART_IMAGE"].rsplit(":", 1)
        cluster.helm(
            *("install", "tds", CHART, "--values", VALUES),
            f"--set-string=image.repository={repository},image.tag={tag}",
            f"--set=dispatcher.port={free_port()},api.port={free_port()}",
        )
        yield cluster


@pytest.fixture(scope="module")
def dispatcher(cluster: Cluster) -> Iterator[Pod]:
    with Pod(cluster, "tds").running() as pod:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(probe, lambda probe=probe: pod.passes(probe))  # type: ignore[misc]
        yield pod
        assert pod.stop() == 0


def pods(cluster: Cluster, *selector: str) -> list[str]:
    return [pod["metadata"]["name"] for pod in cluster.get("pods", *selector)["items"]]


def test_the_defaults_need_no_operator_and_no_field_is_unknown(cluster: Cluster) -> None:
    defaults = cluster.helm("template", "other", CHART)
    assert not re.search("monitoring.coreos.com|keda.sh", defaults)
    for manifests in (defaults, cluster.helm("template", "other", CHART, "--values", VALUES)):
        strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
        cluster.kubectl("create", *strictly, "--filename=-", given=manifests)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("dispatcher.replica=3", "'replica' not allowed"),
        ("workers.shout.slots=0", "/workers/shout/slots"),
        ("workers.shout.autoscaling.minReplicas=11", "above maxReplicas"),
        ("workers.idle.slots=1", "needs an image, a command or args"),
        ("workers.idle.image=shop", "workers.idle.pools must name"),
        ("serviceMonitor.enabled=false", "needs serviceMonitor.enabled"),
    ],
)
def test_a_wrong_value_is_named(setting: str, complaint: str) -> None:
    with pytest.raises(RuntimeError, match=complaint):
        run("helm", "template", CHART, "--values", VALUES, "--set", setting)


def test_the_strictest_pod_security_admits_two_dispatchers_and_a_worker(cluster: Cluster) -> None:
    eventually("three pods", lambda: len(pods(cluster)) == 3)
    assert len(pods(cluster, DISPATCHERS)) == 2


def test_a_drain_takes_only_one_dispatcher(cluster: Cluster) -> None:
    def evict(pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"--raw=/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction"
        cluster.kubectl("create", path, "--filename=-", given=json.dumps(eviction))

    eventually("two dispatchers", lambda: len(pods(cluster, DISPATCHERS)) == 2)
    first, second = pods(cluster, DISPATCHERS)
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for pod in (first, second):
        cluster.kubectl("patch", "pod", pod, "--subresource=status", "--patch", json.dumps(ready))
    eventually("the budget", lambda: cluster.get("pdb", "tds")["status"]["currentHealthy"] == 2)
    evict(first)
    with pytest.raises(RuntimeError, match="disruption budget"):
        evict(second)


def test_the_dashboards_are_those_of_the_repository(cluster: Cluster) -> None:
    installed = cluster.get("configmap", "tds-dashboards")["data"]
    files = (REPOSITORY / "dashboards/grafana").iterdir()
    assert {name: json.loads(text) for name, text in installed.items()} == {
        f"tds-{file.name}": json.loads(file.read_text()) for file in files
    }


def test_the_api_has_the_certificate(cluster: Cluster, dispatcher: Pod) -> None:
    trust = ssl.create_default_context(cafile=cluster.certificate)
    with urlopen(f"https://127.0.0.1:{dispatcher.port('api')}/", context=trust) as page:
        assert b"<html" in page.read()


def test_prometheus_gives_keda_the_demand_and_the_worker_meets_it(
    cluster: Cluster, dispatcher: Pod, tmp_path: Path
) -> None:
    monitor = cluster.get("servicemonitor", "tds")["spec"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    (service,) = cluster.get("services", f"--selector={selector}")["items"]
    (endpoint,), (port,) = monitor["endpoints"], service["spec"]["ports"]
    assert endpoint["port"] == port["name"]
    target = {
        "targets": [f"127.0.0.1:{dispatcher.port(port['targetPort'])}"],
        # The Prometheus Operator adds these.
        "labels": {"namespace": NAMESPACE, "service": service["metadata"]["name"]},
    }
    job = {"job_name": "tds", "metrics_path": endpoint["path"], "static_configs": [target]}
    every_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": every_second, "rule_files": ["rules.yml"], "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    (tmp_path / "rules.yml").write_text(json.dumps(cluster.get("prometheusrule", "tds")["spec"]))
    address = f"127.0.0.1:{free_port()}"

    def ask(what: str, **parameters: str) -> Any:
        with urlopen(f"http://{address}/api/v1/{what}?{urlencode(parameters)}") as answer:
            return json.load(answer)["data"]

    def alerts() -> set[str]:
        return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

    scaling = cluster.get("scaledobject", "tds-shout")["spec"]
    query = scaling["triggers"][0]["metadata"]["query"]

    def wanted_slots() -> list[float]:
        return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

    listen = f"--web.listen-address={address}"
    with server(tmp_path, "prometheus", "--config.file=prometheus.yml", listen):
        dispatcher.tds("submit", "shout", "early", "--domain=acme")
        eventually("demand", lambda: wanted_slots() == [1])
        eventually("an alert", lambda: "TdsNoWorkers" in alerts())
        assert "TdsNoDispatcher" not in alerts()
        for rule in ask("rules")["groups"][0]["rules"]:
            assert rule["health"] == "ok"
            assert rule["query"].count("tds_") == rule["query"].count('service="tds"') > 0

        with Pod(cluster, scaling["scaleTargetRef"]["name"]).running() as worker:
            assert (
                dispatcher.tds("submit", "shout", "hi", "--domain=acme", "--wait").strip() == "HI"
            )
            eventually("no demand", lambda: wanted_slots() == [0])
            assert worker.stop() == 0


def test_the_builtin_worker_gets_the_configuration_and_its_secrets(
    cluster: Cluster, dispatcher: Pod
) -> None:
    with Pod(cluster, "tds-hooks").running() as worker:
        worker.tds("config", "check", "/etc/tds/tds.toml")
        eventually("the worker", lambda: '"slots":32' in compact_status(dispatcher, "hooks"))
        assert worker.stop() == 0


def compact_status(dispatcher: Pod, pool: str) -> str:
    return "".join(dispatcher.tds("status", pool, "--json").split())


def test_a_rotated_secret_takes_effect(cluster: Cluster, dispatcher: Pod) -> None:
    before = dispatcher.log()
    cluster.put_secret("tds-broker", url=f"{BROKER}{'&' if '?' in BROKER else '?'}heartbeat=7")
    dispatcher.update_volumes()
    logged = "took the new secret"
    eventually("the rotation", lambda: logged in dispatcher.log().removeprefix(before))


def test_a_new_configuration_takes_effect_and_restarts_no_pod(
    cluster: Cluster, dispatcher: Pod, tmp_path: Path
) -> None:
    templates = cluster.get("deployment", "tds")["spec"]["template"]
    for config, logged in [
        ("[pools.shout]\nmax_running = 9\n", "max_running: 4 -> 9"),
        ("", "max_running: 9 -> "),
    ]:
        (tmp_path / "tds.toml").write_text(config)
        cluster.helm(
            "upgrade", "tds", CHART, "--reuse-values", f"--set-file=config={tmp_path}/tds.toml"
        )
        dispatcher.update_volumes()
        eventually(logged, lambda logged=logged: logged in dispatcher.log())  # type: ignore[misc]
    assert cluster.get("deployment", "tds")["spec"]["template"] == templates
