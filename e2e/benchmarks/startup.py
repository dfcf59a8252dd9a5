"""The time from a pod's creation to the first instruction of the user's command, in each pod layout.

One pod runs at a time, with its images on the node. The clock starts when a watch first shows the pod, and stops at the
time that the container runtime gives the command's first line of output. A plain pod of the same image, made without a
workflow, shows how much of that is Kubernetes' own.
"""

import argparse
import statistics
import time
import uuid
from datetime import datetime

from harness import controller, kube
from harness.kube import Object

from .controllers import configure, ours, running
from .lab import HOME, WORK, allow_workflows, load_supervisor
from .options import positive
from .report import Report, table
from .workflows import expect

CLUSTER = "full"
BUILD = "supervisor"

# Each with our containers in it.
LAYOUTS = {"`wait` alone": {"wait"}, "`init` and `wait`": {"init", "wait"}, "init-less": {"supervisor"}}
MAIN = {"name": "main", "image": "busybox:1.37", "command": ["echo", "started"]}
PLAIN_POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"restartPolicy": "Never", "containers": [MAIN]}}
WORKFLOW = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "spec": {"entrypoint": "main", "templates": [{"name": "main", "container": MAIN}]},
}


def start_one(pods: list[Object], manifest: Object) -> tuple[float, set[str]]:
    """The seconds to the first output, and the names of the pod's containers."""
    name = f"start-{uuid.uuid4().hex[:8]}"

    def versions() -> list[Object]:
        return [pod for pod in list(pods) if pod["metadata"]["name"] == name]

    pods.clear()
    WORK.create(manifest | {"metadata": {"name": name}})
    [pod, *_] = kube.until(f"pod {name}", versions, interval=0.002)
    created = time.time()
    kube.until(f"the end of pod {name}", lambda: versions()[-1]["status"]["phase"] == "Succeeded")
    log = kube.request_text("GET", f"{WORK.path('Pod', name)}/log?container=main&timestamps=true")
    [stamp] = [line.split()[0] for line in log.splitlines() if line.endswith(" started")]
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    return datetime.fromisoformat(stamp).timestamp() - created, {each["name"] for each in containers}


def figures(pods: list[Object], manifest: Object, own: set[str], runs: int) -> list[str]:
    """`own` are the containers that the layout adds. The first pod, which may pull an image, is not counted."""
    _, containers = start_one(pods, manifest)
    expect(containers, {"main", *own}, "the containers")
    times = [start_one(pods, manifest)[0] * 1000 for _ in range(runs)]
    return [f"{figure:,.0f} ms" for figure in (statistics.median(times), min(times), max(times))]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=positive, default=9, help="pods of each kind (default: 9)")


def measure(options: argparse.Namespace) -> Report:
    load_supervisor()
    allow_workflows()
    arguments = ["controllers", "--roles=workflow", "--namespace=argo", "--executor-image", controller.SUPERVISOR_IMAGE]
    with WORK.history("Pod") as pods:
        lines = [["plain, without a workflow", *figures(pods, PLAIN_POD, set(), options.runs)]]
        for label, own in LAYOUTS.items():
            configure({"initlessPod": {"enabled": "supervisor" in own}})
            HOME.apply(controller.init_setting(is_kept="init" in own))
            with running(ours("argosy"), arguments):
                lines.append([label, *figures(pods, WORKFLOW, own, options.runs)])
    return Report([table(["Pod", "Median", "Least", "Most"], lines)])
