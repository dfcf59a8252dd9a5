"""`argosy doctor` on the installed Argosy, on a broken install, and on a cluster that still has Argo."""

import json

import pytest
from command import argosy, reader
from support import call, cron_workflow, shell, steps, workflow

from harness import controller, databases, kube


def doctor(argo, *flags):
    """Each section's checks as lines, which begin with the status. Only the test's workflows are looked at."""
    done = argosy("doctor", "--output=json", "--workflows-in", argo.namespace.name, *flags)
    assert done.returncode in (0, 1), done.stderr
    sections = json.loads(done.stdout)["sections"]
    statuses = {check["status"] for section in sections for check in section["checks"]}
    assert done.returncode == bool(statuses & {"problem", "warning"})
    return {
        section["name"]: [" | ".join([one["status"], one["summary"], *one["details"]]) for one in section["checks"]]
        for section in sections
    }


def has(lines, status, *words):
    return any(line.startswith(status) and all(word in line for word in words) for line in lines)


def deploy(argo, image, replicas, *arguments, name="boss", **environment):
    """A controller for the test's namespace that no node will run."""
    labels = {"app": "controller"}
    variables = [{"name": key, "value": value} for key, value in environment.items()]
    container = {"name": "main", "image": image, "args": ["--namespaced", *arguments], "env": variables}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container], "nodeSelector": {"a": "b"}}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    argo.namespace.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})


@pytest.mark.alone
def test_the_install_is_found_and_is_sound(argo):
    kube.until("the end of other tests' installs", lambda: "Choose one" not in argosy("shards").stderr)
    # The webhook has two seconds to answer, which a busy machine can miss.
    found = kube.until("the webhook's answer", lambda: has((seen := doctor(argo))["Webhook"], "ok", "dry run") and seen)
    assert has(found["Components"], "ok", "workflow-controller/default", "all 64 buckets"), found
    assert has(found["Components"], "ok", "Every replica is Argosy"), found
    assert has(found["CRDs"], "ok", "All 8 resources"), found
    assert {line.split()[0] for line in found["RBAC"] + found["Settings"]} == {"ok"}, found
    assert not has(found["Image volumes"], "unknown") and has(found["Differences from Argo"], "ok"), found


def test_the_user_chooses_among_several_installs(argo):
    deploy(argo, "example/argoproj/workflow-controller:v3.7.0", 0, name="workflow-controller")
    done = argosy("doctor")
    assert done.returncode == 2 and "installed in argo and " in done.stderr and argo.namespace.name in done.stderr


def test_a_broken_install(argo):
    deploy(argo, "localhost/argosy/workflow-controller:dev", 1, "--executor-image=example/argoproj/argoexec:v4")
    argo.config_map("workflow-controller-configmap", {"parallelism": "many"})
    argo.config_map("argosy-config", {"autoscalr": "{}"})

    def examined():
        found = doctor(argo, "--namespace", argo.namespace.name)
        return has(found["Components"], "problem", "0 of 1 ready", "no node can take its pod") and found

    found = kube.until("the pod's trouble", examined)
    assert has(found["Components"], "warning", "No cron-controller runs"), found
    assert has(found["RBAC"], "problem", "service account default", "get, list, patch, watch workflows"), found
    assert has(found["Settings"], "problem", "workflow-controller-configmap", "parallelism"), found
    assert has(found["Settings"], "problem", "argosy-config", "autoscalr"), found
    assert has(found["Settings"], "problem", "Argo's executor"), found


def test_what_would_differ_after_a_switch_from_argo(argo):
    environment = {"LEADER_ELECTION_DISABLE": "true", "DEFAULT_REQUEUE_TIME": "hush"}
    deploy(argo, "example/argoproj/workflow-controller:v3.7.0", 0, "--workflow-workers=64", **environment)
    argo.config_map("workflow-controller-configmap", {"containerRuntimeExecutor": "emissary"})
    hashing = shell("hash", "echo {{=sprig.bcrypt('hush')}}")
    argo.submit(workflow("hashing", hashing) | {"kind": "WorkflowTemplate"})
    argo.submit(workflow("old", shell("main", "true"), synchronization={"mutex": {"name": "m"}}))
    windows = shell("main", "true", nodeSelector={"kubernetes.io/os": "windows"})
    argo.submit(cron_workflow("hourly", "@every 1000h", windows, suspend=True))
    gate = {"name": "gate", "suspend": {}}
    argo.submit(workflow("mute", steps("gate", call("work")), gate, shell("work", "true"), serviceAccountName="mute"))

    found = doctor(argo, "--namespace", argo.namespace.name)
    differences = found["Differences from Argo"]
    assert has(differences, "note", "1 CronWorkflow", "2 Workflows", "1 WorkflowTemplate"), differences
    assert has(differences, "problem", "/hashing: templates.hash has sprig.bcrypt"), differences
    assert not has(differences, "problem", "/old: "), differences
    assert has(differences, "problem", "/hourly: ", "Windows") and has(differences, "note", "@every"), differences
    assert has(found["Components"], "note", "Argo's controller", "v3.7.0"), found
    assert has(found["Settings"], "warning", "containerRuntimeExecutor"), found
    assert has(found["Settings"], "warning", "LEADER_ELECTION_DISABLE"), found
    assert has(found["Settings"], "note", "--workflow-workers has no effect", "DEFAULT_REQUEUE_TIME has no effect"), (
        found
    )
    assert has(found["RBAC"], "problem", "workflowtaskresults", f"{argo.namespace.name}/mute"), found
    assert "hush" not in json.dumps(found)


def test_a_database_is_logged_in_to_and_left_as_it_is(argo):
    with databases.started("postgresql") as database:
        settings = {"persistence": {**database.settings(), "archive": True}}
        argo.namespace.apply(controller.config_map("workflow-controller-configmap", settings))

        def checks(*flags):
            lines = doctor(argo, "--namespace", argo.namespace.name, *flags)["Database"]
            assert database.password not in str(lines)
            return lines

        address = f"--database={database.host}:{database.port}"
        assert has(checks(address), "problem", database.secret_name, "does not exist")
        argo.namespace.apply(database.secret())
        assert has(checks(), "unknown", "give --database")
        assert has(checks(address), "warning", "takes the login, but its table")
        assert database.query("select count(*) from pg_tables where schemaname = 'public'") == [["0"]]
        database.query("create table argo_workflows (clustername text, uid text, version text, nodes json)")
        assert has(checks(address), "ok", "for the archive")

        deploy(argo, "example/argoproj/workflow-controller:v3.7.0", 0, PGOPTIONS="-c search_path=team")
        assert has(checks(address), "warning", "takes the login, but its table")
        database.query("create schema team; alter table argo_workflows set schema team")
        assert has(checks(address), "ok", "for the archive")


def test_a_user_without_rights_is_told_what_could_not_be_checked(argo, tmp_path):
    done = argosy("doctor", "--kubeconfig", reader(argo.namespace, tmp_path, "pods"))
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "All 8 resources" in done.stdout and "checks that could not be made" in done.stdout
    for what in ["the Deployments", "the Leases", "the webhook's configurations", "image volumes", "the Workflows"]:
        assert f"? Cannot check {what}" in done.stdout
