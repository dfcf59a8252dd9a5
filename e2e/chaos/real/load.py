"""The workflows of a run, what each step must do, and when its pods are to be disrupted."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Literal, TypeVar

from harness.disruptions import SPARE_TOLERATION
from harness.kube import Object

from ..load import API_VERSION, Lock, synchronization

T = TypeVar("T")
# Before the command, in mid-work, or just after its end.
Moment = Literal["before", "during", "after"]

IMAGE = "busybox:1.37"
SCRIPT = Path(__file__).with_name("step.sh").read_text()
# In seconds. The first is also in the script.
BEAT, GRACE = 0.25, 8
OWN_FAILURE = 3
# So many workflows in a row share a mutex and a semaphore. Spread over the whole run, they would seldom compete.
NEIGHBOURS = 12
# As a mesh's proxy, it is not in the template and ends only when it is told to.
SIDECAR = {
    "name": "proxy",
    "image": IMAGE,
    "command": ["sh", "-c", "trap 'exit 143' TERM; sleep 3600 & wait"],
    "env": [{"name": "ARGO_CONTAINER_NAME", "value": "proxy"}],
}


@dataclass(frozen=True)
class Step:
    name: str
    # The step whose outputs it reads.
    after: str = ""
    exit_code: int = 0
    is_memoized: bool = False
    beats: int = 1
    # At SIGTERM it exits with this code, or goes on to "finish", or will "linger" until it is killed.
    on_term: str = "0"
    has_sidecar: bool = False
    # One for each of its first pods.
    evictions: tuple[Moment, ...] = ()


SHAPES = {
    "one": [Step("a")],
    "chain": [Step("a"), Step("b", after="a")],
    "fan": [Step("a"), Step("b", after="a"), Step("c", after="a")],
    "fail": [Step("a", exit_code=OWN_FAILURE)],
    # Its second step gets the outputs of the first by way of the cache.
    "memo": [Step("a", is_memoized=True), Step("b", after="a")],
    # It holds a mutex until it is terminated, and then ignores SIGTERM.
    "stop": [Step("a", beats=1_000_000, on_term="linger")],
}
# The task that calls a memoized step's template again.
CACHE_HIT = "again"


@dataclass(frozen=True)
class Job:
    """One workflow."""

    name: str
    steps: tuple[Step, ...]
    lock: Lock | None = None
    # Whether each pod takes the lock, or else the workflow.
    is_lock_per_step: bool = False
    pod_gc: str = ""
    is_pooled: bool = False
    # It is submitted when this job has begun, and waits for the same mutex. This job is then terminated.
    successor: "Job | None" = None

    @property
    def phase(self) -> str:
        return "Failed" if self.successor or any(step.exit_code for step in self.steps) else "Succeeded"

    def family(self) -> list["Job"]:
        return [self, self.successor] if self.successor else [self]

    def manifest(self, namespace: str, record: Path) -> Object:
        locking = synchronization((self.lock,) if self.lock else (), namespace)
        templates = [self.template(step, namespace) | (locking if self.is_lock_per_step else {}) for step in self.steps]
        spec: Object = {
            "entrypoint": "main",
            "templates": [{"name": "main", "dag": {"tasks": list(self.tasks())}}, *templates],
            "volumes": [{"name": "record", "hostPath": {"path": str(record), "type": "File"}}],
            "tolerations": [SPARE_TOLERATION],
            "podSpecPatch": json.dumps({"terminationGracePeriodSeconds": GRACE}),
            **({} if self.is_lock_per_step else locking),
        }
        if self.is_pooled:
            spec["templateDefaults"] = {"pool": {"initialReplicas": 4}}
        if self.pod_gc:
            spec["podGC"] = {"strategy": self.pod_gc, "deleteDelayDuration": "0s"}
        return {"apiVersion": API_VERSION, "kind": "Workflow", "metadata": {"name": self.name}, "spec": spec}

    def tasks(self) -> Iterator[Object]:
        memoized = {step.name for step in self.steps if step.is_memoized}
        for step in self.steps:
            task: Object = {"name": step.name, "template": step.name}
            if step.after:
                source = CACHE_HIT if step.after in memoized else step.after
                parameter = {"name": "given", "value": "{{tasks." + source + ".outputs.parameters.out}}"}
                artifact = {"name": "given", "from": "{{tasks." + source + ".outputs.artifacts.out}}"}
                task |= {"depends": source, "arguments": {"parameters": [parameter], "artifacts": [artifact]}}
            yield task
            if step.is_memoized:
                yield {"name": CACHE_HIT, "template": step.name, "depends": step.name}

    def template(self, step: Step, namespace: str) -> Object:
        given = "{{inputs.parameters.given}}" if step.after else ""
        values = {"STEP": f"{self.name}.{step.name}", "GIVEN": given, "ON_TERM": step.on_term}
        values |= {"BEATS": str(step.beats), "CODE": str(step.exit_code)}
        variables: list[Object] = [{"name": name, "value": value} for name, value in values.items()]
        variables.append({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}})
        if self.is_pooled:
            variables.append({"name": "POD", "value": "$(POD)/{{node.taskName}}"})
        mounts = [{"name": "record", "mountPath": "/record"}]
        template: Object = {
            "name": step.name,
            "container": {"image": IMAGE, "command": ["sh", "-c", SCRIPT], "env": variables, "volumeMounts": mounts},
            "outputs": {
                "parameters": [{"name": "out", "valueFrom": {"path": "/tmp/parameter"}}],
                "artifacts": [{"name": "out", "path": "/tmp/artifact"}],
            },
            "retryStrategy": {"limit": 5, "retryPolicy": "OnError"},
        }
        if step.after:
            artifacts = [{"name": "given", "path": "/tmp/given"}]
            template["inputs"] = {"parameters": [{"name": "given"}], "artifacts": artifacts}
        if step.is_memoized:
            template["memoize"] = {"key": self.name, "cache": {"configMap": {"name": namespace}}}
        if step.has_sidecar and not self.is_pooled:
            template["podSpecPatch"] = json.dumps({"containers": [SIDECAR]})
        return template


def whole_parameter(pod_uid: str) -> str:
    return f"whole-{pod_uid}"


def whole_artifact(pod_uid: str) -> bytes:
    return f"{pod_uid}{' ' * 50_000}\n".encode() * 2


def deck(chance: Random, cards: Sequence[T]) -> Iterator[T]:
    """Each card comes once before any comes again, so that a small run has every kind too."""
    while True:
        yield from chance.sample(cards, len(cards))


def draw(chance: Random, steps: int, *, is_pooled: bool) -> list[Job]:
    """Workflows with at least so many steps that run, not counting retries."""
    shapes = deck(chance, ["one", "chain", "chain", "fan", "fan", "fail", "fail", "memo", "stop"])
    plans: list[tuple[Moment, ...]] = [("before",), ("during",), ("during",), ("after",), ("after",)]
    evictions = deck(chance, [*plans, ("before", "during"), *[()] * 7])
    manners = ["0", "0", "1", "finish", "linger"]
    # Those that will be evicted in mid-work have a deck of their own.
    of_victims, of_others = deck(chance, manners), deck(chance, manners)
    sidecars, sizes = deck(chance, [True, False, False, False]), deck(chance, [0, 0, 1, 2, 2])
    pod_gcs = deck(chance, ["OnPodCompletion", "OnPodCompletion", "OnWorkflowCompletion", ""])

    def varied(step: Step) -> Step:
        plan = next(evictions)
        is_victim = "during" in plan
        beats = chance.randint(14, 18) if is_victim else chance.randint(1, 8)
        on_term = next(of_victims if is_victim else of_others)
        return replace(step, beats=beats, on_term=on_term, has_sidecar=next(sidecars), evictions=plan)

    def job(number: int) -> Job:
        shape, group = next(shapes), number // NEIGHBOURS
        plain = Job(
            f"{shape}-{number}", (), is_lock_per_step=chance.random() < 0.5, pod_gc=next(pod_gcs), is_pooled=is_pooled
        )
        if shape == "stop":
            holder = replace(plain, steps=tuple(SHAPES[shape]), lock=Lock(f"held-{number}"))
            return replace(holder, successor=replace(holder, name=f"next-{number}", steps=(Step("a", beats=4),)))
        lock = [None, Lock(f"mutex-{group}"), Lock(f"semaphore-{group}", 2)][next(sizes)]
        return replace(plain, steps=tuple(map(varied, SHAPES[shape])), lock=lock)

    jobs: list[Job] = []
    numbers = itertools.count()
    while sum(len(member.steps) for one in jobs for member in one.family()) < steps:
        jobs.append(job(next(numbers)))
    return jobs
