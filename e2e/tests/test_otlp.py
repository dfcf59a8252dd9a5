"""Traces and metrics reach an OpenTelemetry collector, and the metrics count each thing once."""

import json

import pytest
from collector import NODE_IP, Collector
from rough import HAS_IMAGE_VOLUMES
from support import HELD, PREFIX, call, shell, steps, workflow

from harness import controller, kube

pytestmark = pytest.mark.skipif(not controller.is_lab(), reason="only there can pods reach a process")

PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_METRIC_EXPORT_INTERVAL": "300"}
GZIP = {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
# Argo's controller goes on with each of these.
ODD = {"OTEL_TRACES_SAMPLER": "xray", "OTEL_EXPORTER_OTLP_TIMEOUT": "10s", "OTEL_RESOURCE_ATTRIBUTES": "lone"}
BESIDE = {"runWaitContainer", "runSupervisorContainer"}
# The parents that Argo declares for each span of a workflow that has no artifacts.
PARENTS = {
    **dict.fromkeys(["node", "persistUpdates", "reconcileWorkflow", "tryAcquireLock", "workflowPhase"], {"workflow"}),
    **dict.fromkeys(["podReconciliation", "reconcileTaskResults"], {"reconcileWorkflow"}),
    "reconcileTaskResult": {"reconcileTaskResults"},
    **dict.fromkeys(["createWorkflowPod", "nodePhase"], {"node"}),
    **dict.fromkeys(["runInitContainer", "runMainContainer", *BESIDE], {"createWorkflowPod"}),
    "stageFiles": {"runInitContainer", "runSupervisorContainer"},
    **dict.fromkeys(["captureScriptResult", "createTaskResult", "waitWorkload"], BESIDE),
}


@pytest.fixture
def collector():
    receiver = Collector()
    yield receiver
    receiver.close()


def in_pods(variables):
    """The settings that give these variables to every container."""
    env = {"env": [{"name": name, "value": value} for name, value in variables.items()]}
    return {"executor": env, "mainContainer": env}


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_one_trace_spans_the_controller_a_restart_of_it_and_the_pods(argo, own_controller, collector, protocol):
    variables = (collector.over_grpc if protocol == "grpc" else collector.over_http) | GZIP
    is_initless = protocol == "http" and HAS_IMAGE_VOLUMES
    # A busy machine may take longer than a container waits by default.
    settings = in_pods(variables | {"OTEL_BSP_EXPORT_TIMEOUT": "60000"}) | {"initlessPod": {"enabled": is_initless}}
    process = own_controller(settings, environment=variables | PROMPTLY | ODD)
    tell = shell(
        "tell",
        "printf %s $TRACEPARENT >/tmp/parent",
        outputs={"parameters": [{"name": "parent", "valueFrom": {"path": "/tmp/parent"}}]},
    )
    tell["synchronization"] = {"mutexes": [{"name": "traced"}]}
    argo.submit(workflow("traced", steps("tell", "fail"), tell, shell("fail", f"{HELD}; exit 3")))
    argo.running("traced", "fail")
    process.process.terminate()
    process.process.wait(kube.TIMEOUT)
    process.start()
    argo.release("traced", "fail")
    run = argo.finished("traced", "Failed")

    def named(name):
        return [span for span in collector.spans if span.name == name]

    beside = "runSupervisorContainer" if is_initless else "runWaitContainer"
    kube.until("the last spans", lambda: named("workflow") and len(named("runMainContainer") + named(beside)) == 4)
    spans = {span.id: span for span in collector.spans}
    [root] = named("workflow")
    assert len(spans) == len(collector.spans)
    assert {span.trace for span in spans.values()} == {root.trace}
    assert [span for span in spans.values() if span.parent not in spans] == [root]
    assert (root.attributes["name"], root.attributes["phase"], root.error) == ("traced", "Failed", run.message)
    assert sorted(span.attributes["node_id"] for span in named("node")) == sorted(run.status["nodes"])
    assert [span.error for span in named("runMainContainer")] == [None, "exit code 3"]

    _, trace, parent, _ = run.parameters("tell")["parent"].split("-")
    path = [spans[parent]]
    while path[-1] != root:
        path.append(spans[path[-1].parent])
    assert [(span.service, span.name) for span in path] == [
        ("argoexec", "runMainContainer"),
        *(("workflows-controller", name) for name in ("createWorkflowPod", "node", "workflow")),
    ]
    assert root.start <= path[2].start <= path[0].start < path[2].end <= root.end
    assert argo.pod("traced", "tell")["metadata"]["annotations"][PREFIX + "trace-id"] == trace == root.trace
    assert argo.namespace.get("Workflow", "traced")["metadata"]["annotations"][PREFIX + "trace-id"] == trace
    assert {spans[span.parent].name for span in named("createTaskResult")} == {beside}
    assert all(spans[span.parent].name in PARENTS[span.name] for span in spans.values() if span != root)
    assert PARENTS.keys() - {span.name for span in spans.values()} <= {"runInitContainer", *BESIDE}
    assert [span.attributes["acquired"] for span in named("tryAcquireLock")] == [True]
    for span in named("runMainContainer") + named(beside):
        assert (span.attributes["name"], span.attributes["namespace"]) == ("traced", argo.namespace.name)


def test_artifacts_logs_and_data_have_argos_spans(argo, own_controller, collector):
    keys = {"id": "admin", "secret": "password"}
    argo.namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "minio"}, "stringData": keys})
    s3 = {
        "endpoint": f"{NODE_IP}:9000",
        "insecure": True,
        "bucket": argo.namespace.name,
        "createBucketIfNotPresent": {},
        "accessKeySecret": {"name": "minio", "key": "id"},
        "secretKeySecret": {"name": "minio", "key": "secret"},
    }
    settings = in_pods(collector.over_grpc | {"OTEL_BSP_EXPORT_TIMEOUT": "60000"})
    settings["artifactRepository"] = {"archiveLogs": True, "s3": s3}
    process = own_controller(settings, environment=collector.over_grpc | PROMPTLY | {"EXPRESSION_TEMPLATES": "false"})
    file = {"artifacts": [{"name": "file", "path": "/tmp/file"}]}
    take = call("take") | {
        "arguments": {"artifacts": [{"name": "file", "from": "{{steps.give.outputs.artifacts.file}}"}]}
    }
    data = {"source": {"artifactPaths": {"name": "all", "s3": {"key": "spans"}}}, "transformation": []}
    templates = shell("give", "echo >/tmp/file", outputs=file), shell("take", "true", inputs=file)
    argo.run(workflow("spans", steps("give", take, "list"), *templates, {"name": "list", "data": data}))

    kube.until("the last span", lambda: any(span.name == "workflow" for span in collector.spans))
    names = {span.id: span.name for span in collector.spans}
    assert {(names[span.parent], span.name) for span in collector.spans if span.parent} >= {
        ("runInitContainer", "loadArtifacts"),
        ("loadArtifacts", "loadArtifact"),
        ("loadArtifact", "unarchiveArtifact"),
        ("runWaitContainer", "saveArtifacts"),
        ("saveArtifacts", "saveArtifact"),
        ("saveArtifact", "archiveArtifact"),
        ("runWaitContainer", "saveLogs"),
        ("saveLogs", "saveContainerLogs"),
        ("runMainContainer", "processDataTemplate"),
        ("runMainContainer", "createTaskResult"),
    }
    assert process.has_logged("EXPRESSION_TEMPLATES has no effect", 1)


def test_a_pod_has_nothing_of_tracing_while_it_is_off_and_a_bad_variable_fails_no_step(argo):
    parent = {"name": "TRACEPARENT", "value": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
    bad = {"env": [parent, {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "not://valid"}]}
    argo.run(workflow("quiet", steps("plain", "bad"), shell("plain", "true"), shell("bad", "true", container=bad)))
    pod = json.dumps(argo.pod("quiet", "plain"))
    assert "TRACEPARENT" not in pod and "trace-id" not in pod
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is not valid" in argo.logs("quiet", "bad")


def test_replicas_count_each_workflow_and_pod_once_and_name_what_stalls(argo, own_controller, collector):
    def start(name):
        election = {"LEADER_ELECTION_DISABLE": "", "LEADER_ELECTION_IDENTITY": f"{argo.namespace.name}-{name}"}
        environment = collector.over_grpc | PROMPTLY | election | {"ARGOSY_STALLED_AFTER": "1s"}
        modifiers = {"k8s_request_duration": {"histogramBuckets": [3, 0.25]}}
        own_controller({"metricsConfig": {"enabled": False, "modifiers": modifiers}}, environment=environment)

    def wait_for(total, name, **labels):
        kube.until(f"{total} in {name} {labels}", lambda: sum(collector.shares(name, **labels)) == total)

    start("a")
    argo.run(workflow("handed", steps("one", "two"), shell("one", "true"), shell("two", "true")))
    wait_for(1, "argosy_handoff_seconds")
    wait_for(2, "k8s_request_total", kind="pods", verb="Create", status_code=201)
    wait_for(2, "resource_rate_limiter_latency")
    [metrics] = collector.metrics.values()
    assert [metrics[name].unit for name in ("k8s_request_duration", "queue_latency", "gauge")] == [
        "s",
        "s",
        "{workflow}",
    ]
    assert metrics["k8s_request_duration"].histogram.data_points[0].explicit_bounds == [0.25, 3]
    count = 24
    for number in range(count):
        argo.submit(workflow(f"unplaced-{number}", shell("main", "true", nodeSelector={"no": "such-node"})))
    wait_for(count, "pod_pending_count", reason="Unschedulable")

    start("b")
    kube.until("even shares", lambda: collector.shares("argosy_buckets_held") == [32, 32])
    kube.until("pods in both", lambda: all(collector.shares("pods_gauge", phase="Pending")))
    wait_for(count, "gauge", phase="Running")
    wait_for(count, "pods_gauge", phase="Pending")
    wait_for(count, "argosy_stalled_workflows", reason="pod_pending")
    assert sum(collector.shares("total_count", phase="Running")) == count + 1
    assert sum(collector.shares("pods_total_count", phase="Pending")) == count + 2
    assert sum(collector.shares("pod_pending_count", reason="Unschedulable")) == count

    argo.namespace.delete("Pod", argo.pod("unplaced-0")["metadata"]["name"])
    wait_for(1, "pod_missing", node_phase="Pending")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    argo.namespace.create(quota)
    kube.until("the quota", lambda: argo.namespace.get("ResourceQuota", "none").get("status", {}).get("hard"))
    argo.namespace.delete("Workflow", "unplaced-0")
    argo.submit(workflow("refused", shell("main", "true")))
    wait_for(1, "argosy_stalled_workflows", reason="pod_creation")
    wait_for(count - 1, "argosy_stalled_workflows", reason="pod_pending")
