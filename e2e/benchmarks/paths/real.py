"""The paths whose work is done by the executor, and so need real pods: HTTP and resource templates."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import files, kube
from harness.databases import LAB_NODE

from .. import lab
from ..lab import WORK
from ..workflows import expect
from .stage import Cost, Trial, item_node, loop, output, staged, succeeded

INPUT = {"inputs": {"parameters": [{"name": "in"}]}}
MADE = "made-by-a-step"
PODS_AT_A_TIME = 4


def allow() -> None:
    """Gives the pods of both sides their rights. Argo's agent also needs a Secret with its token."""
    lab.allow_workflows()
    WORK.kubectl("apply", "--kustomize", files.DEPLOY / "base/agent-role")
    WORK.kubectl("create", "role", MADE, "--verb=create,get,watch", "--resource=configmaps")
    WORK.kubectl("create", "rolebinding", MADE, f"--role={MADE}", f"--serviceaccount={WORK.name}:default")
    token = {"name": "default.service-account-token", "annotations": {"kubernetes.io/service-account.name": "default"}}
    WORK.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": token, "type": "kubernetes.io/service-account-token"}
    )


@contextmanager
def echoing(calls: list[str]) -> Iterator[str]:
    """The URL of a server that answers each call with its path, in JSON, which Argo needs in a loop."""

    class Echo(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            calls.append(self.path)
            body = json.dumps({"path": self.path}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((LAB_NODE, 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LAB_NODE}:{server.server_port}"
        finally:
            server.shutdown()


def http(trial: Trial) -> Cost:
    calls: list[str] = []
    with echoing(calls) as url, staged(trial) as stage:
        request = {"url": url + "/{{inputs.parameters.in}}", "headers": [{"name": "Context", "value": "x" * 1000}]}
        template = {"name": "call", **INPUT, "http": request}
        cost = stage.time_run([loop("http", trial.items, template)])
    nodes, paths = succeeded("http"), [f"/{item}" for item in range(trial.items)]
    results = [json.loads(nodes[item_node("http", item)]["outputs"]["result"]) for item in range(trial.items)]
    expect([result["path"] for result in results], paths, "the results")
    expect(sorted(calls), sorted(paths), "the calls")
    return cost


def resource(trial: Trial) -> Cost:
    kube.request("DELETE", f"{WORK.path('ConfigMap')}?labelSelector={MADE}")
    metadata = {"name": "made-{{inputs.parameters.in}}", "labels": {MADE: "true"}}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": "ready"}}
    template = {
        "name": "make",
        **INPUT,
        "resource": {"action": "create", "manifest": json.dumps(manifest), "successCondition": "data.state == ready"},
        "outputs": {"parameters": [{"name": "name", "valueFrom": {"jsonPath": "{.metadata.name}"}}]},
    }
    with staged(trial) as stage:
        cost = stage.time_run([loop("resource", trial.items, template, PODS_AT_A_TIME)])
    nodes, names = succeeded("resource"), [f"made-{item}" for item in range(trial.items)]
    expect([output(nodes[item_node("resource", item)]) for item in range(trial.items)], names, "the outputs")
    expect(sorted(each["metadata"]["name"] for each in WORK.items("ConfigMap", MADE)), sorted(names), "the ConfigMaps")
    return cost
