"""A workflow controller, ours or Argo's, run as a process beside the cluster."""

import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml

from . import kube
from .files import E2E
from .images import Image
from .kube import Namespace, Object

SUPERVISOR_IMAGE = "localhost/argosy/supervisor:dev"
ARGO_EXECUTOR_IMAGE = "localhost/argo/argoexec:dev"

# Argo's defaults wait ten seconds after every event, and allow twenty requests a second.
ARGO_TUNING = {"DEFAULT_REQUEUE_TIME": "1s", "SEMAPHORE_NOTIFY_DELAY": "100ms", "ARGO_QPS": "500", "ARGO_BURST": "1000"}


def our_controller() -> Path:
    if "ARGOSY_BIN" not in os.environ:
        raise SystemExit("ARGOSY_BIN must name the folder of the built workflow-controller; `cargo xtask` sets it")
    return Path(os.environ["ARGOSY_BIN"], "workflow-controller")


@cache
def image_environment() -> dict[str, str]:
    """What the controllers' images set, such as the allocator's settings. Go's programs do not read those."""
    lines = (E2E.parent / "images/workflow-controller.Dockerfile").read_text().splitlines()
    words = [word for line in lines if line.startswith("ENV ") for word in line.split()[1:]]
    return dict(word.split("=", 1) for word in words if not word.startswith("PATH="))


def load_argo_executor(argoexec: Path, image: str = ARGO_EXECUTOR_IMAGE) -> None:
    Image({"tmp/": b"", "bin/argoexec": argoexec.read_bytes()}, {"Env": ["PATH=/bin"]}).load(image)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def any_health_port() -> dict[str, str]:
    """The environment that lets several of our controllers share a network."""
    return {"ARGO_HEALTH_PORT": str(free_port())}


@cache
def is_lab() -> bool:
    return subprocess.check_output([E2E / "cluster", "engine"], text=True).strip() == "lab"


def config_map(name: str, settings: Object) -> Object:
    """The controller's ConfigMap, with the commands of the lab's stand-in images."""
    data = yaml.safe_load((E2E / "stand-ins.yaml").read_text())["data"] if is_lab() else {}
    data |= {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def init_setting(name: str = "argosy-config", *, is_kept: bool = True) -> Object:
    """Argosy's own ConfigMap, which says whether pods keep `init`."""
    data = {"keepInitContainer": json.dumps(is_kept)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def peak_bytes(pid: int) -> int:
    """The most memory that has been resident since the process started."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def token(home: Namespace, account: str) -> str:
    return str(kube.request("POST", home.path("ServiceAccount", f"{account}/token"), {"spec": {}})["status"]["token"])


def write_kubeconfig(path: Path, home: Namespace, account: str, server: str | None = None) -> Path:
    """For a process that acts as this service account. `server` is another way to the API server."""
    cluster = {"server": server or kube.server().url, "certificate-authority-data": kube.server().authority}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token(home, account)}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": home.name}}],
    }
    path.write_text(json.dumps(kubeconfig))
    return path


@contextmanager
def deployed_controller_stopped() -> Iterator[None]:
    """Keeps the installed controller, which serves every namespace, away from another one's workflows."""
    home = Namespace("argo")
    deployment = home.find("Deployment", "workflow-controller")
    if deployment is None:
        yield
        return
    home.patch("Deployment", "workflow-controller", {"spec": {"replicas": 0}})
    try:
        home.kubectl("wait", "--for=delete", "pods", "--selector=app=workflow-controller", "--timeout=3m")
        yield
    finally:
        home.patch("Deployment", "workflow-controller", {"spec": {"replicas": deployment["spec"]["replicas"]}})


@dataclass
class Controller:
    program: Path
    arguments: list[str]
    log: Path
    environment: dict[str, str] = field(default_factory=dict)
    process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        # Without election, a restart does not wait for the Lease of the process that was killed.
        environment = {**os.environ, **image_environment(), "LEADER_ELECTION_DISABLE": "true", **self.environment}
        # Else a controller might take the cluster that the tests themselves run in for its own.
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([self.program, *self.arguments], env=environment, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def check(self) -> None:
        """Fails if the process has ended by itself."""
        if self.process and self.process.poll() is not None:
            raise ChildProcessError(f"{self.program} exited with {self.process.returncode}:\n{self.tail()}")

    def has_logged(self, text: str, times: int) -> bool:
        self.check()
        return self.log.read_text().count(text) >= times

    def peak_bytes(self) -> int:
        assert self.process
        return peak_bytes(self.process.pid)

    def tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-40:])
