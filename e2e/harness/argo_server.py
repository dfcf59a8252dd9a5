"""The stock `argo server`, run as a process beside the cluster."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import kube
from .controller import Controller, free_port


@dataclass(frozen=True)
class ArgoServer:
    port: int

    def cli(self, namespace: str, *arguments: str) -> str:
        """Runs the stock CLI through the server, which has the `instanceID` of its ConfigMap."""
        command = ["argo", f"--argo-server=127.0.0.1:{self.port}", "--secure=false", "-n", namespace, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=kube.TIMEOUT, check=False)
        if done.returncode:
            raise ChildProcessError(f"{command}: {done.stdout}{done.stderr}")
        return done.stdout


def started(
    config_map: str, log: Path, environment: dict[str, str] | None = None
) -> AbstractContextManager[ArgoServer]:
    """It reads the ConfigMap in the namespace `argo`, and acts with the rights of the cluster's kubeconfig."""
    arguments = ["server", "--auth-mode=server", "--secure=false", "-n", "argo", f"--configmap={config_map}"]
    return started_with(arguments, log, environment or {})


@contextmanager
def started_with(arguments: list[str], log: Path, environment: dict[str, str]) -> Iterator[ArgoServer]:
    kube.server()
    port = free_port()
    process = Controller(Path("argo"), [*arguments, f"--port={port}"], log, environment)

    def listens() -> bool:
        process.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.start()
    try:
        kube.until("Argo Server", listens)
        yield ArgoServer(port)
    finally:
        process.kill()
