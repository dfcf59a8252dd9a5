"""Runs a case: a workflow file whose `conformance/expect` annotation says how it must end."""

import json
from pathlib import Path

from . import files, trees
from .kube import Namespace, Object, until


def judge(namespace: Namespace, path: Path, record: bool = False, is_pooled: bool = False) -> list[str]:
    """How the run differs from the annotation, and from the node tree that Argo made. `record` adds to that tree.

    A case that `is_pooled` runs on workers, so its pods are not counted.
    """
    objects = files.documents(path)
    for item in files.library(objects):
        namespace.apply(item)
    workflows = files.workflows(objects)
    found = [] if workflows else ["it holds no Workflow"]
    for workflow in workflows:
        expectation = workflow["metadata"].get("annotations", {}).get("conformance/expect")
        if expectation is None:
            return ["it has no conformance/expect annotation"]
        expected = json.loads(expectation)
        if is_pooled:
            workflow["spec"].setdefault("templateDefaults", {})["pool"] = {"retentionSeconds": 5}
            expected.pop("pods", None)
        seen = finished(namespace, namespace.create(workflow)["metadata"]["name"])
        pods = namespace.items("Pod", f"workflows.argoproj.io/workflow={seen['metadata']['name']}")
        found += differences(seen, pods, expected)
        if len(workflows) == 1 and not found:
            if record:
                trees.record(path, seen)
            found += trees.differences(path, seen)
    return found


def finished(namespace: Namespace, name: str) -> Object:
    def probe() -> Object | None:
        workflow = namespace.get("Workflow", name)
        return workflow if (workflow.get("status") or {}).get("finishedAt") else None

    return until(f"the end of workflow {name}", probe, interval=0.5)


def values(node: Object, side: str) -> Object:
    return {p["name"]: p.get("value") for p in node.get(side, {}).get("parameters", [])}


def most_at_once(pods: list[Object]) -> int:
    """The most main containers that ran together, by the kubelet's clock rather than the controller's word."""
    states = [c["state"] for pod in pods for c in pod["status"].get("containerStatuses", []) if c["name"] == "main"]
    runs = [state.get("terminated") or state.get("running") or {} for state in states]
    spans = [(r["startedAt"], r.get("finishedAt", "never")) for r in runs if r.get("startedAt")]
    return max((sum(start <= moment < end for start, end in spans) for moment, _ in spans), default=0)


def differences(seen: Object, pods: list[Object], expect: Object) -> list[str]:
    name, status = seen["metadata"]["name"], seen["status"]
    nodes = list(status.get("nodes", {}).values())
    found = []

    def compare(what: str, got: object, want: object) -> None:
        if got != want:
            found.append(f"{what} is {got!r}, not {want!r}")

    if status["phase"] not in expect["phase"].split("|"):
        found.append(f"{name} is {status['phase']}, not {expect['phase']}: {status.get('message', '')}")
    for shown, want in expect.get("nodes", {}).items():
        matches = [node for node in nodes if node.get("displayName") == shown]
        compare(f"the number of nodes named {shown}", len(matches), 1)
        for node in matches[:1]:
            compare(f"the phase of {shown}", node.get("phase"), want["phase"])
            for key, side in (("inputs", "inputs"), ("parameters", "outputs")):
                for parameter, value in want.get(key, {}).items():
                    compare(f"{shown}.{side}.{parameter}", values(node, side).get(parameter), value)
            if "result" in want:
                compare(f"the result of {shown}", node.get("outputs", {}).get("result"), want["result"])
    found += [f"{n['displayName']} should not exist" for n in nodes if n.get("displayName") in expect.get("absent", [])]
    if "pods" in expect:
        compare("the number of pods", len(pods), expect["pods"])
    if "maxConcurrentPods" in expect and (most := most_at_once(pods)) > expect["maxConcurrentPods"]:
        found.append(f"{most} pods ran at once, over {expect['maxConcurrentPods']}")
    return found
