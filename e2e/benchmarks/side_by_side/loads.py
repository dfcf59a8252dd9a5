"""The scenarios whose pods are simulated."""

import itertools
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from harness import databases, kube, simulated
from harness.kube import Object
from harness.simulated import PREFIX, Outcome, PodRun, Simulation

from .. import workflows
from ..controllers import Measured
from ..lab import HOME, WORK
from ..meters import Figures, Meter, Traffic, known_as_succeeded, median_ms, p99_ms
from ..workflows import AT_A_TIME, LABEL, TEN_TASKS, Dag, Fanout, Load
from . import backlog as stored
from . import bare, sides
from .model import ARGO, OURS, Plan
from .waiting import Waiter, count_of, has_any

SUBMITTERS, KUBELETS = 8, 16
LEAST_FOR_P99 = 100
# More nodes than this may not fit in a workflow, even compressed.
MOST_WITHOUT_DATABASE = 10_000
# Pods of the workflows whose names begin so run for BRIEF seconds.
SMALL, BRIEF = "small", 0.3


def behave(pod: Object) -> Outcome:
    outcome = workflows.behave(pod)
    return replace(outcome, seconds=BRIEF) if simulated.node_name(pod).startswith(SMALL) else outcome


def submit(loads: Sequence[Load]) -> None:
    def submit_each(share: Sequence[Load]) -> None:
        with closing(kube.connect()) as connection:
            for load in share:
                simulated.send(connection, "POST", WORK.path("Workflow"), load.manifest(), "application/json")

    with ThreadPoolExecutor(SUBMITTERS) as pool:
        list(pool.map(submit_each, [loads[first::SUBMITTERS] for first in range(SUBMITTERS)]))


@dataclass
class Stage:
    """A controller, with simulated pods."""

    plan: Plan
    process: Measured
    simulation: Simulation
    waiter: Waiter
    database: databases.Server | None

    def run(self, loads: Sequence[Load]) -> float:
        submit(loads)
        return self.waiter.completion([load.name for load in loads])

    def warm_up(self) -> None:
        """Once a workflow has run, the controller is known to be ready."""
        self.run([Dag(f"{SMALL}-first", workflows.in_a_row(1))])

    def pods(self) -> dict[str, list[PodRun]]:
        by_workflow = defaultdict(list)
        for pod in list(self.simulation.pods):
            by_workflow[pod.workflow].append(pod)
        return by_workflow

    def check(self, loads: Sequence[Load]) -> list[float]:
        """Returns the hand-offs."""
        pods = self.pods()
        for load in loads:
            status = WORK.get("Workflow", load.name)["status"]
            workflows.check(load, status, workflows.nodes_of(status, self.offloaded), pods[load.name])
        return [created - due for load in loads for due, created in load.handoffs(pods[load.name])]

    def offloaded(self, version: str) -> str:
        assert self.database
        return self.database.query(f"select nodes from argo_workflows where version = '{version}'")[0][0]

    def read(self, meter: Meter, ended: float) -> tuple[Figures, Traffic]:
        """The controller's figures are for its whole life."""
        own = {"cpu": self.process.cpu_seconds(), "memory": self.process.anonymous_mib(), "wall": ended - meter.started}
        return own | meter.cpu(), meter.traffic()

    def tidied(self, ended: float, selector: str = f"!{bare.INSTANCE}") -> float:
        """Our time runs until every pod is labelled, and our CPU until every result is deleted. Argo's do not."""
        if self.plan.side != ARGO:
            ended = self.waiter.none_left("Pod", f"{selector},{PREFIX}completed!=true")
            self.waiter.none_left("WorkflowTaskResult", selector)
        return ended


@contextmanager
def staged(
    plan: Plan, settings: Object, behaviour: Callable[[Object], Outcome] = behave, nodes: int = 0
) -> Iterator[Stage]:
    with ExitStack() as stack:
        database = stack.enter_context(databases.started("postgresql")) if nodes > MOST_WITHOUT_DATABASE else None
        if database:
            HOME.apply(database.secret())
            settings = settings | {"persistence": database.settings() | {"nodeStatusOffLoad": True}}
        argo_results = plan.scenario == "dags-takeover"
        simulation = stack.enter_context(simulated.simulated_pods(behaviour, KUBELETS, argo_results))
        process = stack.enter_context(sides.started(plan, settings))
        yield Stage(plan, process, simulation, Waiter(plan.scale, process.check, simulation.check), database)


def measure(plan: Plan, loads: Sequence[Load]) -> tuple[Figures, Traffic]:
    sizes = [len(load.inputs()) for load in loads]
    with staged(plan, {}, nodes=max(sizes)) as stage:
        stage.warm_up()
        meter, cpu_to_start = Meter(), stage.process.cpu_seconds()
        ended = stage.tidied(stage.run(loads))
        if plan.side == OURS:
            # Each workflow and each node has one for its start and one for its end. The first workflow had two nodes.
            events = 2 * (3 + sum(1 + load.node_count() for load in loads))
            stage.waiter.until(f"all {events} events", lambda: count_of("Event") >= events, interval=0.5)
        figures, traffic = stage.read(meter, ended)
        figures["events"] = count_of("Event")
        # Or Argo would go on labelling pods while the results are checked.
        stage.process.kill()
        figures["cpu_per_pod"] = 1000 * (figures["cpu"] - cpu_to_start) / sum(sizes)
        if handoffs := stage.check(loads):
            figures["handoff"] = median_ms(handoffs)
        if len(handoffs) >= LEAST_FOR_P99:
            figures["handoff_p99"] = p99_ms(handoffs)
    return figures, traffic


def dags(plan: Plan) -> tuple[Figures, Traffic]:
    return measure(plan, [Dag(f"dag-{number:05}", TEN_TASKS) for number in range(plan.sized(200))])


def fanout(plan: Plan) -> tuple[Figures, Traffic]:
    return measure(plan, [Fanout("fanout", plan.sized(3000))])


def chain(plan: Plan) -> tuple[Figures, Traffic]:
    return measure(plan, [Dag("chain", workflows.in_a_row(plan.sized(20, 2)))])


def backlog(plan: Plan) -> tuple[Figures, Traffic]:
    """From the controller's start until it has read every workflow, each has a phase, and a few more have finished.

    The pods of those that start after them never end, so that the slower side does no more work than the faster.
    """
    finishing: set[str] = set()
    allowed = min(plan.sized(stored.FINISHING, 2), stored.FINISHING)

    def behave_or_hang(pod: Object) -> Outcome:
        workflow = pod["labels"][PREFIX + "workflow"]
        if len(finishing) < allowed:
            finishing.add(workflow)
        return behave(pod) if workflow in finishing else Outcome(seconds=86400)

    meter = Meter()
    with staged(plan, {"parallelism": stored.RUNNING}, behave_or_hang) as stage:
        stage.waiter.until("the first workflows", lambda: len(stage.waiter.completed) == allowed)
        ended = stage.waiter.none_left("Workflow", f"{LABEL},!{PREFIX}phase")
        ended = stage.tidied(ended, f"{PREFIX}workflow in ({','.join(finishing)})")
        # Argo reads the finished workflows before it starts any, and ours meanwhile.
        if plan.side != ARGO:
            finished = plan.sized(stored.FINISHED) + allowed
            stage.waiter.until("the finished workflows", lambda: known_as_succeeded() == finished, interval=1)
            ended = time.monotonic()
        figures, traffic = stage.read(meter, ended)
        stage.waiter.until("the next workflows", lambda: len(stage.pods()) >= allowed + stored.RUNNING)
        stage.process.kill()
        stage.check([Dag(name, TEN_TASKS) for name in finishing])
        workflows.expect(len(stage.pods()) - allowed, stored.RUNNING, "workflows that run at once")
        workflows.expect(has_any("Workflow", f"{LABEL},{PREFIX}phase in (Failed,Error)"), False, "a failed workflow")
    return figures, traffic


def small_beside_bare(stage: Stage, state: str, count: int, until: Callable[[], float]) -> Figures:
    """Runs a small workflow and bare pods, both in a row. Hand-offs count up to the time that `until` gives."""
    small, plain = (Dag(f"{SMALL}-{kind}-{state}", workflows.in_a_row(count)) for kind in ("workflow", "bare"))
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", **workflows.WORK["container"]}]}
    # In a process of its own, so that it waits for the API server and not for the simulation's threads.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        # Waits until it has started.
        pool.apply(int)
        beside = pool.apply_async(bare.run_in_a_row, [plain.name, spec, count])
        stage.run([small])
        stage.waiter.until("the bare pods", beside.ready)
        beside.get()
    stage.check([small])
    last, pods = until(), stage.pods()

    def median(dag: Dag) -> float:
        handoffs = itertools.takewhile(lambda handoff: handoff[0] < last, dag.handoffs(pods[dag.name]))
        if not (times := [created - due for due, created in handoffs]):
            raise SystemExit("the fan-out ended before the small workflow's first hand-off; use a larger --scale")
        return median_ms(times)

    return {f"{state}_handoff": median(small), f"{state}_bare": median(plain)}


def pressure(plan: Plan) -> tuple[Figures, Traffic]:
    large, count = Fanout("fanout", plan.sized(3000, AT_A_TIME)), plan.sized(30, 3)
    with staged(plan, {}, nodes=large.items) as stage:
        stage.warm_up()
        figures = small_beside_bare(stage, "idle", count, lambda: float("inf"))
        before = len(stage.simulation.pods)
        submit([large])
        stage.waiter.until("the fan-out", lambda: len(stage.simulation.pods) >= before + AT_A_TIME)
        figures |= small_beside_bare(stage, "loaded", count, lambda: stage.waiter.completion([large.name]))
        stage.check([large])
    return figures, {}
