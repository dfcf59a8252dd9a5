"""Plays the kubelet and the supervisor on a cluster that has no node: each new pod ends at once.

A pod costs two requests, its task result and its final status. It is never seen Running, and nothing is built from its
spec, so what it does is a function of its metadata.
"""

import http.client
import json
import queue
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlencode

from . import kube
from .kube import ApiError, Object

PREFIX = "workflows.argoproj.io/"
# Spares both sides the pod's spec.
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Outcome:
    exit_code: int = 0
    # As in a node's status: `parameters`, `artifacts`, `result`.
    outputs: Object | None = None


def node_name(metadata: Object) -> str:
    return str(metadata["annotations"][PREFIX + "node-name"])


def admit_pods(namespace: str) -> None:
    """Creates the service account without which the API server refuses pods. No controller does so here."""
    kube.Namespace(namespace).apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})


@dataclass
class Simulation:
    behaviour: Callable[[Object], Outcome]
    # How many pods each node has had, by namespace and node name.
    starts: Counter[tuple[str, str]] = field(default_factory=Counter)
    pending: queue.SimpleQueue[Object | None] = field(default_factory=queue.SimpleQueue)
    errors: list[Exception] = field(default_factory=list)
    stopped: threading.Event = field(default_factory=threading.Event)
    stream: socket.socket | None = None

    def check(self) -> None:
        """Fails if the simulation has. Call it while waiting, or the wait will only time out."""
        if self.errors:
            raise self.errors[0]

    def guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            if not self.stopped.is_set():
                self.errors.append(error)

    def watch(self) -> None:
        """The server ends a watch that falls behind. A new one begins with every pod that is still Pending."""
        selectors = {"labelSelector": f"{PREFIX}workflow,!{PREFIX}component", "fieldSelector": "status.phase=Pending"}
        path, seen = f"/api/v1/pods?{urlencode({'watch': 1, **selectors})}", set()
        while not self.stopped.is_set():
            with closing(kube.connect()) as connection:
                connection.request("GET", path, headers={**kube.server().headers, "Accept": METADATA_ONLY})
                self.stream, events = connection.sock, connection.getresponse()
                if events.status != 200:
                    raise ApiError(events.status, f"cannot watch pods: {events.read()!r}")
                self.stream.settimeout(None)
                for line in events:
                    metadata = json.loads(line)["object"]["metadata"] if b'"ADDED"' in line[:20] else None
                    if metadata and metadata["uid"] not in seen:
                        seen.add(metadata["uid"])
                        self.starts[metadata["namespace"], node_name(metadata)] += 1
                        self.pending.put(metadata)

    def work(self) -> None:
        with closing(kube.connect()) as connection:
            while (metadata := self.pending.get()) and not self.stopped.is_set():
                finish(connection, metadata, self.behaviour(metadata))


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
    if response.status >= 300 and response.status not in (404, 409):
        raise ApiError(response.status, f"{method} {path}: {reply[:600]!r}")
    return response.status


def finish(connection: http.client.HTTPSConnection, metadata: Object, outcome: Outcome) -> None:
    namespace, node_id = metadata["namespace"], metadata["annotations"][PREFIX + "node-id"]
    started, now = metadata["creationTimestamp"], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    labels = {key: value for key, value in metadata["labels"].items() if key != PREFIX + "completed"}
    notes = {"exit-code": str(outcome.exit_code), "started-at": started, "finished-at": now}
    result = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "WorkflowTaskResult",
        "metadata": {
            "name": node_id,
            "labels": labels | {PREFIX + "report-outputs-completed": "true"},
            "annotations": {f"argosy.io/{key}": value for key, value in notes.items()},
            "ownerReferences": metadata["ownerReferences"],
        },
        **({"outputs": outcome.outputs} if outcome.outputs else {}),
    }
    results, merge = f"/apis/argoproj.io/v1alpha1/namespaces/{namespace}/workflowtaskresults", "merge-patch+json"
    if send(connection, "POST", results, result, "application/json") == 409:
        send(connection, "PATCH", f"{results}/{node_id}", result, f"application/{merge}")

    def ended(name: str, code: int) -> Object:
        state = {"exitCode": code, "reason": "Error" if code else "Completed", "startedAt": started, "finishedAt": now}
        return {"name": name, "state": {"terminated": state}}

    status = {
        "phase": "Failed" if outcome.exit_code else "Succeeded",
        "containerStatuses": [ended("wait", 0), ended("main", outcome.exit_code)],
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{metadata['name']}/status"
    send(connection, "PATCH", path, {"status": status}, f"application/{merge}")


@contextmanager
def simulated_pods(
    behaviour: Callable[[Object], Outcome] = lambda _: Outcome(), workers: int = 4
) -> Iterator[Simulation]:
    """Ends the pods of every workflow in the cluster, each as `behaviour` says of its metadata."""
    simulation = Simulation(behaviour)
    for work in [simulation.watch, *[simulation.work] * workers]:
        threading.Thread(target=simulation.guard, args=[work], daemon=True).start()
    try:
        yield simulation
        simulation.check()
    finally:
        simulation.stopped.set()
        for _ in range(workers):
            simulation.pending.put(None)
        if simulation.stream:
            with suppress(OSError):
                simulation.stream.shutdown(socket.SHUT_RDWR)
