"""The scenarios with real pods, on the whole lab, each side with its own executor.

A time runs from a workflow's creation to its end, after another workflow has had the images pulled. A bare pod has an
init container, two others and a volume, as Argo's pods do, but no controller, and each container runs `true`.
"""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import controller, files
from harness.background import in_background
from harness.kube import Object
from harness.simulated import PREFIX

from .. import lab, workflows
from ..lab import WORK
from ..meters import Figures, Traffic
from . import bare, sides
from .model import OURS, Plan
from .waiting import Waiter

CONTAINER = {"image": "busybox:1.37", "command": ["true"]}
IN_A_ROW, WIDE, AT_A_TIME = 10, 100, 20
# Each adds a line to the file that the one before has saved, after it has checked how many there are.
RELAY = {
    "inputs": {"parameters": [{"name": "count"}], "artifacts": [{"name": "file", "path": "/tmp/in"}]},
    "outputs": {"artifacts": [{"name": "file", "path": "/tmp/out"}]},
    "container": CONTAINER
    | {
        "command": ["sh", "-ec"],
        "args": ["test $(wc -l </tmp/in) = {{inputs.parameters.count}}; (cat /tmp/in; date) >/tmp/out"],
    },
}


def manifest(name: str, main: Object, work: Object) -> Object:
    made = workflows.manifest(name, main)
    made["spec"]["templates"][1] = {"name": "work", **work}
    return made


def plain_row(name: str, count: int) -> Object:
    row = [[{"name": f"step-{number}", "template": "work"}] for number in range(count)]
    return manifest(name, {"steps": row}, {"container": CONTAINER})


def relay_row(count: int) -> Object:
    def step(number: int) -> Object:
        before = f"{{{{steps.step-{number - 1}.outputs.artifacts.file}}}}"
        file = {"name": "file"} | ({"from": before} if number else {"raw": {"data": "first\n"}})
        arguments = {"parameters": [{"name": "count", "value": str(number + 1)}], "artifacts": [file]}
        return {"name": f"step-{number}", "template": "work", "arguments": arguments}

    return manifest("relay", {"steps": [[step(number)] for number in range(count)]}, RELAY)


def seconds_for(waiter: Waiter, workflow: Object, pods: int) -> float:
    name, began = workflow["metadata"]["name"], time.monotonic()
    WORK.create(workflow)
    seconds = waiter.completion([name]) - began
    status = WORK.get("Workflow", name)["status"]
    workflows.expect(status["phase"], "Succeeded", f"the phase of {name} ({status.get('message')})")
    phases = [pod["status"]["phase"] for pod in WORK.items("Pod", f"{PREFIX}workflow={name}")]
    workflows.expect(phases, ["Succeeded"] * pods, f"the pods of {name}")
    return seconds


@contextmanager
def warmed_up(plan: Plan) -> Iterator[Waiter]:
    if plan.side == OURS:
        lab.load_supervisor()
    else:
        controller.load_argo_executor(Path(plan.program).with_name("argoexec"))
    lab.allow_workflows()
    for item in files.documents(files.E2E / "fixtures.yaml"):
        if item["metadata"]["name"] in ("my-minio-cred", "artifact-repositories"):
            WORK.apply(item)
    with sides.started(plan, {}) as process:
        waiter = Waiter(plan.scale, process.check)
        seconds_for(waiter, plain_row("first", 1), 1)
        yield waiter


def seconds_for_a_bare_pod(waiter: Waiter, count: int) -> float:
    def containers(*names: str) -> list[Object]:
        return [{"name": name, "volumeMounts": [{"name": "own", "mountPath": "/own"}], **CONTAINER} for name in names]

    spec = {"initContainers": containers("init"), "containers": containers("wait", "main")}
    pod = spec | {"restartPolicy": "Never", "volumes": [{"name": "own", "emptyDir": {}}]}
    ends = waiter.result("the bare pods", in_background(lambda: bare.run_in_a_row("bare", pod, count + 1)))
    return statistics.mean(later - earlier for earlier, later in itertools.pairwise(ends))


def steps(plan: Plan) -> tuple[Figures, Traffic]:
    count = plan.sized(IN_A_ROW)
    with warmed_up(plan) as waiter:
        figures = {
            "step": seconds_for(waiter, plain_row("plain", count), count) / count,
            "artifact_step": seconds_for(waiter, relay_row(count), count) / count,
        }
        if plan.side == OURS:
            figures["bare_step"] = seconds_for_a_bare_pod(waiter, min(count, IN_A_ROW))
    return figures, {}


def wide(plan: Plan) -> tuple[Figures, Traffic]:
    count = plan.sized(WIDE)
    loop = [[{"name": "each", "template": "work", "withSequence": {"count": str(count)}}]]
    workflow = manifest("wide", {"steps": loop}, {"container": CONTAINER})
    workflow["spec"]["parallelism"] = AT_A_TIME
    with warmed_up(plan) as waiter:
        return {"wall": seconds_for(waiter, workflow, count)}, {}
