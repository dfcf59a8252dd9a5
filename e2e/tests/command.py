"""Runs the `argosy` program against the tests' cluster."""

import json
import subprocess
from pathlib import Path

from harness import controller, kube
from harness.kube import Namespace, Object


def argosy(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    program = controller.our_controller().with_name("argosy")
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=kube.TIMEOUT)


def kubeconfig(folder: Path, server: str, token: str, namespace: str = "default") -> Path:
    cluster = {"server": server, "certificate-authority-data": kube.server().authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path = folder / "user.kubeconfig"
    path.write_text(json.dumps(config))
    return path


def reader(namespace: Namespace, folder: Path, *resources: str) -> Path:
    """The kubeconfig of a user who may only read these resources, in this namespace."""
    group, metadata = "rbac.authorization.k8s.io", {"name": "reader"}
    rule = {"apiGroups": ["", "argoproj.io"], "resources": list(resources), "verbs": ["get", "list"]}
    binding: Object = {
        "roleRef": {"apiGroup": group, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": namespace.name}],
    }
    namespace.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    namespace.apply({"apiVersion": f"{group}/v1", "kind": "Role", "metadata": metadata, "rules": [rule]})
    namespace.apply({"apiVersion": f"{group}/v1", "kind": "RoleBinding", "metadata": metadata, **binding})
    return controller.write_kubeconfig(folder / "user.kubeconfig", namespace, "reader")
