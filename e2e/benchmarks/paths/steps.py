"""The paths of steps whose pods are simulated: locks, memoization and references."""

import itertools
import json
from collections import defaultdict

from harness.kube import Object
from harness.simulated import PREFIX, PodRun, Simulation

from .. import workflows
from ..lab import HOME, WORK
from ..workflows import Fanout, end_of, expect, output_of
from .stage import Cost, Trial, item_node, loop, output, simulated_pods, staged, submit, succeeded, workflow

# The semaphore's size, how many mutexes there are for each 200 steps, and how many rows of references run at once.
WIDTH = 20
STEPS_OF_A_WORKFLOW = 5
CACHE = "results"
MEMOIZED = workflows.WORK | {"memoize": {"key": "k{{inputs.parameters.in}}", "cache": {"configMap": {"name": CACHE}}}}


def config_map(name: str, data: dict[str, str], labels: dict[str, str] | None = None) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels or {}}, "data": data}


def most_at_once(pods: list[PodRun]) -> int:
    changes = sorted([(pod.created, 1) for pod in pods] + [(end_of(pod), -1) for pod in pods])
    return max(itertools.accumulate(change for _, change in changes))


def check_loop(name: str, items: int, simulation: Simulation) -> None:
    wanted, nodes = Fanout(name, items).inputs(), succeeded(name)
    expect(sorted(pod.node for pod in simulation.pods), sorted(wanted), f"the pods of {name}")
    expect([output(nodes[node]) for node in wanted], list(map(output_of, wanted)), f"the outputs of {name}")


def semaphore(trial: Trial) -> Cost:
    WORK.apply(config_map("limits", {"steps": str(WIDTH)}))
    lock = {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": "steps"}}]}
    with simulated_pods() as simulation, staged(trial, simulation) as stage:
        cost = stage.time_run([loop("semaphore", trial.items, workflows.WORK | {"synchronization": lock})])
    check_loop("semaphore", trial.items, simulation)
    expect(max(most_at_once(simulation.pods), WIDTH), WIDTH, "the most steps that held the semaphore")
    return cost


def mutexes(trial: Trial) -> Cost:
    locked = workflows.WORK | {"synchronization": {"mutexes": [{"name": "{{inputs.parameters.in}}"}]}}
    names = [f"mutexes-{number}" for number in range(max(trial.items // STEPS_OF_A_WORKFLOW, 1))]
    count, mutex_of = max(trial.items * WIDTH // 200, 1), {}

    def manifest(number: int, name: str) -> Object:
        steps = []
        for step in range(STEPS_OF_A_WORKFLOW):
            mutex = mutex_of[f"{name}[{step}].step-{step}"] = f"table-{(number + 7 * step) % count}"
            steps.append([workflows.call(f"step-{step}", mutex)])
        return workflow(name, {"steps": steps}, locked)

    with simulated_pods() as simulation, staged(trial, simulation) as stage:
        cost = stage.time_run([manifest(number, name) for number, name in enumerate(names)])
    for name in names:
        succeeded(name)
    expect(sorted(pod.node for pod in simulation.pods), sorted(mutex_of), "the pods")
    holders = defaultdict(list)
    for pod in simulation.pods:
        holders[mutex_of[pod.node]].append(pod)
    expect(max(map(most_at_once, holders.values())), 1, "the most steps that held one mutex")
    return cost


def cache_misses(trial: Trial) -> Cost:
    HOME.delete("ConfigMap", CACHE)
    with simulated_pods() as simulation, staged(trial, simulation) as stage:
        cost = stage.time_run([loop("misses", trial.items, MEMOIZED, workflows.AT_A_TIME)])
    check_loop("misses", trial.items, simulation)
    cached = {key: output(json.loads(entry)) for key, entry in HOME.get("ConfigMap", CACHE)["data"].items()}
    expect(cached, {f"k{item}": output_of(item_node("misses", item)) for item in range(trial.items)}, "the cache")
    return cost


def cache_hits(trial: Trial) -> Cost:
    then = "2026-01-01T00:00:00Z"
    times = {"creationTimestamp": then, "lastHitTimestamp": then}
    keys = [f"k{item}" for item in range(trial.items)]
    entries = {key: json.dumps({"nodeID": key, "outputs": workflows.outputs_of(key), **times}) for key in keys}
    HOME.delete("ConfigMap", CACHE)
    HOME.create(config_map(CACHE, entries, {PREFIX + "configmap-type": "Cache"}))
    with simulated_pods() as simulation, staged(trial, simulation) as stage:

        def are_noted() -> bool:
            stored = HOME.get("ConfigMap", CACHE)["data"].values()
            return all(json.loads(entry)["lastHitTimestamp"] != then for entry in stored)

        def run() -> float:
            ended = stage.run([loop("hits", trial.items, MEMOIZED, workflows.AT_A_TIME)])
            stage.waiter.until("the times of the hits", are_noted, interval=0.5)
            return ended

        cost = stage.timed(run)
    nodes = succeeded("hits")
    expect(len(simulation.pods), 0, "the pods")
    found = [output(nodes[item_node("hits", item)]) for item in range(trial.items)]
    expect(found, list(map(output_of, keys)), "the outputs")
    return cost


def references(trial: Trial) -> Cost:
    def library(number: int) -> Object:
        template = {"name": "run", "container": {"image": "busybox:1.37", "command": ["echo", str(number)]}}
        kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTemplate"}
        return kind | {"metadata": {"name": f"w{number}"}, "spec": {"templates": [template]}}

    def task(number: int) -> Object:
        before = {"depends": f"t{number - WIDTH}"} if number >= WIDTH else {}
        return {"name": f"t{number}", "templateRef": {"name": f"w{number}", "template": "run"}, **before}

    numbers = range(trial.items)
    submit(list(map(library, numbers)))
    with simulated_pods() as simulation, staged(trial, simulation) as stage:
        cost = stage.time_run([workflow("references", {"dag": {"tasks": list(map(task, numbers))}})])
    succeeded("references")
    expect(sorted(pod.node for pod in simulation.pods), sorted(f"references.t{each}" for each in numbers), "the pods")
    stored = WORK.get("Workflow", "references")["status"]["storedTemplates"]
    commands = [stored[f"namespaced/w{number}/run"]["container"]["command"][1] for number in numbers]
    expect(commands, list(map(str, numbers)), "the stored templates")
    return cost
