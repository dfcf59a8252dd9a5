"""What Hera, Kubeflow Pipelines, Metaflow and Argo Events rely on."""

import json
from datetime import datetime

from hera.workflows import DAG, Workflow, script
from support import PREFIX, flaky_workflow, shell, starts, steps, workflow

IMAGE = "python:3.13-alpine"


@script(image=IMAGE)
def list_orders():
    import json

    print(json.dumps([{"item": "rope", "count": 2}, {"item": "sail", "count": 3}]))


@script(image=IMAGE)
def pack(item: str, count: int):
    print(f"packed {count * 10} of {item}")


def test_a_workflow_written_with_hera_runs_unchanged(argo):
    with Workflow(generate_name="hera-", entrypoint="main") as written, DAG(name="main"):
        orders = list_orders()
        orders >> pack(with_param=orders.result)
    name = argo.run(written.to_dict()).object["metadata"]["name"]
    logs = argo.cli("logs", name)
    assert "packed 20 of rope" in logs
    assert "packed 30 of sail" in logs


def test_kubeflow_terminates_by_setting_the_deadline_to_zero(argo):
    # Its compiler also sends the image and command in a patch that is one whole parameter.
    patch = {
        "containers": [{"name": "main", "image": "busybox:1.37", "command": ["sh", "-c", "touch /tmp/on; sleep 3600"]}]
    }
    main = {
        "name": "main",
        "inputs": {"parameters": [{"name": "patch", "value": json.dumps(patch)}]},
        "podSpecPatch": "{{inputs.parameters.patch}}",
        "container": {"image": "missing/placeholder:1", "command": ["placeholder"]},
    }
    argo.submit(workflow("pipeline", main))
    argo.execute("pipeline", "", "test -e /tmp/on")
    argo.namespace.patch("Workflow", "pipeline", {"spec": {"activeDeadlineSeconds": 0}})
    assert argo.finished("pipeline", "Failed").phases("pipeline") == ["Failed"]


def test_kubeflow_retries_by_setting_the_phase_back_to_running(argo):
    with argo.namespace.history("Pod") as pods:
        failed = argo.run(flaky_workflow("pipeline"), "Failed")
        argo.mend()
        argo.namespace.delete("Pod", argo.pod("pipeline", "second")["metadata"]["name"])

        nodes, reopened = failed.status["nodes"], {"phase": "Running", "message": "", "finishedAt": None}
        del nodes[failed.nodes["second"]["id"]]
        for node in nodes.values():
            node["children"] = [child for child in node.get("children", []) if child in nodes]
        nodes["pipeline"] |= reopened
        failed.status.update(reopened)
        del failed.labels[PREFIX + "completed"]
        failed.labels[PREFIX + "phase"] = "Running"
        argo.namespace.replace(failed.object)

        run = argo.finished("pipeline")
        assert starts(pods) == {"pipeline.first": 1, "pipeline.second": 2}
    assert run.status["startedAt"] == failed.status["startedAt"]


def test_metaflow_finds_a_null_finished_at_and_decodes_the_failures_twice(argo):
    failures = {"env": [{"name": "FAILURES", "value": "{{workflow.failures}}"}]}
    manifest = workflow(
        "flow",
        steps("train"),
        shell("train", "exit 1", retryStrategy={"limit": 0}),
        shell("capture", 'printf "failures: %s\\n" "$FAILURES"', container=failures),
        onExit="capture",
    )
    with argo.namespace.history("Workflow") as versions:
        argo.run(manifest, "Failed")
    running = [version["status"] for version in versions if (version.get("status") or {}).get("phase") == "Running"]
    assert {status["finishedAt"] for status in running} == {None}

    printed = argo.logs("flow", "onExit").split("failures: ")[1].splitlines()[0]
    reported = {failure["displayName"]: failure for failure in json.loads(json.loads(printed))}
    assert reported["train"]["message"] == "No more retries left"
    assert reported["train(0)"]["podName"] == argo.pod("flow", "train(0)")["metadata"]["name"]
    datetime.strptime(reported["train(0)"]["finishedAt"], "%Y-%m-%dT%H:%M:%SZ")


def test_labels_that_others_set_before_and_during_a_run_are_kept(argo):
    argo.submit(workflow("triggered", {"name": "gate", "suspend": {}}, labels={"events.argoproj.io/sensor": "orders"}))
    argo.running("triggered")
    later = {"labels": {"pipeline/runid": "7"}, "annotations": {"example.com/note": "kept"}}
    argo.namespace.patch("Workflow", "triggered", {"metadata": later})
    argo.cli("resume", "triggered")
    run = argo.finished("triggered")
    assert (run.labels["events.argoproj.io/sensor"], run.labels["pipeline/runid"]) == ("orders", "7")
    assert run.object["metadata"]["annotations"]["example.com/note"] == "kept"
