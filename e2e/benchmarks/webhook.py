"""Measures how long the webhook takes to answer, on the workflows, templates and CronWorkflows in a folder.

The webhook is a process in enforce mode, beside a cluster that has no node and holds the folder's templates. Each
object is sent to `/stamp` and `/validate` as the API server would send it: one request at a time, on an open TLS
connection. A time runs from sending a request to having read its answer, and includes this client's share. Rounds are
six seconds apart, so that each must read its templates from the API server again.

The exit code is 1 if the target is missed, and refusals are listed.
"""

import argparse
import base64
import http.client
import json
import socket
import ssl
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from harness import controller, files, kube
from harness.controller import Controller
from harness.kube import Namespace, Object

CLUSTER = "api"

TARGET_MS = 10
HOME = Namespace("argo")
HOST = "argosy-webhook.argo.svc"
TEMPLATE_KINDS = {"WorkflowTemplate", "ClusterWorkflowTemplate"}


def objects_in(folder: Path) -> list[Object]:
    found = []
    for path in sorted(folder.rglob("*.yaml")):
        try:
            found += files.documents(path)
        except ValueError:
            print(f"Passing over {path}, which holds something other than Kubernetes objects")
    return [item for item in found if item["kind"] in {"Workflow", "CronWorkflow", *TEMPLATE_KINDS}]


def review(item: Object) -> bytes:
    namespace = "" if item["kind"] == "ClusterWorkflowTemplate" else HOME.name
    kind = {"group": "argoproj.io", "version": "v1alpha1", "kind": item["kind"]}
    request = {"uid": str(uuid.uuid4()), "kind": kind, "namespace": namespace, "operation": "CREATE", "object": item}
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def connect(port: int) -> http.client.HTTPConnection:
    trust = ssl.create_default_context(
        cadata=base64.b64decode(HOME.get("Secret", "argosy-webhook")["data"]["ca.crt"]).decode()
    )
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPConnection(HOST)
    connection.sock = trust.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname=HOST)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def ask(connection: http.client.HTTPConnection, path: str, body: bytes) -> tuple[float, Object]:
    began = time.perf_counter()
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    answer = connection.getresponse().read()
    return (time.perf_counter() - began) * 1000, json.loads(answer)["response"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=files.E2E.parent / "examples")
    parser.add_argument("--rounds", type=int, default=5, help="how often to send each object (default: 5)")
    options = parser.parse_args()
    objects = objects_in(options.folder)
    if not objects:
        raise SystemExit(f"{options.folder} has no workflows or templates")
    for item in objects:
        if item["kind"] in TEMPLATE_KINDS and "name" in item["metadata"]:
            HOME.apply(item)
    HOME.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argosy-webhook"}})
    HOME.apply(controller.config_map("workflow-controller-configmap", {"metricsConfig": {"enabled": False}}))

    times: dict[str, list[float]] = {"/stamp": [], "/validate": []}
    refusals, port = set(), controller.free_port()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--namespace=argo", "--webhook-mode=enforce", f"--webhook-port={port}"]
        program = controller.our_controller().with_name("webhook")
        process = Controller(program, flags, Path(folder, "log"), controller.any_health_port())

        def is_serving() -> bool:
            process.check()
            return "serving the webhook" in process.log.read_text()

        process.start()
        try:
            kube.until("the webhook", is_serving)
            with closing(connect(port)) as connection:
                for number in range(options.rounds):
                    time.sleep(6 if number else 0)
                    for item in objects:
                        for path, taken in times.items():
                            milliseconds, answer = ask(connection, path, review(item))
                            taken.append(milliseconds)
                            if not answer["allowed"]:
                                refusals.add(f"{item['metadata']}: {answer['status']['message']}")
            peak = process.peak_bytes() / 2**20
        finally:
            process.kill()

    print("| Path | Objects | Requests | Median | p99 | Slowest | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    worst = 0.0
    for path, taken in times.items():
        median, p99, slowest = (sorted(taken)[min(int(len(taken) * share), len(taken) - 1)] for share in (0.5, 0.99, 1))
        figures = f"{median:.2f} ms | {p99:.2f} ms | {slowest:.2f} ms | {peak:.0f} MiB"
        print(f"| `{path}` | {len(objects)} | {len(taken):,} | {figures} |")
        worst = max(worst, p99)
    for refusal in sorted(refusals):
        print(f"Refused {refusal}")
    if worst >= TARGET_MS:
        raise SystemExit(f"the target is a p99 under {TARGET_MS} ms")


if __name__ == "__main__":
    main()
