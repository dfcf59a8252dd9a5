"""A real Prometheus, set up from a ServiceMonitor as the Prometheus Operator would do it."""

import base64
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import controller, files, kube
from harness.kube import Namespace, Object

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:{files.TOOLS / 'debian/usr/bin'}")
    assert found, f"{name} is missing: run `e2e/install prometheus`"
    return found


def secret_text(namespace: Namespace, selector: Object) -> str:
    def entry() -> str | None:
        return namespace.get("Secret", selector["name"]).get("data", {}).get(selector["key"])

    return base64.b64decode(kube.until(f"the Secret {selector['name']}", entry)).decode()


def job(monitor: Object) -> Object:
    """The scrape job of a ServiceMonitor. It fails on a field that it does not know."""
    namespace, meta = Namespace(monitor["metadata"]["namespace"]), "__meta_kubernetes_"
    [endpoint] = monitor["spec"]["endpoints"]
    tls = endpoint["tlsConfig"]
    assert set(endpoint) <= {"port", "scheme", "tlsConfig", "authorization"}
    assert set(tls) <= {"insecureSkipVerify", "serverName", "ca"}
    labels = ",".join(f"{key}={value}" for key, value in monitor["spec"]["selector"]["matchLabels"].items())
    discovery = {
        "role": "endpointslice",
        "kubeconfig_file": os.environ["KUBECONFIG"],
        "namespaces": {"names": [namespace.name]},
        "selectors": [{"role": "endpointslice", "label": labels}],
    }
    copied = {"namespace": "namespace", "pod": "pod_name", "job": "service_name"}
    scrape = {
        "job_name": "monitor",
        "scheme": endpoint["scheme"],
        "kubernetes_sd_configs": [discovery],
        "tls_config": {
            "insecure_skip_verify": tls.get("insecureSkipVerify", False),
            "server_name": tls.get("serverName", ""),
            "ca": secret_text(namespace, tls["ca"]["secret"]) if "ca" in tls else "",
        },
        "relabel_configs": [
            {"action": "keep", "source_labels": [meta + "endpointslice_port_name"], "regex": endpoint["port"]},
            *({"source_labels": [meta + source], "target_label": label} for label, source in copied.items()),
        ],
    }
    if "authorization" in endpoint:
        scrape["authorization"] = {"credentials": secret_text(namespace, endpoint["authorization"]["credentials"])}
    return scrape


@dataclass
class Prometheus:
    port: int

    def api(self, path: str, **parameters: str):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with DIRECT.open(url, timeout=kube.TIMEOUT) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise OSError(f"{parameters}: {error.read().decode()}") from error

    def query(self, expression: str) -> list[Object]:
        return self.api("query", query=expression)["result"]

    def values(self, expression: str, label: str) -> dict[str, float]:
        return {series["metric"][label]: float(series["value"][1]) for series in self.query(expression)}

    def unknown_names(self, expression: str) -> set[str]:
        """The metrics in the expression that have no series, and the labels that none of its metrics has."""
        metrics, labels, nodes = set(), set(), [self.api("parse_query", query=expression)]
        for node in nodes:
            if node["type"] in ("vectorSelector", "matrixSelector"):
                metrics.add(node["name"])
                labels |= {matcher["name"] for matcher in node["matchers"]}
            labels |= {*(node.get("grouping") or []), *((node.get("matching") or {}).get("labels") or [])}
            nodes += [node[key] for key in ("expr", "lhs", "rhs", "param") if node.get(key)] + node.get("args", [])
        series = [one["metric"] for metric in metrics for one in self.query(metric)]
        return (metrics - {one["__name__"] for one in series}) | labels.difference(*series)


@contextmanager
def started(folder: Path, jobs: list[Object], rules: Object) -> Iterator[Prometheus]:
    folder.mkdir()
    (folder / "rules.yaml").write_text(json.dumps(rules))
    often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (folder / "config.yaml").write_text(
        json.dumps({"global": often, "scrape_configs": jobs, "rule_files": ["rules.yaml"]})
    )
    server = Prometheus(controller.free_port())
    flags = ["--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{server.port}"]

    def is_ready() -> bool:
        assert process.poll() is None, "Prometheus has exited"
        with suppress(OSError):
            return bool(server.query("vector(1)"))
        return False

    process = subprocess.Popen([program("prometheus"), *flags, "--log.level=warn"], cwd=folder)
    try:
        kube.until("Prometheus", is_ready)
        yield server
    finally:
        # pytest shows this only for a test that failed.
        with suppress(OSError):
            print([(target["labels"], target["lastError"]) for target in server.api("targets")["activeTargets"]])
        process.kill()
        process.wait()
        shutil.rmtree(folder)
