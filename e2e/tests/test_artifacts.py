"""Artifacts in pods, with the lab's MinIO as the repository."""

import json
import os
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import PREFIX, call, shell, steps, workflow

from harness import controller
from harness.images import Image

NODE = "10.244.0.1"

FILL = "mkdir -p /tmp/out/empty && cd /tmp/out && echo text > 'a é' && : > nothing"
CHECK = "cd /in && [ -d empty ] && [ -f nothing ] && [ ! -L /in ] && grep text 'a é'"


@pytest.fixture(autouse=True)
def repository(argo):
    if not controller.is_lab():
        pytest.skip("only the lab has a MinIO, and a node that pods can reach")
    keys = {"id": "admin", "secret": "password", "wrong": "not-the-password"}
    argo.namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "minio"}, "stringData": keys})

    def s3(secret):
        location = {
            "endpoint": f"{NODE}:9000",
            "insecure": True,
            "bucket": argo.namespace.name,
            "createBucketIfNotPresent": {},
            "keyFormat": "{{workflow.name}}/{{workflow.creationTimestamp.Y}}/{{pod.name}}",
            "accessKeySecret": {"name": "minio", "key": "id"},
            "secretKeySecret": {"name": "minio", "key": secret},
        }
        return json.dumps({"s3": location})

    metadata = {"name": "artifact-repositories", "annotations": {PREFIX + "default-artifact-repository": "good"}}
    data = {"good": s3("secret"), "bad": s3("wrong")}
    argo.namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def artifact(name, path, **fields):
    return {"artifacts": [{"name": name, "path": path, **fields}]}


def passing(template="consume"):
    given = {"artifacts": [{"name": "in", "from": "{{steps.produce.outputs.artifacts.out}}"}]}
    return steps("produce", call(template) | {"arguments": given})


def saved(run, node):
    return {item["name"]: item for item in run.nodes[node]["outputs"]["artifacts"]}


@pytest.mark.parametrize("archive", ["tar", "zip", "none"])
def test_a_folder_passes_to_a_step_with_a_read_only_root(argo, layout, archive):
    produce = shell("produce", FILL, outputs=artifact("out", "/tmp/out", archive={archive: {}}))
    locked = {"securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 4321}}
    consume = shell("consume", CHECK, container=locked, inputs=artifact("in", "/in"))
    run = argo.run(workflow("pass", passing(), produce, consume))
    year, pod = run.object["metadata"]["creationTimestamp"][:4], argo.pod("pass", "produce")["metadata"]["name"]
    name = {"tar": "out.tgz", "zip": "out.zip", "none": "out"}[archive]
    assert saved(run, "produce")["out"]["s3"] == {"key": f"pass/{year}/{pod}/{name}"}
    assert run.status["artifactRepositoryRef"]["key"] == "good"


def test_archived_logs_are_listed_by_a_data_template(argo, layout):
    listing = {
        "source": {"artifactPaths": {"name": "all", "s3": {"key": "logs"}}},
        "transformation": [{"expression": "filter(data, {# endsWith 'main.log'})"}],
    }
    talk = shell("talk", "echo spoken >&2", archiveLocation={"archiveLogs": True})
    read = shell("read", "grep spoken /log", inputs=artifact("log", "/log"))
    given = {"artifacts": [{"name": "log", "s3": {"key": "{{item}}"}}]}
    each = call("read", withParam="{{steps.list.outputs.result}}") | {"arguments": given}
    run = argo.run(workflow("logs", steps("talk", "list", each), talk, {"name": "list", "data": listing}, read))
    assert json.loads(run.nodes["list"]["outputs"]["result"]) == [saved(run, "talk")["main-logs"]["s3"]["key"]]


def test_a_resource_comes_from_an_artifact_and_keeps_its_outputs_beside_its_log(argo, layout):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "get"]}]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "maker"}}
    argo.namespace.apply(rbac | {"kind": "Role", "rules": rules})
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "maker"}
    argo.namespace.apply(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "made"}})
    make = {
        "name": "make",
        "inputs": artifact("manifest", "/tmp/manifest.yaml", raw={"data": manifest}),
        "resource": {"action": "create", "manifestFrom": {"artifact": {"name": "manifest"}}},
        "outputs": {"parameters": [{"name": "name", "valueFrom": {"jsonPath": "{.metadata.name}"}}]},
    }
    run = argo.run(workflow("resource", make, archiveLogs=True))
    assert run.parameters("resource") == {"name": "made"}
    assert list(saved(run, "resource")) == ["main-logs"]


def test_a_failure_names_the_artifact_and_its_cause(argo, layout):
    missing = shell("missing", "true", inputs=artifact("in", "/in", http={"url": f"http://{NODE}:9000/no/key"}))
    assert "artifact in failed to load" in argo.run(workflow("missing", missing), "Error").message

    produce = shell("produce", FILL, outputs=artifact("out", "/tmp/out"))
    run = argo.run(workflow("refused", produce, artifactRepositoryRef={"key": "bad"}), "Error")
    assert "artifact out failed to save" in run.message
    assert "SignatureDoesNotMatch" in run.message
    assert "not-the-password" not in json.dumps(run.object)

    run = argo.run(workflow("nowhere", produce, artifactRepositoryRef={"key": "unknown"}), "Error")
    assert run.message.startswith("failed to resolve artifact repository")


def test_git_clones_with_submodules_from_the_supervisors_image(argo, tmp_path):
    def git(folder, *arguments):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@test", "-c", "protocol.file.allow=always"]
        subprocess.run(["git", *settings, *arguments], cwd=tmp_path / folder, check=True)

    for name in "library", "project":
        git(".", "init", "-q", name)
        (tmp_path / name / "file").write_text(name)
        if name == "project":
            git(name, "submodule", "add", "../library.git", "library")
        git(name, "add", ".")
        git(name, "commit", "-qm", "Start")
        git(".", "clone", "-q", "--bare", name, f"{name}.git")
        git(f"{name}.git", "update-server-info")

    with ThreadingHTTPServer((NODE, 0), partial(SimpleHTTPRequestHandler, directory=str(tmp_path))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = artifact("source", "/src", git={"repo": f"http://{NODE}:{server.server_port}/project.git"})
        argo.run(workflow("clone", shell("read", "grep library /src/library/file", inputs=source)))
        server.shutdown()


@pytest.mark.parametrize("initless", [False, True])
def test_a_plugin_saves_and_loads(argo, own_controller, initless):
    image, program = "localhost/tests/folder-plugin:1", Path(os.environ["ARGOSY_BIN"], "folder-plugin")
    Image({"plugin": program.read_bytes()}, {"Entrypoint": ["/plugin"]}).load(image)
    own_controller(
        {
            "initlessPod": {"enabled": initless},
            "artifactDrivers": [{"name": "folder", "image": image}],
            "images": {image: {"entrypoint": ["/plugin"]}},
        }
    )
    mounts = {"volumeMounts": [{"name": "store", "mountPath": "/store"}, {"name": "work", "mountPath": "/work"}]}
    location = {"name": "folder", "configuration": "/mainctrfs/store", "key": "out.tgz"}
    produce = shell("produce", FILL, container=mounts, outputs=artifact("out", "/tmp/out", plugin=location))
    consume = shell("consume", "grep text '/work/in/a é'", container=mounts, inputs=artifact("in", "/work/in"))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    volumes = {
        "volumes": [{"name": "work", "emptyDir": {}}],
        "volumeClaimTemplates": [{"metadata": {"name": "store"}, "spec": claim}],
    }
    argo.run(workflow("plugin", passing(), produce, consume, **volumes))
    spec = argo.pod("plugin", "consume")["spec"]
    names = {container["name"] for container in spec.get("initContainers", []) + spec["containers"]}
    expected = {"supervisor", "artifact-plugin-folder"} if initless else {"init", "init-artifact-folder", "wait"}
    assert names == expected | {"main"}
