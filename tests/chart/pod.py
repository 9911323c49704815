"""Runs a Deployment's pod in Docker, in place of a kubelet. It shares this machine's network."""

import base64
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from cluster import Cluster
from programs import run


class Pod:
    def __init__(self, cluster: Cluster, deployment: str) -> None:
        self._cluster = cluster
        self._spec = cluster.get("deployment", deployment)["spec"]["template"]["spec"]
        (self._container,) = self._spec["containers"]
        self._folder = Path(tempfile.mkdtemp(dir=cluster.folder))
        self._id = ""

    @contextmanager
    def running(self) -> Iterator["Pod"]:
        self.update_volumes()
        self._id = run("docker", "run", "--detach", *self._docker_arguments()).strip()
        try:
            yield self
        finally:
            print(self.log())
            run("docker", "rm", "--force", "--volumes", self._id)

    def update_volumes(self) -> None:
        """As a kubelet does: the files are links through `..data`, which is swapped at once."""
        for volume in self._spec["volumes"]:
            folder = self._folder / volume["name"]
            folder.mkdir(exist_ok=True)
            if "emptyDir" in volume:
                folder.chmod(0o777)
                continue
            version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
            version.chmod(0o755)
            for name, content in self._files(volume).items():
                (version / name).write_bytes(content)
                if not (folder / name).is_symlink():
                    (folder / name).symlink_to(f"..data/{name}")
            (folder / "..data_tmp").symlink_to(version.name)
            os.replace(folder / "..data_tmp", folder / "..data")

    def port(self, name: str) -> int:
        ports = self._container["ports"]
        return next(int(port["containerPort"]) for port in ports if port["name"] == name)

    def passes(self, probe: str) -> bool:
        request = self._container[probe]["httpGet"]
        with urlopen(f"http://127.0.0.1:{self.port(request['port'])}{request['path']}") as answer:
            return bool(answer.status == 200)

    def tds(self, *arguments: str) -> str:
        return run("docker", "exec", self._id, "tds", *arguments)

    def log(self) -> str:
        return subprocess.getoutput(f"docker logs {self._id}")

    def stop(self) -> int:
        """The exit status."""
        run("docker", "stop", "-t", self._spec["terminationGracePeriodSeconds"], self._id)
        return int(run("docker", "wait", self._id))

    def _secret(self, name: str) -> dict[str, bytes]:
        data = self._cluster.get("secret", name)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def _files(self, volume: Any) -> dict[str, bytes]:
        if "configMap" in volume:
            data = self._cluster.get("configmap", volume["configMap"]["name"])["data"]
            return {key: text.encode() for key, text in data.items()}
        files = self._secret(volume["secret"]["secretName"])
        items = volume["secret"].get("items")
        return {item["path"]: files[item["key"]] for item in items} if items else files

    def _value(self, variable: Any) -> str:
        if "value" in variable:
            return str(variable["value"])
        source = variable["valueFrom"]["secretKeyRef"]
        return self._secret(source["name"])[source["key"]].decode()

    def _docker_arguments(self) -> Iterator[str]:
        container, user = self._container, self._spec["securityContext"]
        limits = container["securityContext"]
        variables = {variable["name"]: self._value(variable) for variable in container["env"]}
        yield from ("--network=host", "--no-healthcheck")
        yield f"--user={user['runAsUser']}:{user['runAsGroup']}"
        yield f"--read-only={limits['readOnlyRootFilesystem']}"
        yield f"--security-opt=no-new-privileges={not limits['allowPrivilegeEscalation']}"
        yield from (f"--cap-drop={name}" for name in limits["capabilities"]["drop"])
        yield from (f"--env={name}={value}" for name, value in variables.items())
        for mount in container["volumeMounts"]:
            mode = "ro" if mount.get("readOnly") else "rw"
            yield f"--volume={self._folder / mount['name']}:{mount['mountPath']}:{mode}"
        yield container["image"]
        for argument in container["args"]:
            yield re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], argument)
