"""What differs when the steps run on workers.

Each run of a step stands in for a pod. It is named by its worker's UID and its `node.taskName`, and shares the worker's
fate. The rules are then the same, so a step that two workers have begun is a breach.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random

from harness import simulated
from harness.history import Change
from harness.kube import Object
from harness.replicas import HOME

from .attempts import Attempt, Pod
from .faults import CUES, Fault, Faults
from .load import GRACE
from .record import Line

# The share of workers that are evicted as they start.
EARLY_EVICTIONS = 0.15


def worker_of(run: str) -> str:
    return run.partition("/")[0]


@dataclass
class PooledFaults(Faults):
    # By UID.
    workers: dict[str, Change] = field(default_factory=dict)

    def schedule(self, chance: Random) -> list[Fault]:
        first, *others = super().schedule(chance)
        others.insert(chance.randint(1, len(others)), self.kill_controller)
        return [first, *others]

    def see_pod(self, pod: Change) -> None:
        self.workers[pod.uid] = pod
        chance = Random(f"{self.seed} {len(self.workers)}")
        if chance.random() < EARLY_EVICTIONS:
            self.begin(partial(self.evict, pod, "before", is_plain=False), chance.uniform(0, 4))

    def see_line(self, line: Line) -> None:
        super().see_line(line)
        if line.event != "start":
            return
        number = self.pod_counts[line.step]
        self.pod_counts[line.step] += 1
        moments = (
            [moment for moment in self.steps[line.step].evictions if moment != "before"]
            if line.step in self.steps
            else []
        )
        if number < len(moments):
            chance, (cue, longest) = Random(f"{self.seed} {line.step} {number}"), CUES[moments[number]]
            strike = partial(
                self.evict, self.workers[worker_of(line.pod_uid)], moments[number], is_plain=chance.random() < 0.25
            )
            self.planned[line.pod_uid, cue] = partial(self.begin, strike, chance.uniform(0, longest))
            super().see_line(line)

    def unended_runs(self) -> Iterator[Line]:
        """The first line of each one on the spare node."""
        spare = {pod.uid for pod in self.on_spare()}
        for run, events in list(self.record.events.items()):
            if worker_of(run) in spare and "start" in events and "end" not in events:
                yield events["start"]

    def is_spare_busy(self) -> bool:
        return any(self.unended_runs())

    def stranded(self) -> set[str]:
        return {line.workflow for line in self.unended_runs()}

    def kill_controller(self, _: Random) -> None:
        def kill() -> None:
            for pod in HOME.items("Pod", "app=workflow-controller"):
                HOME.delete("Pod", pod["metadata"]["name"], gracePeriodSeconds=0)

        simulated.persist(kill)
        self.note("killed the workflow-controller")


def of_step(name: str, status: Object, _: list[Change], faults: Faults) -> list[Attempt]:
    nodes = [node for node in status.get("nodes", {}).values() if node["name"].startswith(f"{name}(")]
    return [Attempt(node, runs_of(node, faults)) for node in sorted(nodes, key=lambda node: str(node["name"]))]


def runs_of(node: Object, faults: Faults) -> list[Pod]:
    workflow, _, number = node["id"].rpartition("-")
    task = f"{workflow}-{node['templateName']}-{number}"
    lost = {
        change.uid for change in faults.history.changes if change.kind == "Pod" and change.host == faults.spare.name
    }
    spans = [(began - 2 * GRACE, ready) for began, ready in faults.outages]

    def followed(run: str) -> Pod:
        evicted = faults.evicted.get(worker_of(run))
        return Pod(
            task,
            run,
            faults.record.events[run],
            had_main=True,
            was_evicted=evicted is not None,
            was_lost=worker_of(run) in lost and faults.lost_after is not None,
            was_cut_off=evicted is not None and any(since <= evicted <= until for since, until in spans),
            had_reported=False,
        )

    runs = [followed(run) for run in faults.record.events if run.endswith(f"/{task}")]
    if not runs and node.get("phase") == "Error":
        # Its worker went between the command's start and its first line, or before it could say that it had not begun.
        return [
            Pod(task, "", {}, had_main=True, was_evicted=True, was_lost=False, was_cut_off=False, had_reported=False)
        ]
    return runs
