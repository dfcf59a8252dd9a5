"""Large failed workflows as a controller would have left them, made by `argosy simulate`."""

import base64
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

from harness.kube import Object

from .controllers import ours
from .simulate import WORK, shapes, task


def failed_loop(name: str, size: int) -> Object:
    """A loop between two steps, in which one item has failed."""
    each = task("each", "{{item}}", withSequence={"count": size - 4}, dependencies=["first"])
    tasks = [task("first", "1"), each, task("sum", "{{tasks.each.outputs.parameters.out}}", dependencies=["each"])]
    return simulated(name, tasks, {"step": "each", "index": min(150, size - 5)})


def failed_layers(name: str, size: int) -> Object:
    """A DAG in layers of 100, whose last task has failed."""
    return simulated(name, shapes(size - 1)["layers"], {"step": f"t{size - 2}"})


def simulated(name: str, tasks: list[Object], failing: Object) -> Object:
    spec = {"entrypoint": "main", "templates": [{"name": "main", "dag": {"tasks": tasks}}, WORK]}
    manifest = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}, "spec": spec}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workflow").write_text(json.dumps(manifest))
        mocks = {"mocks": [{"outputs": {"out": "42"}}, failing | {"exitCode": 1}], "expect": {"phase": "Failed"}}
        Path(folder, "mocks").write_text(json.dumps(mocks))
        command = [str(ours("argosy")), "simulate", "workflow", "--mocks", "mocks", "-o", "json"]
        ended = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    for node in ended["status"]["nodes"].values():
        if node["type"] == "Pod":
            node["argosyUsage"] = "start=1 work=0.5 cpu=0.5 memory=1073741824"
    return manifest | {"metadata": {"name": name, "labels": ended["metadata"]["labels"]}, "status": ended["status"]}


def compressed(workflow: Object) -> Object:
    status = dict(workflow["status"])
    nodes = dict(sorted(status.pop("nodes").items(), key=lambda entry: entry[1]["name"]))
    text = base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode()
    return workflow | {"status": status | {"compressedNodes": text}}
