"""Short ways to write pooled workflows, and to look at their workers."""

import subprocess

from support import Client, workflow

from harness import kube
from harness.kube import Object

LABEL = "argosy.io/worker-pool"
ONE = {"maxReplicas": 1}
# A claim that outlives the steps, in which they record that they ran.
RECORD = {"volumeMounts": [{"name": "record", "mountPath": "/record"}]}


def pooled(name: str, *templates: Object, pool: Object | None = None, **spec) -> Object:
    """A workflow whose templates all inherit a pool."""
    return workflow(name, *templates, templateDefaults={"pool": pool or {}}, **spec)


def workers(argo: Client) -> list[Object]:
    """Those that run, and are not being deleted."""
    pods = argo.namespace.items("Pod", LABEL)
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


def in_worker(argo: Client, pod: Object, command: str) -> str:
    words = ["kubectl", "-n", argo.namespace.name, "exec", pod["metadata"]["name"], "-c", "main", "--", "sh", "-c"]
    return subprocess.run([*words, command], capture_output=True, text=True, check=False).stdout


def only_worker(argo: Client) -> Object:
    [pod] = kube.until("a worker", lambda: workers(argo))
    return pod


def record_volume(argo: Client) -> list[Object]:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "record"}, "spec": spec}
    argo.namespace.apply(claim)
    return [{"name": "record", "persistentVolumeClaim": {"claimName": "record"}}]


def warning(argo: Client) -> str:
    """Why steps have run as pods."""

    def messages() -> list[str]:
        return [
            event["message"] for event in argo.namespace.items("Event") if event["reason"] == "WorkerPoolUnavailable"
        ]

    return "\n".join(kube.until("the warning", messages))
