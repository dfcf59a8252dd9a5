"""`argosy retry` runs again what its dry run names. The pods that really ran are counted from a watch."""

import json
import re
from collections import Counter

import pytest
from command import argosy, reader
from support import PREFIX, call, dag, flaky_workflow, from_file, inputs, shell, starts, steps, workflow
from test_archive import PAUSE

from harness import background, controller, kube, minio

FIRST = shell("first", "true")
# Of the lab's images, only those of Python have it.
MIDDLE = shell("middle", "command -v python3 && echo real > /tmp/x", outputs={"parameters": [from_file("x", "/tmp/x")]})
LAST = shell("last", "true", inputs=inputs("x"))


def chain(root, **middle):
    calls = [call("first"), call("middle", **middle)]
    calls.append(call("last", arguments={"x": f"{{{{{root}.middle.outputs.parameters.x}}}}"}))
    if root == "steps":
        return steps(*calls)
    return dag(calls[0], calls[1] | {"depends": "first"}, calls[2] | {"depends": "middle.Succeeded"})


def shapes(middle):
    """Each shape's templates, and how many pods its middle step has when it fails and when it succeeds."""
    inner = chain("steps") | {"name": "inner", "retryStrategy": {"limit": 0}}
    return {
        "steps": ([chain("steps"), middle], 1, 1),
        "dag": ([chain("tasks"), middle], 1, 1),
        "loop": ([chain("tasks", withItems=["a", "b"]), middle], 2, 2),
        "retries": ([chain("steps"), middle | {"retryStrategy": {"limit": 1}}], 2, 1),
        "nested": ([dag("inner"), inner, middle], 1, 1),
    }


def retry(argo, name, *flags, exit_code=0):
    done = argosy("retry", name, "--namespace", argo.namespace.name, *flags)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done


def step_of(name):
    return re.sub(r"\(.*?\)", "", name).rsplit(".", 1)[-1]


def pods_by_step(history):
    return sum((Counter({step_of(node): pods}) for node, pods in starts(history).items()), Counter())


def repaired(argo, name, *flags, phase="Succeeded"):
    """Retries the workflow, and gives the number of new pods of each step. They must be those of the dry run."""
    before = argo.get(name).object
    plan = json.loads(retry(argo, name, *flags, "--dry-run", "-o", "json").stdout)
    assert argo.get(name).status == before["status"]
    old = {pod["metadata"]["uid"] for pod in argo.pods(name)}
    with argo.namespace.history("Pod") as history:
        retry(argo, name, *flags)
        argo.finished(name, phase)
        newest = {pod["metadata"]["uid"] for pod in argo.pods(name)} - old
        kube.until("the watch", lambda: newest <= {pod["metadata"]["uid"] for pod in list(history)})
        ran = pods_by_step([pod for pod in list(history) if pod["metadata"]["uid"] not in old])
    again = {step_of(one["step"]) for one in plan["runAgain"]}
    assert set(ran) <= again | set(map(step_of, plan["notReached"]))
    assert phase != "Succeeded" or again <= set(ran)
    return dict(ran)


def library(templates):
    return workflow("etl", *templates, FIRST, LAST) | {"kind": "WorkflowTemplate"}


@pytest.mark.parametrize("shape", shapes(MIDDLE))
def test_each_repair_runs_what_its_dry_run_names(argo, shape):
    templates, failing, succeeding = shapes(MIDDLE)[shape]
    argo.namespace.apply(library(templates))
    argo.run(workflow("run", FIRST) | {"spec": {"workflowTemplateRef": {"name": "etl"}}}, "Failed")

    def value():
        return argo.get("run").parameters("last", "inputs")["x"]

    assert repaired(argo, "run", phase="Failed") == {"middle": failing}
    assert "last reads its parameter x" in retry(argo, "run", "--skip=middle", exit_code=2).stderr
    assert repaired(argo, "run", "--skip=middle", "--output=x=given") == {"last": 1}
    assert "given" in value() and "Skipped by " in argo.cli("get", "run")
    assert repaired(argo, "run", "--from=middle", "--image=middle=python:3.13") == {"middle": succeeding, "last": 1}
    assert "real" in value()

    mended = shell("middle", "echo mended > /tmp/x", outputs=MIDDLE["outputs"])
    argo.namespace.apply(library(shapes(mended)[shape][0]))
    assert repaired(argo, "run", "--from=middle", "--refresh-templates") == {"middle": succeeding, "last": 1}
    assert "mended" in value()
    assert len(json.loads(argo.get("run").object["metadata"]["annotations"]["argosy.io/repairs"])) == 4


def test_why_ends_with_the_command_that_repairs_a_run_whose_template_was_mended(argo):
    if controller.is_lab():
        minio.provide(argo.namespace)
    broken = shell("middle", "echo no such table; exit 3")
    argo.namespace.apply(library([steps("first", "middle"), broken]))
    step = {"name": "etl", "templateRef": {"name": "etl", "template": "main"}}
    argo.run(workflow("run", steps(step), podGC={"strategy": "OnPodCompletion"}), "Failed")
    kube.until("the pods' deletion", lambda: not argo.pods("run"))
    # Argo's CLI respells the stored templates, which is no change.
    argo.cli("retry", "run")
    argo.finished("run", "Failed")
    kube.until("the pods' deletion", lambda: not argo.pods("run"))

    def why():
        return argosy("why", "run", "--namespace", argo.namespace.name).stdout

    assert why().endswith(f"To repair it: argosy retry run -n {argo.namespace.name}\n")
    assert "since it was retried" in why() and ("│ no such table" in why()) == controller.is_lab()
    argo.namespace.apply(library([steps("first", "middle"), shell("middle", "true")]))
    assert "etl/middle (at container.command[2])" in why()
    assert argosy(*why().splitlines()[-1].split()[4:]).returncode == 0
    argo.finished("run")


def test_a_daemon_starts_again_and_the_stock_cli_can_retry_after_a_skip(argo):
    server = shell("server", "trap exit TERM; httpd -p 8080 -h /etc; sleep 999 & wait", daemon=True)
    mended = flaky_workflow("any")["spec"]["templates"][2]["container"]["envFrom"]
    fetch = '[ "$MENDED" ] && until wget -O- {{inputs.parameters.ip}}:8080/hostname; do sleep 1; done'
    client = shell("client", fetch, inputs=inputs("ip"), container={"envFrom": mended})
    main = steps("server", "first", "bad", call("client", arguments={"ip": "{{steps.server.ip}}"}))
    bad = shell("bad", "false", retryStrategy={"limit": 0})
    argo.run(workflow("served", main, server, FIRST, bad, client), "Failed")
    assert repaired(argo, "served", "--skip=bad", phase="Failed") == {"server": 1, "client": 1}
    argo.mend()
    argo.cli("retry", "served")
    assert "Skipped by " in argo.finished("served").nodes["bad"]["message"]


def padded(name):
    """Its nodes take 250 kB."""
    many = call("many", "pause", when="1 == 2", withSequence={"count": 600})
    return workflow(name, steps(many, "first", "bad", call("after", "first")), PAUSE, FIRST, shell("bad", "false"))


def test_compressed_nodes_stay_compressed(argo, own_controller):
    own_controller(environment={"MAX_WORKFLOW_SIZE": "50000"})
    argo.run(padded("wide"), "Failed")
    argo.controller.kill()
    retry(argo, "wide", "--skip=bad")
    assert "nodes" not in argo.get("wide").status and "Skipped by " in argo.cli("get", "wide")
    argo.controller.start()
    argo.finished("wide")
    assert {step_of(pod["metadata"]["annotations"][PREFIX + "node-name"]) for pod in argo.pods("wide")} == {
        "first",
        "bad",
        "after",
    }


def test_offloaded_nodes_are_repaired_in_the_database(argo, own_controller, database):
    settings = {"persistence": {**database.settings(), "nodeStatusOffLoad": True}}
    own_controller(settings, environment={"MAX_WORKFLOW_SIZE": "4000"})
    argo.run(padded("wide"), "Failed")
    flags = ["--skip=bad", "--configmap", argo.instance]
    assert "give --database HOST:PORT" in retry(argo, "wide", *flags, exit_code=2).stderr
    assert repaired(argo, "wide", *flags, f"--database={database.host}:{database.port}") == {"after": 1}


def test_no_concurrent_change_is_lost_and_of_two_retries_one_counts(argo):
    gate = {"name": "gate", "suspend": {}}
    argo.run(workflow("busy", steps("bad", "gate"), shell("bad", "false"), gate), "Failed")
    flags = ["retry", "busy", "--skip=bad", "--namespace", argo.namespace.name]
    rivals = [background.in_background(lambda: argosy(*flags)) for _ in range(2)]
    for number in range(8):
        argo.namespace.patch("Workflow", "busy", {"metadata": {"labels": {f"n{number}": "kept"}}})
    assert sorted(rival.result().returncode for rival in rivals) == [0, 2]
    run = argo.running("busy", "gate")
    assert list(run.labels.values()).count("kept") == 8 and run.labels["argosy.io/attempt"] == "2"


def test_a_refused_repair_changes_nothing(argo, tmp_path):
    before = argo.run(flaky_workflow("pipeline"), "Failed")
    limited = reader(argo.namespace, tmp_path, "workflows", "pods")
    for flags, words in [
        (["--skip=secnod"], "Did you mean `second`?"),
        (["--skip=first"], "first has not"),
        (["--image=first=alpine"], "Add --from first"),
        (["--output=x=1"], "no step that --skip names"),
        (["-p", "day=1"], "no parameter `day`"),
        (["--kubeconfig", limited], "forbidden"),
    ]:
        assert words in retry(argo, "pipeline", *flags, exit_code=2).stderr
    assert argo.get("pipeline").status == before.status and len(argo.pods("pipeline")) == 2
