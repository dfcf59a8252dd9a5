"""Builds the manifests in `deploy`, and installs a copy that keeps out of the way of the cluster's own Argosy."""

import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from . import controller, files, kube
from .kube import Namespace, Object

CONFIG_MAP = "workflow-controller-configmap"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def build(resource: str, components: Iterable[str] = (), source: Path = files.DEPLOY, **fields: object) -> list[Object]:
    """What a user's overlay on a folder of `deploy` gives. `fields` are more of its kustomization."""
    with tempfile.TemporaryDirectory() as folder:
        deploy = os.path.relpath(source, Path(folder).resolve())
        parts = {"resources": [f"{deploy}/{resource}"], "components": [f"{deploy}/components/{c}" for c in components]}
        Path(folder, "kustomization.yaml").write_text(json.dumps(parts | fields))
        return list(yaml.load_all(subprocess.check_output(["kubectl", "kustomize", folder]), files.Loader))


def apply(objects: list[Object], *flags: str) -> None:
    """Fails on a field that the API server does not know, and on any warning."""
    command = ["kubectl", "apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename=-", *flags]
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    subprocess.run(command, input=items, text=True, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def restricted_namespace(name: str) -> Iterator[Namespace]:
    """One that admits only pods of the `restricted` Pod Security level. A failure prints its pods' logs."""
    namespace = Namespace(name)
    namespace.establish()
    namespace.patch("Namespace", name, {"metadata": {"labels": RESTRICTED}})
    try:
        yield namespace
    except BaseException:
        print(namespace.kubectl("get", "pods,events"), logs(namespace), sep="\n")
        raise
    finally:
        namespace.delete("Namespace", name)


def own_address(home: Namespace) -> str:
    """That of this machine on the node's network."""
    [node] = home.items("Node")
    address = next(one["address"] for one in node["status"]["addresses"] if one["type"] == "InternalIP")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return str(probe.getsockname()[0])


def logs(home: Namespace) -> str:
    """Of the pods of its Deployments."""
    pods = [pod for pod in home.items("Pod", "pod-template-hash") if pod["status"]["phase"] == "Running"]
    return "".join(kube.request_text("GET", home.path("Pod", f"{pod['metadata']['name']}/log")) for pod in pods)


def refusals(home: Namespace) -> list[str]:
    """The warnings in those logs that a right is missing."""
    return [line for line in logs(home).splitlines() if "forbidden" in line.lower() and " INFO " not in line]


def install_copy(
    home: Namespace,
    overlay: str,
    components: Iterable[str] = (),
    *,
    settings: Object | None = None,
    source: Path = files.DEPLOY,
    tag: str = "dev",
) -> None:
    """Installs the overlay in `home`, with that name as its `instanceID`, and waits for it. It goes with `home`.

    `source` and `tag` name the `deploy` folder and the images of another build.
    """
    webhook = f"{home.name}-webhook"
    patch = controller.config_map(CONFIG_MAP, {"instanceID": home.name, **(settings or {})})
    images = [{"name": f"localhost/argosy/{file.stem}", "newTag": tag} for file in files.DOCKERFILES]
    fields = {"namespace": home.name, "patches": [{"patch": json.dumps(patch)}], "images": images}
    built = build(f"overlays/{overlay}", components, source, **fields)
    objects = [item for item in built if item["kind"] not in ("Namespace", "CustomResourceDefinition")]
    objects = json.loads(json.dumps(objects).replace("argosy-webhook", webhook))
    for item in objects:
        if item["kind"] == "Deployment":
            pod = item["spec"]["template"]["spec"]
            pod["containers"][0]["env"].append({"name": "ARGOSY_WEBHOOK_NAME", "value": webhook})
            # A small node has no room for the requests of several installs.
            pod["containers"][0]["resources"]["requests"]["cpu"] = "1m"
            if "priorityClassName" in pod:
                pod["priorityClassName"] = own_name(home, pod["priorityClassName"])
        for hook in item.get("webhooks", []):
            if hook["rules"][0]["resources"] == ["configmaps"]:
                hook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": home.name}}
            else:
                hook["objectSelector"] = {"matchLabels": {"workflows.argoproj.io/controller-instanceid": home.name}}
        if "namespace" not in item["metadata"]:
            adopt(home, item)
    apply(objects)
    await_rollouts(home)


def own_name(home: Namespace, name: str) -> str:
    return home.name + name.removeprefix("argosy")


def adopt(home: Namespace, item: Object) -> None:
    """Gives a cluster-wide object a name of its own, and has it deleted with the namespace."""
    for named in filter(None, (item["metadata"], item.get("roleRef"))):
        if named["name"].startswith("argosy-"):
            named["name"] = own_name(home, named["name"])
    uid = home.get("Namespace", home.name)["metadata"]["uid"]
    item["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Namespace", "name": home.name, "uid": uid}]


def await_rollouts(home: Namespace) -> None:
    home.kubectl("rollout", "status", "deployment", f"--timeout={kube.TIMEOUT}s")
