"""A Kubernetes control plane on loopback. It has no nodes."""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from programs import eventually, free_port, run, server

NAMESPACE = "tasks"


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        # It also signs the tokens of service accounts.
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        self._options = (f"--kubeconfig={self.kubeconfig}", f"--namespace={NAMESPACE}")

    def kubectl(self, *arguments: object, given: str = "") -> str:
        cache = f"--cache-dir={self.folder}/cache"
        return run("kubectl", *self._options, cache, *arguments, given=given)

    def helm(self, *arguments: object) -> str:
        return run("helm", *arguments, *self._options)

    def get(self, *what: str) -> Any:
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def put_secret(self, name: str, **keys: str) -> None:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        self.kubectl("apply", "--filename=-", given=json.dumps({**secret, "stringData": keys}))


@contextmanager
def control_plane(folder: Path) -> Iterator[Cluster]:
    cluster, token, port = Cluster(folder), secrets.token_hex(), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    run(
        *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"],
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", cluster.key, "-out", cluster.certificate),
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster.kubeconfig.touch(0o600)
    address = f"--server=https://127.0.0.1:{port}"
    trust = f"--certificate-authority={cluster.certificate}"
    cluster.kubectl("config", "set-cluster", "test", address, trust)
    cluster.kubectl("config", "set-credentials", "admin", f"--token={token}")
    cluster.kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    cluster.kubectl("config", "use-context", "test")

    etcd = (
        "etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    )
    api_server = (
        "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={cluster.certificate}",
        f"--tls-private-key-file={cluster.key}",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={cluster.key}",
        f"--service-account-signing-key-file={cluster.key}",
        "--service-cluster-ip-range=10.96.0.0/24",
    )
    controllers = (
        "kube-controller-manager",
        f"--kubeconfig={cluster.kubeconfig}",
        "--controllers=deployment,replicaset,disruption,serviceaccount",
        "--leader-elect=false",
        "--secure-port=0",
    )
    with ExitStack() as servers:
        servers.enter_context(server(folder, *etcd))
        servers.enter_context(server(folder, *api_server))
        eventually("the API server", lambda: cluster.kubectl("get", "--raw=/readyz"))
        servers.enter_context(server(folder, *controllers))
        cluster.kubectl("create", "namespace", NAMESPACE)
        strictest = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", NAMESPACE, strictest)
        yield cluster
