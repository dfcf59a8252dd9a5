"""Plays the kubelet and the executor on a cluster that has no node.

A pod that takes time costs three requests: it is Running at once, and when its time is up it writes its task result and
then its final status. A pod that takes none is never seen Running. Nothing is built from a pod's spec, so what it does
is a function of its metadata. One that is deleted while it runs still writes its result, as if within its grace period.

Requests are repeated for as long as the API server is away or busy.
"""

import heapq
import http.client
import itertools
import json
import socket
import ssl
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlencode

from . import kube
from .kube import ApiError, Object

PREFIX = "workflows.argoproj.io/"
# Spares both sides the pod's spec.
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
MERGE = "application/merge-patch+json"
RESULT_COMPLETED = PREFIX + "report-outputs-completed"
# What an executor copies from its pod, besides our stamps.
RESULT_LABELS = (PREFIX + "workflow", PREFIX + "controller-instanceid")
RETRY_SECONDS = 0.3

Step = Callable[[http.client.HTTPSConnection], None]


@dataclass(frozen=True)
class Outcome:
    exit_code: int = 0
    # As in a node's status: `parameters`, `artifacts`, `result`.
    outputs: Object | None = None
    # How long the pod is Running.
    seconds: float = 0
    # If not, it is Pending for that time, which spares a request.
    is_seen_running: bool = True


@dataclass(slots=True)
class PodRun:
    """One pod. Its times are by `time.monotonic`."""

    namespace: str
    workflow: str
    node: str
    name: str
    uid: str
    # When the watch showed it.
    created: float
    # Just before its final status was sent, or when it was found to be gone.
    ended: float | None = None


def node_name(metadata: Object) -> str:
    return str(metadata["annotations"][PREFIX + "node-name"])


def running_time(metadata: Object, least: float, most: float) -> float:
    """Evenly spread, and the same for a node's name in every run."""
    return least + (most - least) * zlib.crc32(node_name(metadata).encode()) / 2**32


def admit_pods(namespace: str) -> None:
    """Creates the service account without which the API server refuses pods. No controller does so here."""
    kube.Namespace(namespace).apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})


def send(connection: http.client.HTTPSConnection, method: str, path: str, body: Object, content_type: str) -> int:
    """Returns the status, if it is success or tells of another writer."""
    headers = {**kube.server().headers, "Accept": METADATA_ONLY, "Content-Type": content_type}
    try:
        connection.request(method, path, json.dumps(body).encode(), headers)
        response = connection.getresponse()
    except (ConnectionError, ssl.SSLEOFError):
        # The server closes a connection that was idle for long.
        connection.close()
        connection.request(method, path, json.dumps(body).encode(), headers)
        response = connection.getresponse()
    reply = response.read()
    if response.status == 422 and b"metadata.uid" in reply:
        return 409
    if response.status >= 300 and response.status not in (404, 409):
        raise ApiError(response.status, f"{method} {path}: {reply[:600]!r}")
    return response.status


def is_outage(error: Exception) -> bool:
    if isinstance(error, ApiError):
        # A server that has just started refuses everyone until it has read its roles.
        return error.status in (401, 403, 429) or error.status >= 500
    return isinstance(error, OSError | http.client.HTTPException)


def persist(request: Callable[[], object], after_failure: Callable[[], None] = lambda: None) -> None:
    """Repeats the request for as long as the API server is away."""

    def succeeds() -> bool:
        try:
            request()
        except Exception as error:
            if not is_outage(error):
                raise
            after_failure()
            return False
        return True

    kube.until("the API server", succeeds, interval=RETRY_SECONDS)


def create_all(items: list[tuple[str, Object]], workers: int = 4) -> None:
    """Creates each object in its namespace, through any outage."""

    def create_each(share: list[tuple[str, Object]]) -> None:
        with closing(kube.connect()) as connection:

            def create(namespace: str, item: Object) -> None:
                path = kube.Namespace(namespace).path(item["kind"])
                # A server that has just started may not know the kind yet.
                if send(connection, "POST", path, item, "application/json") == 404:
                    raise ApiError(503, f"there is no {path}")

            for namespace, item in share:
                persist(partial(create, namespace, item), connection.close)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(create_each, [items[first::workers] for first in range(workers)]))


class Agenda:
    """Steps, each to be taken by one worker when its time has come."""

    def __init__(self) -> None:
        self.steps: list[tuple[float, int, Step]] = []
        self.numbers = itertools.count()
        self.changed = threading.Condition()
        # Only one idle worker minds the clock, so that a step wakes one thread and not all.
        self.turn = threading.Lock()
        self.is_closed = False

    def add(self, step: Step, delay: float = 0) -> None:
        with self.changed:
            heapq.heappush(self.steps, (time.monotonic() + delay, next(self.numbers), step))
            self.changed.notify()

    def take(self) -> Step | None:
        with self.turn, self.changed:
            while not self.is_closed:
                wait = self.steps[0][0] - time.monotonic() if self.steps else None
                if wait is not None and wait <= 0:
                    return heapq.heappop(self.steps)[2]
                self.changed.wait(wait)
        return None

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify()


@dataclass
class Simulation:
    behaviour: Callable[[Object], Outcome]
    argo_results: bool
    # Empty for all.
    namespace: str
    # How many pods each node has had, by namespace and node name.
    starts: Counter[tuple[str, str]] = field(default_factory=Counter)
    # In the order of their creation.
    pods: list[PodRun] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    agenda: Agenda = field(default_factory=Agenda)
    watching: threading.Event = field(default_factory=threading.Event)
    stream: socket.socket | None = None

    def check(self) -> None:
        """Fails if the simulation has. Call it while waiting, or the wait will only time out."""
        if self.errors:
            raise self.errors[0]

    def guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            if not self.agenda.is_closed:
                self.errors.append(error)

    def watch(self) -> None:
        """The server ends a watch that falls behind. A new one begins with every pod that is still Pending."""
        seen: set[str] = set()
        while not self.agenda.is_closed:
            try:
                for metadata in self.pending_pods():
                    if metadata["uid"] not in seen:
                        seen.add(metadata["uid"])
                        self.admit(metadata)
            except Exception as error:
                # A line that an outage cut short is not JSON.
                if not is_outage(error) and not isinstance(error, json.JSONDecodeError):
                    raise
                time.sleep(RETRY_SECONDS)

    def pending_pods(self) -> Iterator[Object]:
        selectors = {"labelSelector": f"{PREFIX}workflow,!{PREFIX}component", "fieldSelector": "status.phase=Pending"}
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        path = f"/api/v1{scope}/pods?{urlencode({'watch': 1, **selectors})}"
        with closing(kube.connect()) as connection:
            connection.request("GET", path, headers={**kube.server().headers, "Accept": METADATA_ONLY})
            self.stream, events = connection.sock, connection.getresponse()
            if events.status != 200:
                raise ApiError(events.status, f"cannot watch pods: {events.read()!r}")
            self.stream.settimeout(None)
            self.watching.set()
            for line in events:
                if b'"ADDED"' in line[:20]:
                    metadata = json.loads(line)["object"]["metadata"]
                    metadata.pop("managedFields", None)
                    yield metadata

    def admit(self, metadata: Object) -> None:
        namespace, workflow, node = metadata["namespace"], metadata["labels"][PREFIX + "workflow"], node_name(metadata)
        pod = PodRun(namespace, workflow, node, metadata["name"], metadata["uid"], time.monotonic())
        self.starts[namespace, node] += 1
        self.pods.append(pod)
        outcome = self.behaviour(metadata)
        if outcome.seconds and outcome.is_seen_running:
            self.agenda.add(partial(self.start, pod, metadata, outcome))
        else:
            self.agenda.add(partial(self.finish, pod, metadata, outcome), outcome.seconds)

    def work(self) -> None:
        with closing(kube.connect()) as connection:
            while step := self.agenda.take():
                try:
                    step(connection)
                except Exception as error:
                    if not is_outage(error):
                        raise
                    connection.close()
                    self.agenda.add(step, RETRY_SECONDS)

    def start(self, pod: PodRun, metadata: Object, outcome: Outcome, connection: http.client.HTTPSConnection) -> None:
        state = {"running": {"startedAt": metadata["creationTimestamp"]}}
        containers = [{"name": name, "ready": True, "state": state} for name in ("wait", "main")]
        if not set_status(connection, pod, {"phase": "Running", "containerStatuses": containers}):
            pod.ended = time.monotonic()
            return
        if self.argo_results:
            put_result(connection, metadata, {"metadata": {"labels": {RESULT_COMPLETED: "false"}}})
        self.agenda.add(partial(self.finish, pod, metadata, outcome), outcome.seconds)

    def finish(self, pod: PodRun, metadata: Object, outcome: Outcome, connection: http.client.HTTPSConnection) -> None:
        started, now = metadata["creationTimestamp"], time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        outputs = {"outputs": outcome.outputs} if outcome.outputs else {}
        if self.argo_results:
            for change in filter(None, [outputs, {"metadata": {"labels": {RESULT_COMPLETED: "true"}}}]):
                put_result(connection, metadata, change, exists=True)
        else:
            stamps = {key: value for key, value in metadata["labels"].items() if key.startswith("argosy.io/")}
            notes = {"exit-code": str(outcome.exit_code), "started-at": started, "finished-at": now}
            annotations = {f"argosy.io/{key}": value for key, value in notes.items()}
            complete = {"labels": stamps | {RESULT_COMPLETED: "true"}, "annotations": annotations}
            put_result(connection, metadata, {"metadata": complete, **outputs})

        def ended(name: str, code: int) -> Object:
            reason = "Error" if code else "Completed"
            state = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
            return {"name": name, "state": {"terminated": state}}

        containers = [ended("wait", 0), ended("main", outcome.exit_code)]
        phase = "Failed" if outcome.exit_code else "Succeeded"
        pod.ended = pod.ended or time.monotonic()
        set_status(connection, pod, {"phase": phase, "containerStatuses": containers})


def set_status(connection: http.client.HTTPSConnection, pod: PodRun, status: Object) -> bool:
    """Returns whether the pod is still there. A later one of its name is left alone."""
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
    return send(connection, "PATCH", path, {"metadata": {"uid": pod.uid}, "status": status}, MERGE) < 300


def put_result(connection: http.client.HTTPSConnection, pod: Object, change: Object, exists: bool = False) -> None:
    """Creates the task result of the pod with this metadata, or merges the change into it."""
    name = pod["annotations"][PREFIX + "node-id"]
    results = f"/apis/argoproj.io/v1alpha1/namespaces/{pod['namespace']}/workflowtaskresults"
    if exists and send(connection, "PATCH", f"{results}/{name}", change, MERGE) != 404:
        return
    given = change.get("metadata", {})
    labels = {key: value for key, value in pod["labels"].items() if key in RESULT_LABELS}
    owners = [
        {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")} for owner in pod.get("ownerReferences", [])
    ]
    metadata = given | {"name": name, "labels": labels | given.get("labels", {}), "ownerReferences": owners}
    result = change | {"apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTaskResult", "metadata": metadata}
    if send(connection, "POST", results, result, "application/json") == 409:
        send(connection, "PATCH", f"{results}/{name}", result, MERGE)


@contextmanager
def simulated_pods(
    behaviour: Callable[[Object], Outcome] = lambda _: Outcome(),
    workers: int = 4,
    argo_results: bool = False,
    namespace: str = "",
) -> Iterator[Simulation]:
    """Runs the pods of every workflow in the cluster or `namespace`, each as `behaviour` says of its metadata.

    `workers` is how many requests may be under way. With `argo_results`, task results are written as Argo's executor
    does: in three requests, and without our labels or the exit code.
    """
    simulation = Simulation(behaviour, argo_results, namespace)
    kube.server()
    for work in [simulation.watch, *[simulation.work] * workers]:
        threading.Thread(target=simulation.guard, args=[work], daemon=True).start()
    try:
        kube.until("a watch of pods", lambda: simulation.errors or simulation.watching.is_set(), interval=0.02)
        simulation.check()
        yield simulation
        simulation.check()
    finally:
        simulation.agenda.close()
        if simulation.stream:
            with suppress(OSError):
                simulation.stream.shutdown(socket.SHUT_RDWR)
