"""The time that `argosy retry --dry-run`, `why` and `cost` take over a large workflow, from start to exit.

`argosy simulate` makes the status of a workflow in which one step of the second hundred has failed. It is stored with
compressed nodes on a real API server, beside a finished pod for each step that ran. The target is 2 s for 10,000 nodes.
"""

import argparse
import statistics
import subprocess
import sys
import time

from harness.kube import Object
from harness.simulated import PREFIX, admit_pods, create_all

from .controllers import ours
from .lab import WORK
from .options import positive
from .report import Report, Verdict, table
from .stored import compressed, failed_loop

CLUSTER = "api"
BUILD = "argosy"

TARGET_MS_PER_NODE = 0.2
COMMANDS = [["retry", "--dry-run"], ["retry", "--dry-run", "--from=first"], ["why"], ["cost"]]


def pod_of(node: Object, owner: Object) -> Object:
    reference = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": owner["name"], "uid": owner["uid"]}
    metadata = {
        "name": node["id"].replace("-", "-work-"),
        "labels": {PREFIX + "workflow": owner["name"], PREFIX + "completed": "true"},
        "annotations": {PREFIX + "node-id": node["id"], PREFIX + "node-name": node["name"]},
        "ownerReferences": [reference],
    }
    spec = {"containers": [{"name": "main", "image": "busybox:1.37"}], "automountServiceAccountToken": False}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def time_of(command: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run([str(ours("argosy")), *command, "large", "--namespace", WORK.name], capture_output=True)
    if done.returncode > 1 or b"each" not in done.stdout:
        sys.exit(f"{command} gave no answer:\n{(done.stdout + done.stderr).decode()}")
    return 1000 * (time.perf_counter() - start)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", type=positive, default=10_000, help="nodes in the workflow (default: 10000)")
    parser.add_argument("--runs", type=positive, default=5, help="runs of each command (default: 5)")


def measure(options: argparse.Namespace) -> Report:
    size, lines, verdicts = max(options.nodes, 5), [], []
    workflow = failed_loop("large", size)
    owner = WORK.create(compressed(workflow))["metadata"]
    admit_pods(WORK.name)
    steps = [node for node in workflow["status"]["nodes"].values() if node["type"] == "Pod"]
    create_all([(WORK.name, pod_of(node, owner)) for node in steps])
    for command in COMMANDS:
        times = [time_of(command) for _ in range(options.runs)]
        median, name = statistics.median(times), " ".join(command)
        lines.append([f"`{name}`", *(f"{figure:,.0f} ms" for figure in (median, min(times), max(times)))])
        verdicts.append(Verdict(f"{name}: time", median, size * TARGET_MS_PER_NODE, "ms"))
    return Report([table(["Command", "Median", "Least", "Most"], lines)], verdicts)
