"""Prometheus scrapes the install, plain and secured, and has what the dashboard and the alerts ask for."""

import http.client
import json
import os
import shutil
import ssl
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import prometheus
import pytest
import yaml
from support import HELD, cron_workflow, shell, steps, workflow

from harness import controller, files, kube
from harness.kube import Namespace

HOME = Namespace("argo")
OURS = "app.kubernetes.io/part-of=argosy"
MONITORING = files.DEPLOY / "components/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule["expr"] for group in RULES["groups"] for rule in group["rules"]}
PARTS = {"workflow-controller", "cron-controller", "gc-controller", "webhook"}

in_the_lab = pytest.mark.skipif(not controller.is_lab(), reason="only there can a process reach the pods")


def installed_with(component, folder, install="split", namespace=HOME.name):
    """The install with the component: its ServiceMonitor, and the objects that need no operator."""
    base, added = (os.path.relpath(files.DEPLOY / path, folder) for path in (f"overlays/{install}", component))
    overlay = {"namespace": namespace, "resources": [base], "components": [added]}
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    items = list(yaml.safe_load_all(HOME.kubectl("kustomize", folder)))
    [monitor] = [item for item in items if item["kind"] == "ServiceMonitor"]
    return monitor, [item for item in items if not item["apiVersion"].startswith("monitoring.coreos.com/")]


def pods():
    return {
        pod["metadata"]["name"]: pod for pod in HOME.items("Pod", OURS) if "deletionTimestamp" not in pod["metadata"]
    }


def wait_until_all_are_scraped(server):
    kube.until(
        "a scrape of each pod", lambda: set(server.values('up{job="argosy-metrics"} == 1', "pod")) >= set(pods())
    )
    active = 'sum by (part) (argosy_role_active{job="argosy-metrics"}) > 0'
    kube.until("every part", lambda: set(server.values(active, "part")) == PARTS)


def dashboard_queries():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = variable["query"].removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
            queries.append(f"group by ({label}) ({selector})")
    for name, value in {"$namespace": HOME.name, "$job": ".+", "$__rate_interval": "5m"}.items():
        queries = [query.replace(name, value) for query in queries]
    return queries


def test_promtool_accepts_the_rules_and_each_has_a_test(tmp_path):
    tests = Path(shutil.copy(Path(__file__).with_name("alerts.yaml"), tmp_path))
    (tmp_path / "rules.yaml").write_text(json.dumps(RULES))
    for arguments in (["check", "rules", "--lint-fatal", "rules.yaml"], ["test", "rules", tests.name]):
        subprocess.run([prometheus.program("promtool"), *arguments], cwd=tmp_path, check=True)
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test.get("alert_rule_test", [])]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(ALERTS)


@pytest.mark.parametrize("install", ["split", "all-in-one", "sharded", "namespaced"])
def test_each_secured_controller_gets_its_rights_in_any_namespace(install, tmp_path):
    _, items = installed_with("components/secured-metrics", tmp_path, install, "elsewhere")
    roles = {(item["kind"], item["metadata"]["name"]): str(item.get("rules")) for item in items}
    roles["ClusterRole", "system:auth-delegator"] = "tokenreviews subjectaccessreviews"
    bindings = [item for item in items if item["kind"].endswith("RoleBinding")]
    assert {subject["namespace"] for item in bindings for subject in item["subjects"]} == {"elsewhere"}
    for pod in (item["spec"]["template"]["spec"] for item in items if item["kind"] == "Deployment"):
        assert {"name": "ARGOSY_METRICS_AUTH", "value": "true"} in pod["containers"][0]["env"]
        account = {"kind": "ServiceAccount", "name": pod["serviceAccountName"], "namespace": "elsewhere"}
        bound = [item["roleRef"] for item in bindings if account in item["subjects"]]
        rights = " ".join(roles[role["kind"], role["name"]] for role in bound)
        assert all(word in rights for word in ("tokenreviews", "subjectaccessreviews", "argosy-metrics"))


def keep_busy(argo):
    """Has the install do something for each panel."""
    locked = {"mutexes": [{"name": "door"}]}
    argo.submit(
        workflow("holder", steps("first", "held"), shell("first", "true"), shell("held", HELD), synchronization=locked)
    )
    argo.running("holder", "held")
    argo.submit(workflow("waiter", shell("main", "true"), synchronization=locked))
    argo.submit(workflow("pooled", shell("main", "true", pool={})))
    argo.submit(workflow("unpulled", shell("main", "true", container={"image": "missing"})))
    argo.submit(
        cron_workflow(
            "ticking",
            "@every 1s",
            {"name": "main", "suspend": {"duration": "0"}},
            stopStrategy={"expression": "cronworkflow.succeeded >= 1"},
        )
    )
    stranded = workflow("stranded", {"name": "main", "suspend": {}})
    argo.submit(stranded)
    argo.running("stranded")
    argo.namespace.patch("Workflow", "stranded", {"metadata": {"labels": {"argosy.io/pool": argo.namespace.name}}})


@pytest.fixture
def autoscaler(argo, own_controller):
    """Starts a controller whose autoscaler runs dry, and returns a job that scrapes it. The install has none."""
    name, port = f"{argo.namespace.name}-own", controller.free_port()
    settings = {"autoscaler": json.dumps({"enabled": True, "dryRun": True, "period": "1s"})}
    HOME.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": settings})
    election = {"LEADER_ELECTION_DISABLE": "", "LEADER_ELECTION_IDENTITY": name, "ARGOSY_CONFIGMAP": name}
    own_controller({"metricsConfig": {"port": port, "secure": False}}, environment=election)
    argo.instance = ""
    target = {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": HOME.name}}
    only_its_own = [{"action": "keep", "source_labels": ["__name__"], "regex": "argosy_autoscaler_.*"}]
    yield {"job_name": "autoscaler", "static_configs": [target], "metric_relabel_configs": only_its_own}
    HOME.delete("ConfigMap", name)


@in_the_lab
def test_every_query_of_the_dashboard_and_the_alerts_finds_its_series(argo, autoscaler, tmp_path):
    monitor, items = installed_with("components/monitoring", tmp_path)
    HOME.apply(next(item for item in items if item["metadata"]["name"] == "argosy-metrics"))
    try:
        with prometheus.started(tmp_path / "prometheus", [prometheus.job(monitor), autoscaler], RULES) as server:
            keep_busy(argo)
            wait_until_all_are_scraped(server)
            queries = dashboard_queries()
            with suppress(TimeoutError):
                kube.until("data in every panel", lambda: all(map(server.query, queries)), interval=1)
            assert [query for query in queries if not server.query(query)] == []
            assert {
                query: names for query in [*queries, *ALERTS.values()] if (names := server.unknown_names(query))
            } == {}
            assert server.unknown_names("sum by (odd) (up + nothing)") == {"odd", "nothing"}

            [group] = server.api("rules")["groups"]
            assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(ALERTS, "ok")
            for name in ("MetricsAbsent", "WorkflowControllerDown", "CronControllerDown", "GcControllerDown"):
                assert server.query(ALERTS[f"Argosy{name}"]) == []
            assert server.values(ALERTS["ArgosyPoolVacant"], "pool")[argo.namespace.name] == 1
            mine = f'{{exported_namespace="{argo.namespace.name}"}}'
            assert server.values(f"argo_workflows_locks_pending{mine}", "lock_name") == {"door": 1}
    finally:
        HOME.delete("Service", "argosy-metrics")


def issue_certificate(folder):
    """As docs/monitoring.md says."""
    subject = ["-subj", "/CN=argosy-metrics", "-addext", "subjectAltName=DNS:argosy-metrics"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt"]
    subprocess.run([*command, "-days", "365", *subject], cwd=folder, check=True, capture_output=True)
    certificate, key = ((folder / name).read_text() for name in ("tls.crt", "tls.key"))
    data = {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate}
    HOME.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argosy-metrics"}, "stringData": data})
    return certificate


def scrape(pod, authority, token=None):
    """The status of the reply, or None if the certificate is not this authority's."""
    tls = ssl.create_default_context(cadata=authority)
    tls.check_hostname = False
    with closing(
        http.client.HTTPSConnection(pod["status"]["podIP"], 9090, context=tls, timeout=kube.TIMEOUT)
    ) as server:
        try:
            server.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"} if token else {})
        except ssl.SSLCertVerificationError:
            return None
        reply = server.getresponse()
        assert (b"argo_workflows_" in reply.read()) == (reply.status == 200)
        return reply.status


def roll_out(*source):
    HOME.kubectl("apply", "--server-side", *source)
    HOME.kubectl("rollout", "status", "deployment", f"--selector={OURS}", "--timeout=3m")


@in_the_lab
@pytest.mark.alone
def test_the_secured_install_serves_metrics_only_to_a_token_that_may_read_them(argo, tmp_path):
    monitor, items = installed_with("components/secured-metrics", tmp_path)
    added = [item for item in items if item["metadata"]["name"].startswith(("argosy-metrics", "argosy-dashboard"))]
    for name, chosen in (("all", items), ("added", added)):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump_all(chosen))
    authority = issue_certificate(tmp_path)
    try:
        roll_out("-f", tmp_path / "all.yaml")
        job = prometheus.job(monitor)
        assert not job["tls_config"]["insecure_skip_verify"]
        with prometheus.started(tmp_path / "prometheus", [job], RULES) as server:
            wait_until_all_are_scraped(server)

        path = argo.namespace.path("ServiceAccount", "default/token")
        stranger, reader = (
            kube.request("POST", path, {"spec": {}})["status"]["token"],
            job["authorization"]["credentials"],
        )
        for pod in pods().values():
            statuses = [scrape(pod, authority, token) for token in (None, "made-up", stranger, reader)]
            assert statuses == [401, 401, 403, 200]

        renewed = issue_certificate(tmp_path)
        kube.until("the new certificate", lambda: all(scrape(pod, renewed, reader) == 200 for pod in pods().values()))
    finally:
        roll_out("-k", files.DEPLOY / "overlays/split")
        HOME.kubectl("delete", "--ignore-not-found", "-f", tmp_path / "added.yaml")
        HOME.delete("Secret", "argosy-metrics")
        kube.until("the old pods' end", lambda: len(HOME.items("Pod", OURS)) == len(pods()))
