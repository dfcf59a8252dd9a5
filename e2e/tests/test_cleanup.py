"""The gc-controller: time to live, retention, pods, volumes and sweeps."""

import json
from contextlib import suppress
from urllib.request import urlopen

from support import PREFIX, Client, call, dag, finished_workflow, flaky_workflow, shell, workflow

from harness import controller, kube
from harness.kube import Namespace

GC = "gc-controller"
MARK = "argosy.io/pod-gc"
AT_ONCE = {"ttlStrategy": {"secondsAfterCompletion": 0}}
PAUSE = {"name": "pause", "suspend": {"duration": "0"}}


def names(namespace, kind, labels=""):
    """Those that are not being deleted."""
    items = [item["metadata"] for item in namespace.items(kind, labels)]
    return {metadata["name"] for metadata in items if "deletionTimestamp" not in metadata}


def only(argo, kind, *wanted):
    kube.until(f"only {wanted} of kind {kind}", lambda: names(argo.namespace, kind) == set(wanted))


def tasks_with_pods(argo, name):
    return {pod["metadata"]["annotations"][PREFIX + "node-name"].split(".")[-1] for pod in argo.pods(name)}


def test_a_time_to_live_comes_from_the_spec_its_template_or_the_defaults(argo, own_controller):
    own_controller({"workflowDefaults": {"spec": {"ttlStrategy": {"secondsAfterCompletion": 1}}}})
    own_controller(program=GC)
    hour = {"ttlStrategy": {"secondsAfterSuccess": 3600}}
    for name, policy in [("short", {"ttlStrategy": {"secondsAfterSuccess": 0}}), ("long", hour)]:
        argo.namespace.create(workflow(name, PAUSE, **policy) | {"kind": "WorkflowTemplate"})
    argo.run(workflow("own", PAUSE, **hour))
    argo.run(workflow("long", PAUSE) | {"spec": {"workflowTemplateRef": {"name": "long"}}})
    argo.submit(workflow("short", PAUSE) | {"spec": {"workflowTemplateRef": {"name": "short"}}})
    argo.submit(workflow("default", PAUSE))
    only(argo, "Workflow", "own", "long")

    argo.namespace.patch("Workflow", "own", {"spec": {"ttlStrategy": {"secondsAfterSuccess": 0}}})
    only(argo, "Workflow", "long")


def test_retention_keeps_the_newest_of_each_phase_and_follows_the_settings(argo, own_controller):
    own_controller({"retentionPolicy": {"completed": 2, "failed": 1}}, program=GC)
    argo.submit(workflow("running", PAUSE))
    for second, name in enumerate(["s1", "f1", "s2", "e1", "f2", "s3"]):
        phase = {"s": "Succeeded", "f": "Failed", "e": "Error"}[name[0]]
        argo.submit(finished_workflow(name, phase, finishedAt=f"2020-01-01T00:00:0{second}Z"))
    only(argo, "Workflow", "running", "s2", "s3", "f2")

    policy = json.dumps({"completed": 1, "failed": 1})
    Namespace("argo").patch("ConfigMap", f"{argo.instance}-{GC}", {"data": {"retentionPolicy": policy}})
    only(argo, "Workflow", "running", "s3", "f2")


def test_pods_go_by_their_strategy_and_selector_while_the_workflow_runs(argo):
    def template(name, command, sweep):
        return shell(name, command, metadata={"labels": {"sweep": sweep}})

    policy = {"strategy": "OnPodSuccess", "deleteDelayDuration": "0s", "labelSelector": {"matchLabels": {"sweep": "y"}}}
    templates = [template("good", "true", "y"), template("bad", "false", "y"), template("spared", "true", "n")]
    main = dag("good", "bad", "spared", call("pause", depends="good && bad.Failed && spared"))
    argo.submit(workflow("pods", main, *templates, {"name": "pause", "suspend": {}}, podGC=policy))
    argo.running("pods", "pause")
    kube.until("the pods to be retired", lambda: not argo.namespace.items("Pod", f"{PREFIX}completed=false"))
    kube.until("the deletion of one pod", lambda: tasks_with_pods(argo, "pods") == {"bad", "spared"})
    assert not names(argo.namespace, "Pod", MARK)
    assert argo.get("pods").phases("good", "bad", "pause") == ["Succeeded", "Failed", "Running"]


def test_a_delay_that_cannot_be_read_is_reported(argo: Client) -> None:
    argo.run(workflow("late", PAUSE, podGC={"strategy": "OnPodCompletion", "deleteDelayDuration": "1d"}))

    def warnings() -> list[str]:
        return [item["message"] for item in argo.namespace.items("Event") if item["reason"] == "WorkflowSpecWarning"]

    assert kube.until("a warning", warnings)[0].startswith('spec.podGC.deleteDelayDuration "1d" is not a duration')


def test_pods_wait_for_the_workflow_to_succeed_also_across_a_retry(argo):
    argo.run(flaky_workflow("flaky", podGC={"strategy": "OnWorkflowSuccess", "deleteDelayDuration": "0s"}), "Failed")
    policy = {"strategy": "OnWorkflowCompletion", "deleteDelayDuration": "1s"}
    argo.run(workflow("failing", shell("main", "false"), podGC=policy), "Failed")
    kube.until("the deletion of the other's pod", lambda: not argo.pods("failing"))
    assert tasks_with_pods(argo, "flaky") == {"first", "second"}

    argo.mend()
    argo.cli("retry", "flaky")
    argo.finished("flaky")
    only(argo, "Pod")


def test_a_pod_that_argo_made_is_held_to_its_workflows_selector(argo):
    policy = {"strategy": "OnPodCompletion", "labelSelector": {"matchLabels": {"sweep": "y"}}}
    owner = argo.namespace.create(finished_workflow("theirs", spec={"podGC": policy}))
    for name in "yn":
        metadata = {
            "name": name,
            "labels": {
                PREFIX + "workflow": "theirs",
                PREFIX + "completed": "true",
                MARK: "OnPodCompletion",
                "sweep": name,
            },
            "annotations": {
                PREFIX + "pod-gc-strategy": "OnPodCompletion/5s",
                "argosy.io/retired-at": "2020-01-01T00:00:00Z",
            },
            "ownerReferences": [reference(owner)],
        }
        spec = {"schedulerName": "none", "containers": [{"name": "main", "image": "busybox:1.37"}]}
        argo.namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    kube.until("a verdict on both pods", lambda: not names(argo.namespace, "Pod", MARK))
    assert names(argo.namespace, "Pod") == {"n"}


def reference(owner):
    metadata = owner["metadata"]
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}


CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}


def test_a_failed_workflow_keeps_its_claims_until_its_strategy_says_otherwise(argo):
    always = {"volumeClaimGC": {"strategy": "OnWorkflowCompletion"}}
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "work"}, "spec": CLAIM}]}
    for name, policy in [("kept", {}), ("always", always)]:
        argo.running(argo.submit(workflow(name, {"name": "wait", "suspend": {}}, **claims, **policy)))
        argo.cli("terminate", name)
    argo.finished("always", "Failed")
    volumes = argo.finished("kept", "Failed").status["persistentVolumeClaims"]
    only(argo, "PersistentVolumeClaim", "kept-work")

    argo.namespace.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "other"}, "spec": CLAIM}
    )
    volumes.append({"name": "other", "persistentVolumeClaim": {"claimName": "other"}})
    argo.namespace.patch("Workflow", "kept", {"spec": always, "status": {"persistentVolumeClaims": volumes}})
    kube.until("an empty list of claims", lambda: "persistentVolumeClaims" not in argo.get("kept").status)
    assert names(argo.namespace, "PersistentVolumeClaim") == {"other"}


def test_a_retry_wins_against_a_deletion_that_is_on_its_way(argo, own_controller, link):
    port = controller.free_port()

    def await_metric(line):
        def shows():
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
                return f"argo_workflows_{line}" in reply.read().decode().splitlines()

        kube.until(line, shows)

    runner = own_controller()
    own_controller({"metricsConfig": {"port": port, "secure": False}}, server=link.url, program=GC)
    await_metric('k8s_request_total{kind="workflows",status_code="200",verb="Watch"} 1')
    argo.run(workflow("revived", {"name": "wait", "suspend": {}}, activeDeadlineSeconds=0), "Failed")
    await_metric('gauge{phase="Failed"} 1')

    runner.kill()
    link.passing.clear()
    argo.namespace.patch("Workflow", "revived", {"spec": AT_ONCE})
    await_metric('workers_busy_count{worker_type="workflow_ttl_queue"} 1')
    argo.cli("retry", "revived")
    link.passing.set()
    await_metric('k8s_request_total{kind="workflows",status_code="409",verb="Delete"} 1')
    assert names(argo.namespace, "Workflow") == {"revived"}


def test_what_came_due_while_it_was_stopped_is_done_after(argo, own_controller):
    own_controller(program=GC).kill()
    collector = argo.controller
    own_controller()
    policy = {"strategy": "OnWorkflowCompletion", "deleteDelayDuration": "0s"}
    argo.submit(workflow("expiring", PAUSE, **AT_ONCE))
    argo.run(workflow("staying", shell("main", "true"), podGC=policy))
    argo.finished("expiring")
    kube.until("the mark on the pod", lambda: names(argo.namespace, "Pod", MARK))
    collector.start()
    only(argo, "Workflow", "staying")
    only(argo, "Pod")


def test_task_results_are_swept_unless_their_workflow_is_unfinished(argo, own_controller):
    own_controller(environment={"WORKFLOW_GC_PERIOD": "1s"}, program=GC)
    argo.submit(workflow("running", PAUSE))
    argo.submit(finished_workflow("finished"))
    for name in ("running", "finished", "gone"):
        metadata = {"name": name, "labels": {PREFIX + "workflow": name}}
        argo.submit({"apiVersion": "argoproj.io/v1alpha1", "kind": "WorkflowTaskResult", "metadata": metadata})
    only(argo, "WorkflowTaskResult", "running")


def test_idle_memoization_entries_are_swept(argo, own_controller):
    """Its own namespace is the test's, so that it sweeps no other test's caches."""

    def entry(year):
        return json.dumps({"nodeID": "a", "lastHitTimestamp": f"{year}-01-01T00:00:00Z"})

    cache = {PREFIX + "configmap-type": "Cache"}
    argo.config_map("mixed", {"idle": entry(2020), "used": entry(2999)}, cache)
    argo.config_map("idle", {"idle": entry(2020)}, cache)
    argo.config_map("no-cache", {"idle": entry(2020)})
    argo.config_map(
        f"{argo.namespace.name}-{GC}", {"instanceID": argo.namespace.name, "metricsConfig": "enabled: false"}
    )
    argo.namespace.kubectl("create", "role", GC, "--verb=get,list,watch,update,delete", "--resource=configmaps")
    argo.namespace.kubectl("create", "rolebinding", GC, f"--role={GC}", f"--serviceaccount=argo:{GC}")
    flags = ["--namespace", argo.namespace.name]
    own_controller(flags=flags, environment={"CACHE_GC_PERIOD": "1s"}, program=GC)
    kube.until("the end of the idle cache", lambda: not argo.namespace.find("ConfigMap", "idle"))
    kube.until("one entry", lambda: list(argo.namespace.get("ConfigMap", "mixed")["data"]) == ["used"])
    assert "idle" in argo.namespace.get("ConfigMap", "no-cache")["data"]
