"""What every path has in common: one side's controller, and the clocks around a piece of work."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import controller, simulated
from harness.kube import Object
from harness.simulated import PREFIX, Outcome, Simulation

from .. import workflows
from ..controllers import Measured, configure, running
from ..lab import HOME, WORK
from ..meters import server_pid
from ..side_by_side.sides import ARGO_FLAGS
from ..side_by_side.waiting import Waiter

KUBELETS = 16
# For each wait, in seconds.
PATIENCE = 300


@dataclass(frozen=True)
class Trial:
    """One path, at one size, on one side."""

    path: str
    items: int
    program: str
    is_argo: bool


@dataclass(frozen=True)
class Cost:
    """In seconds."""

    wall: float
    cpu: float
    api_cpu: float


def exact_cpu_seconds(pid: int) -> float:
    """The clock that `clock_getcpuclockid` gives. /proc counts in steps of 10 ms, which a small run would feel."""
    return time.clock_gettime(~pid << 3 | 2)


class Stopwatch:
    """Runs from its making."""

    def __init__(self) -> None:
        self.api_server = server_pid("kube-apiserver")
        self.api_cpu, self.started = exact_cpu_seconds(self.api_server), time.monotonic()

    def cost(self, ended: float, cpu: float) -> Cost:
        return Cost(ended - self.started, cpu, exact_cpu_seconds(self.api_server) - self.api_cpu)


def started(trial: Trial, settings: Object) -> AbstractContextManager[Measured]:
    configure(settings)
    program = Path(trial.program)
    common = ["--kubeconfig", os.environ["KUBECONFIG"], "-n", HOME.name, "--loglevel", "error", "--executor-image"]
    if trial.is_argo:
        return running(program, [*common, controller.ARGO_EXECUTOR_IMAGE, *ARGO_FLAGS], controller.ARGO_TUNING)
    return running(program, ["controllers", *common, controller.SUPERVISOR_IMAGE], {"LEADER_ELECTION_DISABLE": "false"})


def workflow(name: str, main: Object, *templates: Object) -> Object:
    manifest = workflows.manifest(name, main)
    manifest["spec"]["templates"][1:] = templates
    return manifest


def loop(name: str, count: int, template: Object, at_a_time: int | None = None) -> Object:
    """Calls the template with each number below `count` as its input `in`."""
    each = workflows.call("each", "{{item}}") | {"template": template["name"], "withSequence": {"count": str(count)}}
    return workflow(name, {"dag": {"tasks": [each]}} | ({"parallelism": at_a_time} if at_a_time else {}), template)


def item_node(name: str, item: int) -> str:
    return f"{name}.each({item}:{item})"


def submit(items: list[Object]) -> None:
    simulated.create_all([(WORK.name, item) for item in items])


def succeeded(name: str) -> dict[str, Object]:
    """The nodes of a workflow that must have succeeded, by name."""

    def offloaded(_: str) -> str:
        raise workflows.WrongResult(f"{name} has offloaded its nodes")

    status = WORK.get("Workflow", name)["status"]
    has_nodes = status.keys() & {"nodes", "compressedNodes"}
    nodes = workflows.nodes_of(status, offloaded) if has_nodes else []
    messages = [status.get("message"), *(node.get("message") for node in nodes if node["phase"] != "Succeeded")]
    workflows.expect(status["phase"], "Succeeded", f"the phase of {name} ({next(filter(None, messages), None)})")
    return {node["name"]: node for node in nodes}


def output(node: Object) -> str:
    return str(node["outputs"]["parameters"][0]["value"])


def briefly(pod: Object) -> Outcome:
    outputs = workflows.outputs_of(simulated.node_name(pod))
    return Outcome(0, outputs, simulated.running_time(pod, 0.1, 0.5), is_seen_running=False)


def simulated_pods(behaviour: Callable[[Object], Outcome] = briefly) -> AbstractContextManager[Simulation]:
    return simulated.simulated_pods(behaviour, KUBELETS)


@dataclass
class Stage:
    trial: Trial
    process: Measured
    waiter: Waiter

    def cpu_seconds(self) -> float:
        assert self.process.process
        return exact_cpu_seconds(self.process.process.pid)

    def timed(self, work: Callable[[], float]) -> Cost:
        """`work` returns when it ended."""
        before, stopwatch = self.cpu_seconds(), Stopwatch()
        ended = work()
        return stopwatch.cost(ended, self.cpu_seconds() - before)

    def run(self, manifests: list[Object]) -> float:
        submit(manifests)
        ended = self.waiter.completion([manifest["metadata"]["name"] for manifest in manifests])
        if not self.trial.is_argo:
            self.waiter.none_left("Pod", f"{PREFIX}workflow,!{PREFIX}component,{PREFIX}completed!=true")
            self.waiter.none_left("WorkflowTaskResult", f"{PREFIX}workflow")
        return ended

    def time_run(self, manifests: list[Object]) -> Cost:
        return self.timed(lambda: self.run(manifests))


def waiter_for(*checks: Callable[[], None]) -> Waiter:
    waiter = Waiter(1, *checks)
    waiter.timeout = PATIENCE
    return waiter


@contextmanager
def staged(trial: Trial, simulation: Simulation | None = None, settings: Object | None = None) -> Iterator[Stage]:
    """A controller that is known to be ready, since it has run a workflow."""
    with started(trial, settings or {}) as process:
        stage = Stage(trial, process, waiter_for(process.check, *([simulation.check] if simulation else [])))
        stage.run([workflow("first", {"suspend": {"duration": "0"}})])
        yield stage
