"""`argosy doctor --replay` takes each finished workflow once, from the cluster or its archive, and changes none."""

import json

from command import argosy
from support import call, inputs, shell, steps, workflow

from harness import kube


def test_live_and_archived_workflows_are_replayed_and_a_planted_difference_is_found(argo, own_controller, database):
    settings = {"persistence": database.settings() | {"archive": True}}
    own_controller(settings)
    main = steps("give", call("take", arguments={"word": "{{steps.give.outputs.result}} {{workflow.parameters.who}}"}))
    templates = main, shell("give", "echo hello"), shell("take", "true", inputs=inputs("word"))
    labels = {"workflows.argoproj.io/configmap-type": "Parameter"}
    metadata = {"name": "people", "labels": labels}
    argo.namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"who": "ada"}})
    read = {"parameters": [{"name": "who", "valueFrom": {"configMapKeyRef": {"name": "people", "key": "who"}}}]}
    given = {"parameters": [{"name": "who", "value": "hunter2"}]}
    argo.run(workflow("gone", *templates, arguments=read, ttlStrategy={"secondsAfterCompletion": 0}))
    argo.run(workflow("both", *templates, arguments=given, labels={"team": "b"}))
    collector = own_controller(settings, program="gc-controller")
    kube.until("the archive", lambda: len(database.query("select name from argo_archived_workflows")) == 2)
    kube.until("the deletion", lambda: not argo.namespace.find("Workflow", "gone"))
    collector.kill()

    def replay(*flags, exit_code=0):
        place = ["--namespace=argo", "--configmap", argo.instance, "--workflows-in", argo.namespace.name]
        done = argosy("doctor", "--replay", *place, "--output=json", *flags)
        assert done.returncode == exit_code and "hunter2" not in done.stdout, done.stdout + done.stderr
        return json.loads(done.stdout)

    def counts(*flags):
        report = replay(*flags)
        return report["workflows"], report["same"]

    archive = f"--database={database.host}:{database.port}"
    before = argo.namespace.get("Workflow", "both")
    assert counts(archive) == (2, 2)
    assert counts(archive, "--limit=1") == counts(archive, "--selector=team!=b") == counts("--no-archive") == (1, 1)
    assert "the archive" in replay(exit_code=2)["notRead"][0]
    assert argo.namespace.get("Workflow", "both") == before

    argo.namespace.patch("Workflow", "both", {"spec": {"arguments": {"parameters": [{"name": "who", "value": "bo"}]}}})
    (group,) = replay(archive, exit_code=1)["differences"]
    assert (group["kind"], group["examples"][0]["node"]) == ("input", "both[1].take")
