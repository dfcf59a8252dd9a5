"""One very large workflow on a real API server and PostgreSQL: the controller's peak memory, and its CPU per node.

The workflow loops over items under a `parallelism` of 500. Each item is a DAG of four nodes with one pod: the DAG, a
Retry node, its attempt, and a task that reads the pod's output and is skipped. One first attempt in a hundred fails and
is retried. A last pod is handed the sum of every item's output. Two more items have names with the same hash, so that
all their nodes and pods collide, besides those that do by chance.

Pods are simulated (harness/simulated.py): each writes a task result with a parameter and a log artifact, and ends at
once. Each size gets a new controller with default settings and `nodeStatusOffLoad`. CPU is the process's user and
system time from submission to the final status, and memory is its peak resident size. The stored nodes are then checked
one by one. The script fails if one is wrong, at 1 GiB, or if a node costs more than twice what it does at the first
size.
"""

import argparse
import base64
import gzip
import json
import os
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness import controller, databases, kube, simulated
from harness.controller import Controller
from harness.kube import Namespace, Object
from harness.simulated import Outcome

CLUSTER = "api"

NAME = "large"
NODES_PER_ITEM = 4
FLAKY_EVERY = 100
TWIN_ITEM = 7


def fnv(text: str) -> int:
    value = 0x811C9DC5
    for byte in text.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


def twins() -> tuple[str, str]:
    """Two task names whose nodes have the same hash."""
    seen: dict[int, str] = {}
    for number in count():
        task = f"twin-{number * 0x9E3779B97F4A7C15 % 16**12:x}"
        if (other := seen.setdefault(fnv(f"{NAME}.{task}"), task)) != task:
            return other, task
    raise AssertionError


def workflow(items: int, pair: tuple[str, str]) -> Object:
    def call(name: str, template: str, value: str, **fields: object) -> Object:
        return {
            "name": name,
            "template": template,
            "arguments": {"parameters": [{"name": "n", "value": value}]},
        } | fields

    takes = {"inputs": {"parameters": [{"name": "n"}]}}
    container = {"image": "example.invalid/work", "command": ["work"], "args": ["{{inputs.parameters.n}}"]}
    squared = "{{tasks.square.outputs.parameters.square}}"
    total = "{{=sum(map(fromJSON(tasks.each.outputs.parameters.square), int(#)))}}"
    main = [
        *(call(twin, "item", str(TWIN_ITEM)) for twin in pair),
        call("each", "item", "{{item}}", withSequence={"count": items}),
        call("total", "report", total, depends=" && ".join(["each", *pair])),
    ]
    item = [
        call("square", "square", "{{inputs.parameters.n}}"),
        call("alert", "report", squared, depends="square", when=f"{squared} < 0"),
    ]

    def gives(source: Object) -> Object:
        return {"outputs": {"parameters": [{"name": "square", "valueFrom": source}]}}

    templates = [
        {"name": "main", "dag": {"tasks": main}},
        {"name": "item", "dag": {"tasks": item}, **takes, **gives({"parameter": squared})},
        {"name": "square", "container": container, "retryStrategy": {"limit": 2}, **takes, **gives({"path": "/out"})},
        {"name": "report", "container": container, **takes},
    ]
    spec = {"entrypoint": "main", "parallelism": 500, "templates": templates}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": NAME}, "spec": spec}


def item_of(node: str) -> int:
    return int(node.split("(")[1].split(":")[0]) if node.startswith(f"{NAME}.each(") else TWIN_ITEM


def is_flaky(node: str) -> bool:
    return node.endswith(".square(0)") and item_of(node) % FLAKY_EVERY == FLAKY_EVERY - 1


def behave(pod: Object) -> Outcome:
    node = simulated.node_name(pod)
    outputs: Object = {"artifacts": [{"name": "main-logs", "s3": {"key": f"{NAME}/{pod['name']}/main.log"}}]}
    if ".square(" in node and not is_flaky(node):
        outputs["parameters"] = [{"name": "square", "value": str(item_of(node) ** 2), "valueFrom": {"path": "/out"}}]
    return Outcome(int(is_flaky(node)), outputs)


def stored_nodes(finished: Object, database: databases.Server) -> tuple[str, str]:
    """Where they are, and their JSON."""
    status = finished["status"]
    if version := status.get("offloadNodeStatusVersion"):
        key = f"uid = '{finished['metadata']['uid']}' and version = '{version}'"
        return "offloaded", database.query(f"select nodes from argo_workflows where {key}")[0][0]
    if "compressedNodes" in status:
        return "compressed", gzip.decompress(base64.b64decode(status["compressedNodes"])).decode()
    return "plain", json.dumps(status["nodes"])


def check(nodes: dict[str, Object], items: int, pair: tuple[str, str], starts: Counter[str]) -> int:
    """Returns how many nodes had to move to another ID."""
    expected = dict.fromkeys([NAME, f"{NAME}.each", f"{NAME}.total"], "Succeeded")
    for item in [*(f"{NAME}.each({number}:{number})" for number in range(items)), *(f"{NAME}.{twin}" for twin in pair)]:
        attempt = f"{item}.square(0)"
        expected |= dict.fromkeys([item, f"{item}.square", attempt], "Succeeded") | {f"{item}.alert": "Skipped"}
        if is_flaky(attempt):
            expected |= {attempt: "Failed", f"{item}.square(1)": "Succeeded"}
    by_name = {node["name"]: node for node in nodes.values()}
    assert len(nodes) == len(expected) and {name: node["phase"] for name, node in by_name.items()} == expected
    assert starts == Counter(name for name, node in by_name.items() if node["type"] == "Pod"), "a node has not one pod"
    for key, node in nodes.items():
        assert node["id"] == key and all(child in nodes for child in node.get("children", [])), node
        if node["phase"] == "Succeeded" and node["type"] != "TaskGroup" and node["templateName"] in ("item", "square"):
            assert node["outputs"]["parameters"][0]["value"] == str(item_of(node["name"]) ** 2), node
    total = by_name[f"{NAME}.total"]["inputs"]["parameters"][0]["value"]
    assert int(total) == sum(number**2 for number in range(items)), total
    moved = sum(node["id"] not in (NAME, f"{NAME}-{fnv(name)}") for name, node in by_name.items())
    assert moved >= NODES_PER_ITEM
    return moved


def cpu_seconds(process: Controller) -> float:
    assert process.process
    fields = Path(f"/proc/{process.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass
class Figures:
    cpu_per_node: float
    peak_bytes: int
    row: str


def measure(size: int, pair: tuple[str, str], database: databases.Server, log: Path, restarts: bool) -> Figures:
    namespace, items = Namespace(f"nodes-{size}"), size // NODES_PER_ITEM
    namespace.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name}})
    simulated.admit_pods(namespace.name)
    flags = ["--namespace=argo", "--namespaced", f"--managed-namespace={namespace.name}"]
    process = Controller(controller.our_controller(), flags, log, controller.any_health_port())
    process.start()
    try:
        with simulated.simulated_pods(behave) as pods:
            kube.until("the controller", lambda: "listed everything" in log.read_text())
            cpu, peak, started = -cpu_seconds(process), 0, time.monotonic()
            namespace.create(workflow(items, pair))
            # By its label, which spares the API server sending a large status every second.
            while not namespace.items("Workflow", simulated.PREFIX + "completed=true"):
                process.check()
                pods.check()
                if restarts and len(pods.starts) > items * 0.9:
                    cpu, peak, restarts = cpu + cpu_seconds(process), process.peak_bytes(), False
                    process.kill()
                    process.start()
                time.sleep(1)
            seconds, cpu, peak = time.monotonic() - started, cpu + cpu_seconds(process), max(peak, process.peak_bytes())
    finally:
        process.kill()
    finished = namespace.get("Workflow", NAME)
    assert finished["status"]["phase"] == "Succeeded", f"{finished['status'].get('message')}\n{process.tail()}"
    place, text = stored_nodes(finished, database)
    nodes = json.loads(text)
    moved = check(nodes, items, pair, Counter({node: times for (_, node), times in pods.starts.items()}))
    cells = [
        f"{len(nodes):,}",
        f"{len(pods.starts):,}",
        f"{len(text) / 2**20:.1f} MiB, {place}",
        str(finished["metadata"]["generation"] - 1),
        str(moved),
        f"{seconds:.0f} s",
        f"{peak >> 20} MiB",
        f"{cpu / len(nodes) * 1e6:.0f} µs",
    ]
    return Figures(cpu / len(nodes), peak, f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000], help="the sizes, smallest first")
    parser.add_argument("--restart", action="store_true", help="kill the controller once, after nine pods in ten")
    options, pair, results = parser.parse_args(), twins(), []
    with databases.started("postgresql") as database, tempfile.TemporaryDirectory() as folder:
        settings = {"persistence": database.settings() | {"nodeStatusOffLoad": True}}
        Namespace("argo").apply(database.secret())
        Namespace("argo").apply(controller.config_map("workflow-controller-configmap", settings))
        print("| Nodes | Pods | Final status | Writes | Moved IDs | Time | Peak memory | CPU per node |")
        print("|---|---|---|---|---|---|---|---|", flush=True)
        for size in options.nodes:
            results.append(measure(size, pair, database, Path(folder, f"{size}.log"), options.restart))
            print(results[-1].row, flush=True)
    ratio = results[-1].cpu_per_node / results[0].cpu_per_node
    print(f"\nA node of the last size costs {ratio:.2f} times one of the first.")
    if ratio > 2 or any(result.peak_bytes >= 1 << 30 for result in results):
        raise SystemExit("over the limit: twice the CPU per node, or 1 GiB of memory")


if __name__ == "__main__":
    main()
