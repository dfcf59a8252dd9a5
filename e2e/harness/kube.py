"""A small client for the project's cluster. A kubectl for each request would cost more CPU than the pods do."""

import base64
import http.client
import json
import os
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

Object = dict[str, Any]
T = TypeVar("T")

# Long enough for the busiest machine: nothing that passes ever waits this long.
TIMEOUT = 240.0


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Server:
    url: str
    authority: str
    tls: ssl.SSLContext
    headers: dict[str, str]


@cache
def server() -> Server:
    """The API server of the cluster that `cluster exec` chose, and never that of the user's own kubeconfig."""
    state = os.environ.get("LAB_STATE")
    if not state or os.environ.get("KUBECONFIG") != f"{state}/kubeconfig":
        raise SystemExit("run this through `cargo xtask cluster exec --`, so that it uses the project's own cluster")
    config = json.loads(subprocess.check_output(["kubectl", "config", "view", "--raw", "--flatten", "-o", "json"]))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = cluster["certificate-authority-data"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=base64.b64decode(authority).decode())
    if "token" in user:
        return Server(cluster["server"], authority, tls, {"Authorization": f"Bearer {user['token']}"})
    with tempfile.TemporaryDirectory() as folder:
        identity = Path(folder, "client.pem")
        identity.write_bytes(b"".join(base64.b64decode(user[f"client-{key}-data"]) for key in ("certificate", "key")))
        tls.load_cert_chain(identity)
    return Server(cluster["server"], authority, tls, {})


def connect() -> http.client.HTTPSConnection:
    return http.client.HTTPSConnection(urlsplit(server().url).netloc, context=server().tls, timeout=TIMEOUT)


def request_text(method: str, path: str, body: object = None, content_type: str = "application/json") -> str:
    with closing(connect()) as connection:
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {**server().headers, "Content-Type": content_type})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    if response.status >= 300:
        raise ApiError(response.status, f"{method} {path}: {text[:600]}")
    return text


def request(method: str, path: str, body: object = None, content_type: str = "application/json") -> Object:
    reply: Object = json.loads(request_text(method, path, body, content_type))
    return reply


API_VERSIONS = {
    "Workflow": "argoproj.io/v1alpha1",
    "CronWorkflow": "argoproj.io/v1alpha1",
    "WorkflowTemplate": "argoproj.io/v1alpha1",
    "WorkflowTaskResult": "argoproj.io/v1alpha1",
    "WorkflowTaskSet": "argoproj.io/v1alpha1",
    "WorkflowArtifactGCTask": "argoproj.io/v1alpha1",
    "PodDisruptionBudget": "policy/v1",
    "Deployment": "apps/v1",
    "Lease": "coordination.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}


@cache
def discover(api_version: str, kind: str) -> tuple[str, Object]:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    for resource in request("GET", root)["resources"]:
        if resource["kind"] == kind and "/" not in resource["name"]:
            return root, resource
    raise ApiError(404, f"the cluster has no {kind} in {api_version}")


@dataclass(frozen=True)
class Namespace:
    """The API as seen from one namespace. Kinds that have no namespace work too."""

    name: str

    def path(self, kind: str, name: str = "", api_version: str = "") -> str:
        root, resource = discover(api_version or API_VERSIONS.get(kind, "v1"), kind)
        scope = f"/namespaces/{self.name}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}/{name}".removesuffix("/")

    def get(self, kind: str, name: str) -> Object:
        return request("GET", self.path(kind, name))

    def find(self, kind: str, name: str) -> Object | None:
        found = request("GET", f"{self.path(kind)}?{urlencode({'fieldSelector': f'metadata.name={name}'})}")
        return next(iter(found["items"]), None)

    def items(self, kind: str, labels: str = "") -> list[Object]:
        return list(request("GET", f"{self.path(kind)}?{urlencode({'labelSelector': labels})}")["items"])

    def create(self, item: Object) -> Object:
        return request("POST", self.path(item["kind"], "", item["apiVersion"]), item)

    def apply(self, item: Object) -> Object:
        path = self.path(item["kind"], item["metadata"]["name"], item["apiVersion"])
        return request("PATCH", f"{path}?fieldManager=e2e&force=true", item, "application/apply-patch+yaml")

    def replace(self, item: Object) -> Object:
        return request("PUT", self.path(item["kind"], item["metadata"]["name"], item["apiVersion"]), item)

    def patch(self, kind: str, name: str, patch: Object) -> Object:
        return request("PATCH", self.path(kind, name), patch, "application/merge-patch+json")

    def delete(self, kind: str, name: str, **options: object) -> None:
        try:
            request("DELETE", self.path(kind, name), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def kubectl(self, *arguments: str | Path) -> str:
        return subprocess.check_output(["kubectl", "--namespace", self.name, *arguments], text=True)

    def establish(self) -> None:
        """Creates the namespace, and waits until pods can be created in it."""
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        until("the default service account", lambda: self.find("ServiceAccount", "default"))

    @contextmanager
    def history(self, kind: str, labels: str = "") -> Iterator[list[Object]]:
        """A list that a watch keeps extending, with each version of each object of this kind.

        The last version of a deleted object always has the key `deletionTimestamp`.
        """
        seen: list[Object] = []
        streams: list[socket.socket] = []
        is_over = threading.Event()

        def begin(query: str) -> http.client.HTTPResponse:
            connection = connect()
            path = f"{self.path(kind)}?watch=1&labelSelector={quote(labels)}&{query}"
            connection.request("GET", path, headers=server().headers)
            streams.append(connection.sock)
            events = connection.getresponse()
            if events.status != 200:
                raise ApiError(events.status, f"cannot watch {kind}: {events.read()!r}")
            streams[-1].settimeout(None)
            return events

        def collect(events: http.client.HTTPResponse) -> None:
            # Shutting the socket down is how the watch is ended.
            with suppress(OSError, ValueError, http.client.HTTPException):
                while not is_over.is_set():
                    for event in map(json.loads, events):
                        if event["type"] == "ERROR":
                            return
                        if event["type"] == "DELETED":
                            event["object"]["metadata"].setdefault("deletionTimestamp", None)
                        seen.append(event["object"])
                    # A busy API server closes a watch that falls behind.
                    if not seen or is_over.is_set():
                        return
                    version = max(int(item["metadata"]["resourceVersion"]) for item in seen)
                    events = begin(f"resourceVersion={version}")

        collector = threading.Thread(target=collect, args=[begin("timeoutSeconds=86400")], daemon=True)
        collector.start()
        try:
            yield seen
            if not collector.is_alive():
                raise ApiError(410, f"the watch of {kind} ended early, and so missed changes")
        finally:
            is_over.set()
            while collector.is_alive():
                with suppress(OSError):
                    streams[-1].shutdown(socket.SHUT_RDWR)
                collector.join(0.1)
            for stream in streams:
                stream.close()


def until(what: str, probe: Callable[[], T | None], timeout: float = TIMEOUT, interval: float = 0.3) -> T:
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(interval)
    return value
