"""The time from a pod's creation to the first instruction of the user's command, in both pod layouts.

One pod runs at a time, with its images on the node. The clock starts when a watch first shows the pod, and stops at the
time that the container runtime gives the command's first line of output. A plain pod of the same image, made without a
workflow, shows how much of that is Kubernetes' own.
"""

import argparse
import statistics
import time
import uuid
from datetime import datetime

from harness import files, kube
from harness.kube import Namespace, Object

CLUSTER = "full"

MAIN = {"name": "main", "image": "busybox:1.37", "command": ["echo", "started"]}
PLAIN_POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"restartPolicy": "Never", "containers": [MAIN]}}
WORKFLOW = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "spec": {"entrypoint": "main", "templates": [{"name": "main", "container": MAIN}]},
}


def start_one(namespace: Namespace, pods: list[Object], manifest: Object) -> tuple[float, set[str]]:
    """The seconds to the first output, and the names of the pod's containers."""
    name = f"start-{uuid.uuid4().hex[:8]}"

    def versions() -> list[Object]:
        return [pod for pod in list(pods) if pod["metadata"]["name"] == name]

    pods.clear()
    namespace.create(manifest | {"metadata": {"name": name}})
    [pod, *_] = kube.until(f"pod {name}", versions, interval=0.002)
    created = time.time()
    kube.until(f"the end of pod {name}", lambda: versions()[-1]["status"]["phase"] == "Succeeded")
    log = kube.request_text("GET", f"{namespace.path('Pod', name)}/log?container=main&timestamps=true")
    [stamp] = [line.split()[0] for line in log.splitlines() if line.endswith(" started")]
    return datetime.fromisoformat(stamp).timestamp() - created, {each["name"] for each in pod["spec"]["containers"]}


def row(label: str, namespace: Namespace, pods: list[Object], manifest: Object, container: str, runs: int) -> str:
    """`container` is one that the layout has. Pods before the first with it are not counted, and neither is that."""
    kube.until(f"a pod with a {container} container", lambda: container in start_one(namespace, pods, manifest)[1])
    times = [start_one(namespace, pods, manifest)[0] * 1000 for _ in range(runs)]
    return f"| {label} | {statistics.median(times):,.0f} ms | {min(times):,.0f} ms | {max(times):,.0f} ms |"


def choose_layout(setting: str | None) -> None:
    Namespace("argo").patch("ConfigMap", "workflow-controller-configmap", {"data": {"initlessPod": setting}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9, help="pods of each kind (default: 9)")
    runs = max(parser.parse_args().runs, 1)
    namespace = Namespace(f"startup-{uuid.uuid4().hex[:8]}")
    namespace.establish()
    for item in files.documents(files.DEPLOY / "base/workflow-role/rbac.yaml"):
        namespace.apply(item)
    before = Namespace("argo").get("ConfigMap", "workflow-controller-configmap").get("data", {}).get("initlessPod")
    print("| Pod | Median | Least | Most |\n|---|---|---|---|")
    try:
        with namespace.history("Pod") as pods:
            print(row("plain, without a workflow", namespace, pods, PLAIN_POD, "main", runs))
            choose_layout("enabled: false")
            print(row("`init` and `wait`", namespace, pods, WORKFLOW, "wait", runs))
            choose_layout("enabled: true")
            print(row("init-less", namespace, pods, WORKFLOW, "supervisor", runs))
    finally:
        choose_layout(before)
        namespace.delete("Namespace", namespace.name)


if __name__ == "__main__":
    main()
