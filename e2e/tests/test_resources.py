"""What the controller keeps beside a workflow: claims, budgets, caches, events and metrics."""

from support import HELD, PREFIX, call, from_file, installed_controller_get, shell, steps, workflow

from harness import kube
from harness.kube import Namespace


def test_a_claim_and_a_budget_last_as_long_as_the_workflow_runs(argo):
    mount = {"volumeMounts": [{"name": "work", "mountPath": "/work"}]}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    manifest = workflow(
        "stateful",
        steps("write", "read"),
        shell("write", "echo shared > /work/note", container=mount),
        shell("read", f"cat /work/note; {HELD}", container=mount),
        volumeClaimTemplates=[{"metadata": {"name": "work"}, "spec": claim}],
        podDisruptionBudget={"minAvailable": 9999},
    )
    argo.running(argo.submit(manifest), "read")
    owners = argo.namespace.get("PersistentVolumeClaim", "stateful-work")["metadata"]["ownerReferences"]
    assert [owner["name"] for owner in owners] == ["stateful"]
    budget = argo.namespace.get("PodDisruptionBudget", "stateful")["spec"]
    assert budget == {"minAvailable": 9999, "selector": {"matchLabels": {PREFIX + "workflow": "stateful"}}}

    argo.release("stateful", "read")
    argo.finished("stateful")
    assert "shared" in argo.logs("stateful", "read")
    for kind in ("PersistentVolumeClaim", "PodDisruptionBudget"):
        kube.until(f"the removal of the {kind}", lambda kind=kind: not argo.namespace.items(kind))


def test_a_memoized_step_runs_once_and_its_outputs_come_from_the_cache_after(argo):
    cache = f"cache-{argo.namespace.name}"
    compute = shell(
        "compute",
        "echo {{workflow.name}} > /tmp/by",
        outputs={"parameters": [from_file("by", "/tmp/by")]},
        memoize={"key": "answer", "cache": {"configMap": {"name": cache}}},
    )
    try:
        runs = [argo.run(workflow(name, steps(call("compute")), compute)) for name in ("earlier", "later")]
    finally:
        Namespace("argo").delete("ConfigMap", cache)
    assert [run.parameters("compute") for run in runs] == [{"by": "earlier"}] * 2
    assert argo.pods("later") == []


def test_events_tell_how_the_workflow_and_its_nodes_went(argo):
    argo.run(workflow("eventful", steps("good", "bad"), shell("good", "true"), shell("bad", "false")), "Failed")
    expected = {
        ("Normal", "WorkflowRunning"),
        ("Normal", "WorkflowNodeSucceeded"),
        ("Warning", "WorkflowNodeFailed"),
        ("Warning", "WorkflowFailed"),
    }

    def recorded():
        events = argo.namespace.items("Event")
        return {(event["type"], event["reason"]) for event in events if event["involvedObject"]["name"] == "eventful"}

    kube.until(f"the events {expected}", lambda: expected <= recorded())


def test_the_controller_serves_health_its_own_metrics_and_a_workflows(argo):
    assert installed_controller_get("http", 6060, "/healthz") == "ok"
    tenant = argo.namespace.name
    counter = {
        "name": "e2e_results",
        "help": "Results by status",
        "labels": [{"key": "status", "value": "{{status}}"}, {"key": "tenant", "value": tenant}],
        "counter": {"value": "3"},
    }
    argo.run(workflow("measured", shell("main", "true", metrics={"prometheus": [counter]})))

    def sample(name, *labels):
        lines = installed_controller_get("https", 9090, "/metrics").splitlines()
        found = [line for line in lines if line.split("{")[0].split(" ")[0] == f"argo_workflows_{name}"]
        return [float(line.split()[-1]) for line in found if all(label in line for label in labels)]

    assert kube.until("the custom metric", lambda: sample("e2e_results", tenant, 'status="Succeeded"')) == [3]
    assert kube.until("the count of workflows", lambda: sample("total_count", tenant, 'phase="Succeeded"')) == [1]
    assert sample("is_leader") == [1]
