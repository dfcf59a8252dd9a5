"""A step gives the same result on a worker as in a pod of its own, and leaves nothing for the next."""

import pytest
from support import call, dag, from_file, inputs, shell, steps, workflow
from workers import LABEL, ONE, RECORD, only_worker, pooled, record_volume, warning

from harness import installs, kube, minio

GOES_ON = {"continueOn": {"failed": True, "error": True}}
SCRATCH = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
EMPTY = [{"name": "scratch", "emptyDir": {}}]


def outcomes(run):
    def outcome(node):
        outputs = node.get("outputs", {})
        values = {item["name"]: item.get("value") for item in outputs.get("parameters", [])}
        artifacts = sorted(item["name"] for item in outputs.get("artifacts", []))
        return node["phase"], node.get("message"), outputs.get("exitCode"), outputs.get("result"), values, artifacts

    return {name: outcome(node) for name, node in run.nodes.items() if node["type"] == "Pod"}


def test_outcomes_are_those_of_pods(argo):
    minio.provide(argo.namespace)
    argo.config_map("words", {"word": "configured"})
    variables = [
        {"name": "FROM", "valueFrom": {"configMapKeyRef": {"name": "words", "key": "word"}}},
        {"name": "BOTH", "value": "$(FROM) $$(FROM) $(PATH) {{inputs.parameters.word}}"},
        {"name": "EMPTY", "value": ""},
    ]
    folder = {"artifacts": [{"name": "folder", "path": "/tmp/folder"}]}
    given = {"artifacts": [{"name": "folder", "path": "/in/folder"}, {"name": "key", "path": "/key", "mode": 0o400}]}
    given["artifacts"][1]["raw"] = {"data": "secret"}
    absent = {"artifacts": [{"name": "absent", "path": "/absent", "s3": {"key": "absent"}}]}
    out = {"parameters": [from_file("out", "/tmp/out")]}
    passed = {"artifacts": [{"name": "folder", "from": "{{tasks.make.outputs.artifacts.folder}}"}]}
    templates = [
        dag(
            *("script", "make", "fails", "no-output", "no-input", "no-command", "late", "memory"),
            call("variables", arguments={"word": "{{tasks.script.outputs.result}}"}, depends="script"),
            call("use", depends="make") | {"arguments": passed},
        ),
        {"name": "script", "script": {"image": "busybox:1.37", "command": ["sh"], "source": "echo scripted"}},
        shell("variables", 'echo "$BOTH ${EMPTY+set}" > /tmp/out', container={"env": variables}, outputs=out)
        | {"inputs": inputs("word")},
        shell("make", "mkdir /tmp/folder; echo made > /tmp/folder/file", outputs=folder),
        shell("use", "cat /in/folder/file /key > /tmp/out; stat -c %a /key >> /tmp/out", inputs=given, outputs=out),
        shell("fails", "echo so far > /tmp/out; printf why > /dev/termination-log; exit 3", outputs=out),
        shell("no-output", "true", outputs=out),
        shell("no-input", "true", inputs=absent),
        shell("no-command", "", container={"command": ["nonesuch"]}),
        shell("late", "sleep 600", activeDeadlineSeconds=15),
        shell("memory", "tail /dev/zero", container={"resources": {"limits": {"memory": "64Mi"}}}),
    ]
    argo.submit(workflow("pods", *templates))
    argo.submit(pooled("pooled", *templates))
    as_pods, on_workers = (outcomes(argo.finished(name, "Failed")) for name in ("pods", "pooled"))
    assert not argo.pods("pooled")
    assert on_workers["variables"][4] == {"out": "configured $(FROM) $(PATH) scripted set"}
    assert on_workers["use"][4] == {"out": "made\nsecret400"}
    assert "OOMKilled" in on_workers["memory"][1]
    # Whether a kubelet leaves the supervisor time to report is a matter of chance.
    assert on_workers.pop("late")[:2] == as_pods.pop("late")[:2]
    assert on_workers == as_pods
    assert minio.artifact(argo.namespace, argo.get("pooled").nodes["script"], "main-logs") == b"scripted\n"


def test_no_file_process_or_variable_passes_to_the_next_step(argo):
    minio.provide(argo.namespace)
    leave = """mkdir -p /new/deep; for folder in /tmp /new/deep /scratch /dev/shm /dev /var/run/argo /bin /record; do
                 echo x > $folder/left-behind; done
               setsid env -i sleep 777 >/dev/null 2>&1 &"""
    look = """find / -name left-behind -not -path '/proc/*' > /tmp/out; ps | grep 'sleep 77[7]' >> /tmp/out
              env | grep LEFT >> /tmp/out; ls /argo/secret /tmp/*.sock /var/run/argo/*.sock >> /tmp/out 2>/dev/null
              cat /proc/1/environ >> /tmp/out 2>/dev/null; true"""
    mounts = {"volumeMounts": SCRATCH["volumeMounts"] + RECORD["volumeMounts"]}
    templates = [
        steps("leave", "look"),
        shell("leave", leave, container=mounts | {"env": [{"name": "LEFT", "value": "behind"}]}),
        shell("look", look, container=mounts, outputs={"parameters": [from_file("out", "/tmp/out")]}),
    ]
    with argo.namespace.history("Pod") as pods:
        run = argo.run(
            pooled("clean", *templates, pool=ONE | {"retentionSeconds": 60}, volumes=EMPTY + record_volume(argo))
        )
    assert run.parameters("look") == {"out": "/record/left-behind"}
    assert len({pod["metadata"]["uid"] for pod in pods if LABEL in pod["metadata"]["labels"]}) == 1
    assert not argo.pods("clean")


def test_a_step_that_changes_the_image_costs_its_worker_and_a_template_that_keeps_doing_so_gets_pods(argo):
    change = shell("change", "! grep changed /etc/passwd && echo changed >> /etc/passwd")
    argo.run(pooled("changing", steps(call("change", withSequence={"count": 5})), change, pool=ONE))
    assert len(argo.pods("changing")) == 2
    assert "each uses up a worker: it has changed /etc/passwd" in warning(argo)


def test_an_input_that_only_a_mount_can_place_gets_a_pod(argo):
    covering = {"artifacts": [{"name": "users", "path": "/etc/passwd", "raw": {"data": "covered"}}]}
    argo.run(pooled("covering", shell("main", "grep covered /etc/passwd", inputs=covering)))
    assert "its input users cannot be copied to /etc/passwd: the image has that path" in warning(argo)


def test_only_a_template_that_asks_itself_is_refused(argo):
    sidecars = [shell("", "sleep 600")["container"] | {"name": "side"}]
    argo.run(pooled("inherited", shell("main", "true", sidecars=sidecars)))
    assert len(argo.pods("inherited")) == 1
    argo.submit_unchecked(workflow("own", shell("main", "true", sidecars=sidecars, pool={})))
    assert "main.pool cannot be used, because it has sidecars" in argo.finished("own", "Failed").message


def test_the_annotation_passes_the_stock_client_and_patches_and_claim_templates_work(argo):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    pool = {"metadata": {"annotations": {LABEL: "{name: '{{workflow.name}}'}"}}}
    patch = '{"containers": [{"name": "main", "env": [{"name": "PATCHED", "value": "yes"}]}]}'
    write = shell("write", "echo $PATCHED > /record/word", container=RECORD, podSpecPatch=patch, **pool)
    read = shell("read", "grep yes /record/word", container=RECORD, **pool)
    claims = [{"metadata": {"name": "record"}, "spec": claim}]
    with argo.namespace.history("Pod") as pods:
        argo.cli(
            "submit", "-", send=workflow("named", steps("write", "read"), write, read, volumeClaimTemplates=claims)
        )
        argo.finished("named")
    assert all(pod["metadata"]["labels"][LABEL].startswith("named-") for pod in pods)
    kube.until("the end of the claim", lambda: not argo.namespace.items("PersistentVolumeClaim"))


def test_retries_memoization_and_argo_retry_work(argo):
    memoize = {"key": "once", "cache": {"configMap": {"name": argo.namespace.name}}}
    templates = [
        steps("flaky", "cached", call("again", "cached"), "mended"),
        shell("flaky", "echo {{node.taskName}} > /tmp/out; [ {{retries}} = 2 ]", retryStrategy={"limit": 2})
        | {"outputs": {"parameters": [from_file("out", "/tmp/out")]}},
        shell("cached", "true", memoize=memoize),
        shell("mended", "[ {{workflow.parameters.mended}} = yes ]"),
    ]
    manifest = workflow("again", *templates, arguments={"parameters": [{"name": "mended", "value": "no"}]})
    manifest["spec"]["templateDefaults"] = {"metadata": {"annotations": {LABEL: "true"}}}
    run = argo.run(manifest, "Failed")
    assert run.phases("flaky(0)", "flaky(1)", "flaky(2)") == ["Failed", "Failed", "Succeeded"]
    assert run.parameters("flaky(2)")["out"] == "again-flaky-" + run.nodes["flaky(2)"]["id"].removeprefix("again-")
    argo.cli("retry", "again", "-p", "mended=yes")
    argo.finished("again")
    assert not argo.pods("again")


@pytest.mark.parametrize("is_read_only", [False, True])
def test_workers_pass_the_restricted_level(argo, is_read_only):
    argo.namespace.patch("Namespace", argo.namespace.name, {"metadata": {"labels": installs.RESTRICTED}})
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    own = [{"name": name, "securityContext": context} for name in ("wait", "main")]
    own[1]["securityContext"] = context | {"readOnlyRootFilesystem": is_read_only}
    patch = {"containers": own, "initContainers": [{"name": "init", "securityContext": context}]}
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    once = shell("once", "mkdir /scratch/once", container=SCRATCH)
    loop = steps(call("once", withSequence={"count": 20}))
    argo.run(pooled("safe", loop, once, pool=ONE, volumes=EMPTY, securityContext=user, podSpecPatch=str(patch)))
    assert not argo.pods("safe")
    assert only_worker(argo)["metadata"]["name"].endswith("-0")
