"""The paths that go through many workflows: archiving, deletion, a restart, and two commands."""

import itertools
import json
import resource
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from harness import databases, history, kube, simulated
from harness.background import in_background
from harness.kube import ApiError, Object
from harness.simulated import PREFIX, Outcome

from .. import workflows
from ..lab import HOME, WORK
from ..side_by_side import backlog, bare
from ..workflows import TEN_TASKS, Dag, expect
from .stage import Cost, Stage, Stopwatch, Trial, briefly, simulated_pods, staged, started, submit, waiter_for

ARCHIVING = PREFIX + "workflow-archiving-status"
OLD = "old"
MUTEX = f"{WORK.name}/Mutex/shared"
# A controller that takes less than this share of a core for a second has caught up.
IDLE = 0.03


def store(items: Iterable[Object]) -> None:
    """Straight in etcd, which takes far less than any controller's work on them.

    Each needs a revision of its own: a watch that resumes in the middle of one would miss the rest.
    """
    with closing(history.connect()) as etcd:
        for item in items:
            etcd.request("POST", "/v3/kv/put", json.dumps(backlog.put(item)["requestPut"]))
            response = etcd.getresponse()
            reply = response.read()
            if response.status != 200:
                raise ApiError(response.status, f"cannot store a workflow in etcd: {reply[:600]!r}")


def finished(count: int, labels: dict[str, str], spec: Object) -> list[Object]:
    items = list(map(backlog.finished, range(count)))
    for item in items:
        item["metadata"]["labels"] |= labels
        item["spec"] |= spec
    return items


def time_until(stage: Stage, items: list[Object], is_done: Callable[[], bool]) -> Cost:
    """`is_done` must not list the workflows, which would take more of the API server than the work does."""

    def work() -> float:
        store(items)
        stage.waiter.until("the last workflow", is_done)
        return time.monotonic()

    return stage.timed(work)


def count_archived(count: int) -> int:
    with bare.arrivals("Workflow", f"{OLD},{ARCHIVING}=Archived") as archived:
        return len(list(itertools.islice(archived, count)))


def are_deleted() -> bool:
    keys = f"/registry/argoproj.io/workflows/{WORK.name}/finished-"
    whole = {"key": history.encoded(keys), "range_end": history.encoded(keys + "\x7f"), "count_only": True}
    return "count" not in history.call("kv/range", whole)


def archive(trial: Trial) -> Cost:
    items = finished(trial.items, {OLD: "true", ARCHIVING: "Pending"}, {})
    with databases.started("postgresql") as database:
        HOME.apply(database.secret())
        with staged(trial, settings={"persistence": database.settings() | {"archive": True}}) as stage:
            stage.waiter.none_left("Workflow", f"{ARCHIVING}=Pending")
            cost = time_until(stage, items, in_background(lambda: count_archived(trial.items)).done)
        whole = "name like 'finished-%' and workflow::jsonb #>> array['status', 'nodes', name, 'progress'] = '10/10'"
        rows = database.query(f"select count(*) from argo_archived_workflows where {whole}")
    expect(rows, [[str(trial.items)]], "the archived workflows")
    return cost


def ttl(trial: Trial) -> Cost:
    items = finished(trial.items, {}, {"ttlStrategy": {"secondsAfterCompletion": 60}})
    with staged(trial) as stage:
        cost = time_until(stage, items, are_deleted)
    expect([item["metadata"]["name"] for item in WORK.items("Workflow")], ["first"], "the workflows that are left")
    return cost


def await_rest(stage: Stage) -> None:
    readings = [-1.0]

    def is_idle() -> bool:
        readings.append(stage.cpu_seconds())
        return readings[-1] - readings[-2] < IDLE

    stage.waiter.until("the controller to come to rest", is_idle, interval=1)


def restart(trial: Trial) -> Cost:
    dags = [Dag(f"running-{number:05}", workflows.in_a_row(2)) for number in range(trial.items)]
    ending, first_pods = dags[::-10], {}

    def behave(pod: Object) -> Outcome:
        if not simulated.node_name(pod).endswith(".task-0"):
            return Outcome(0, briefly(pod).outputs)
        first_pods[pod["labels"][PREFIX + "workflow"]] = pod
        return Outcome(seconds=86400)

    with simulated_pods(behave) as simulation:
        with staged(trial, simulation) as stage:
            submit([dag.manifest() for dag in dags])
            stage.waiter.until("the pods", lambda: len(first_pods) == len(dags))
            await_rest(stage)
        runs = {pod.workflow: pod for pod in simulation.pods}
        with closing(kube.connect()) as connection:
            for dag in ending:
                simulation.finish(runs[dag.name], first_pods[dag.name], briefly(first_pods[dag.name]), connection)
        waiter, stopwatch = waiter_for(simulation.check), Stopwatch()
        with started(trial, {}) as process:
            waiter.checks += (process.check,)
            stage, ended = Stage(trial, process, waiter), waiter.completion([dag.name for dag in ending])
            await_rest(stage)
            cost = stopwatch.cost(ended, stage.cpu_seconds())
    for dag in ending:
        status = WORK.get("Workflow", dag.name)["status"]
        pods = [pod for pod in simulation.pods if pod.workflow == dag.name]
        workflows.check(dag, status, list(status["nodes"].values()), pods)
    expect(len(simulation.pods), len(dags) + len(ending), "the pods")
    expect(len(WORK.items("Workflow", f"{PREFIX}phase=Running")), len(dags) - len(ending), "the running workflows")
    return cost


def locked(number: int) -> Object:
    """The first holds the mutex, and the others wait for it. No two have the same spec."""
    item = backlog.stored(Dag(f"locked-{number:06}", TEN_TASKS), 86400 - number)
    item["spec"] |= {"synchronization": {"mutexes": [{"name": "shared"}]}, "activeDeadlineSeconds": 10**6 + number}
    lock = {"mutex": {"waiting" if number else "holding": [{"mutex": MUTEX, "holder": f"{WORK.name}/locked-000000"}]}}
    phase, message = ("Pending", f"Waiting for {MUTEX} lock. Lock status: 0/1") if number else ("Running", "")
    item["metadata"]["labels"] |= {PREFIX + "phase": phase, PREFIX + "completed": "false"}
    return item | {"status": {"phase": phase, "message": message, "synchronization": lock}}


def fill(count: int) -> int:
    """Returns how many of the workflows wait."""
    waiting = max(count // 5, 1)
    store(itertools.chain(map(locked, range(waiting + 1)), map(backlog.finished, range(count - waiting - 1))))
    templates = (Dag(f"template-{number}", TEN_TASKS).manifest() for number in range(count // 50))
    submit([template | {"kind": "WorkflowTemplate"} for template in templates])
    # A list waits until the API server's cache has them all.
    WORK.items("Workflow", "none")
    return waiting


def command(trial: Trial, *arguments: str) -> tuple[Cost, Object]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, stopwatch = cpu_seconds(), Stopwatch()
    done = subprocess.run([trial.program, *arguments, "-o", "json"], capture_output=True, text=True)
    cost = stopwatch.cost(time.monotonic(), cpu_seconds() - before)
    expect(done.returncode, 1, f"the exit code of {arguments[0]} ({done.stderr})")
    return cost, json.loads(done.stdout)


def why(trial: Trial) -> Cost:
    waiting = fill(trial.items)
    cost, report = command(trial, "why", f"locked-{waiting:06}", "-n", WORK.name)
    limits = [cause["limit"] for cause in report["causes"] if cause.get("limit")]
    expect([(limit["place"], limit["waiting"]) for limit in limits], [(waiting, waiting)], "the place in the queue")
    return cost


def doctor(trial: Trial) -> Cost:
    fill(trial.items)
    cost, report = command(trial, "doctor", "-n", HOME.name)
    survey = json.dumps(report["sections"][-1]["checks"][0]).replace(",", "")
    expect(f" {trial.items} Workflows" in survey, True, f"whether it saw every workflow ({survey})")
    return cost
