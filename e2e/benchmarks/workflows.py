"""The workflows that several benchmarks run, what their pods do, and what each must end as."""

import base64
import gzip
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from harness import simulated
from harness.kube import Object
from harness.simulated import Outcome, PodRun

# Marks the workflows that a run submits.
LABEL = "bench"
AT_A_TIME = 200
WORK: Object = {
    "name": "work",
    "inputs": {"parameters": [{"name": "in"}]},
    "outputs": {"parameters": [{"name": "out", "valueFrom": {"path": "/tmp/out"}}]},
    "container": {"image": "busybox:1.37", "command": ["sh", "-c", "echo {{inputs.parameters.in}} >/tmp/out"]},
}

# Each task, with those that it depends on.
Graph = dict[str, list[str]]
TEN_TASKS: Graph = {
    "split": [],
    **{f"map-{part}": ["split"] for part in range(4)},
    **{f"fold-{part}": [f"map-{part}"] for part in range(4)},
    "join": [f"fold-{part}" for part in range(4)],
}


class WrongResult(Exception):
    pass


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: {found!r:.300}, and not {wanted!r:.300}")


def output_of(node: str) -> str:
    return f"{zlib.adler32(node.encode()):08x}"


def outputs_of(node: str) -> Object:
    return {"parameters": [{"name": "out", "value": output_of(node), "valueFrom": {"path": "/tmp/out"}}]}


def behave(pod: Object) -> Outcome:
    return Outcome(0, outputs_of(simulated.node_name(pod)), simulated.running_time(pod, 1, 3))


def call(name: str, value: str) -> Object:
    return {"name": name, "template": "work", "arguments": {"parameters": [{"name": "in", "value": value}]}}


def manifest(name: str, main: Object) -> Object:
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": name, "labels": {LABEL: "true"}},
        "spec": {"entrypoint": "main", "templates": [{"name": "main", **main}, WORK]},
    }


def in_a_row(count: int) -> Graph:
    return {f"task-{number}": [f"task-{number - 1}"] if number else [] for number in range(count)}


@dataclass
class Dag:
    """Each task's input is the outputs of those that it depends on."""

    name: str
    graph: Graph

    def manifest(self) -> Object:
        tasks = [
            call(task, "-".join(["in", *(f"{{{{tasks.{other}.outputs.parameters.out}}}}" for other in before)]))
            | ({"depends": " && ".join(before)} if before else {})
            for task, before in self.graph.items()
        ]
        return manifest(self.name, {"dag": {"tasks": tasks}})

    def node_count(self) -> int:
        return 1 + len(self.graph)

    def inputs(self) -> dict[str, str]:
        """By the name of each pod's node."""
        return {
            f"{self.name}.{task}": "-".join(["in", *(output_of(f"{self.name}.{other}") for other in before)])
            for task, before in self.graph.items()
        }

    def handoffs(self, pods: list[PodRun]) -> list[tuple[float, float]]:
        """When each pod could have been created, and when it was."""
        by_task = {pod.node.removeprefix(f"{self.name}."): pod for pod in pods}
        return [
            (max(end_of(by_task[other]) for other in before), by_task[task].created)
            for task, before in self.graph.items()
            if before
        ]


@dataclass
class Fanout:
    name: str
    items: int

    def manifest(self) -> Object:
        each = call("each", "{{item}}") | {"withSequence": {"count": str(self.items)}}
        return manifest(self.name, {"parallelism": AT_A_TIME, "dag": {"tasks": [each]}})

    def node_count(self) -> int:
        return 2 + self.items

    def inputs(self) -> dict[str, str]:
        return {f"{self.name}.each({item}:{item})": str(item) for item in range(self.items)}

    def handoffs(self, pods: list[PodRun]) -> list[tuple[float, float]]:
        return list(zip(sorted(map(end_of, pods)), [pod.created for pod in pods[AT_A_TIME:]], strict=False))


Load = Dag | Fanout


def end_of(pod: PodRun) -> float:
    if pod.ended is None:
        raise WrongResult(f"pod {pod.name} still runs after its workflow has ended")
    return pod.ended


def nodes_of(status: Object, offloaded: Callable[[str], str]) -> list[Object]:
    if version := status.get("offloadNodeStatusVersion"):
        return list(json.loads(offloaded(version)).values())
    if "compressedNodes" in status:
        return list(json.loads(gzip.decompress(base64.b64decode(status["compressedNodes"]))).values())
    return list(status["nodes"].values())


def check(load: Load, status: Object, nodes: list[Object], pods: list[PodRun]) -> None:
    """Each task ran once, with the right input and not too early, and has its output."""
    messages = [status.get("message"), *(node.get("message") for node in nodes)]
    expect(status["phase"], "Succeeded", f"the phase of {load.name} ({next(filter(None, messages), None)})")
    inputs = load.inputs()
    expect(sorted(pod.node for pod in pods), sorted(inputs), f"the pods of {load.name}")
    found = {node["name"]: node for node in nodes if node["type"] == "Pod"}
    expect(sorted(found), sorted(inputs), f"the nodes of {load.name}")
    for name, node in found.items():
        values = [node.get(side, {}).get("parameters", [{}])[0].get("value") for side in ("inputs", "outputs")]
        expect([node["phase"], *values], ["Succeeded", inputs[name], output_of(name)], f"node {name}")
    expect(sum(created < due for due, created in load.handoffs(pods)), 0, f"pods of {load.name} that began too early")
