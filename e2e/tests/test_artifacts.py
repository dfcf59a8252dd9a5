"""Artifacts in pods, with the lab's MinIO as the repository."""

import json
import os
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from rough import HAS_IMAGE_VOLUMES, needs_image_volumes
from support import PREFIX, call, dag, shell, steps, workflow

from harness import controller, files, kube
from harness.images import Image

NODE = "10.244.0.1"

FILL = "mkdir -p /tmp/out/empty && cd /tmp/out && echo text > 'a é' && : > nothing"
CHECK = "[ -d empty ] && [ -f nothing ] && grep text 'a é'"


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


def passing():
    given = {"artifacts": [{"name": "in", "from": "{{steps.produce.outputs.artifacts.out}}"}]}
    return steps("produce", call("consume") | {"arguments": given})


def saved(run, node):
    return {item["name"]: item for item in run.nodes[node]["outputs"]["artifacts"]}


def test_a_folder_passes_in_every_form_to_a_step_with_a_read_only_root(argo, layout):
    names = {"tar": "tar.tgz", "zip": "zip.zip", "none": "out"}
    outputs = [{"name": form, "path": "/tmp/out", "archive": {form: {}}} for form in names]
    inputs = [{"name": form, "path": f"/in/{form}"} for form in names]
    given = [{"name": form, "from": "{{steps.produce.outputs.artifacts." + form + "}}"} for form in names]
    check = f"for form in {' '.join(names)}; do [ ! -L /in/$form ] && cd /in/$form && {CHECK} || exit; done"
    locked = {"securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 4321}}
    main = steps("produce", call("consume") | {"arguments": {"artifacts": given}})
    produce = shell("produce", FILL, outputs={"artifacts": outputs})
    consume = shell("consume", check, container=locked, inputs={"artifacts": inputs})
    run = argo.run(workflow("pass", main, produce, consume))
    year, pod = run.object["metadata"]["creationTimestamp"][:4], argo.pod("pass", "produce")["metadata"]["name"]
    for form, name in names.items():
        assert saved(run, "produce")[form]["s3"] == {"key": f"pass/{year}/{pod}/{name}"}
    assert run.status["artifactRepositoryRef"]["key"] == "good"


@pytest.fixture
def initless(own_controller):
    own_controller({"initlessPod": {"enabled": True}})


@needs_image_volumes
def test_a_pod_is_initless_only_if_no_program_could_tell(argo, initless):
    def reader(name, command, path, **container):
        container["volumeMounts"] = [{"name": "work", "mountPath": "/work"}]
        return shell(name, command, container=container, inputs=artifact("in", path, raw={"data": "text"}))

    locked = {"securityContext": {"readOnlyRootFilesystem": True}}
    readers = {
        # As a mount, the input is a regular file that can be written to, and that `rm` cannot take from its reader.
        "wait": [
            reader("mounted", "[ ! -L /in ] && echo more >> /in && ! rm /in && grep text /in", "/in", **locked),
            reader("inside", "grep text in", "/work/source/in", workingDir="/work/source"),
        ],
        "supervisor": [
            reader("on-volume", "[ ! -L /work/in ] && grep text /work/in && rm /work/in", "/work/in", **locked)
        ],
    }
    templates = [template for group in readers.values() for template in group]
    volumes = [{"name": "work", "emptyDir": {}}]
    argo.run(workflow("choice", dag(*(template["name"] for template in templates)), *templates, volumes=volumes))
    for ours, group in readers.items():
        for template in group:
            assert {each["name"] for each in argo.pod("choice", template["name"])["spec"]["containers"]} == {
                ours,
                "main",
            }


@pytest.mark.skipif(HAS_IMAGE_VOLUMES, reason="needs a cluster without image volumes")
def test_a_cluster_without_image_volumes_gets_init_and_wait_and_is_told_once(argo, initless):
    patch = json.dumps({"containers": [{"name": "supervisor", "resources": {"limits": {"memory": "64Mi"}}}]})
    argo.run(workflow("fallback", dag(call("a", "step"), call("b", "step")), shell("step", "true"), podSpecPatch=patch))
    for pod in argo.pods("fallback"):
        ours = pod["spec"]["initContainers"] + [each for each in pod["spec"]["containers"] if each["name"] != "main"]
        assert {each["name"]: each["resources"]["limits"]["memory"] for each in ours} == {
            "init": "64Mi",
            "wait": "64Mi",
        }

    def events():
        return [event for event in argo.namespace.items("Event") if event["reason"] == "InitlessPodUnavailable"]

    [event] = kube.until("the event", events)
    assert argo.controller.log.read_text().count(event["message"]) == 1


def test_inputs_belong_to_root_and_its_private_outputs_on_a_volume_are_saved(argo, layout):
    step = shell(
        "step",
        "[ $(stat -c %u /work/in) = 0 ] && umask 077 && mkdir /work/out && cp /work/in /work/out",
        container={"volumeMounts": [{"name": "work", "mountPath": "/work"}]},
        inputs=artifact("in", "/work/in", raw={"data": "text"}),
        outputs=artifact("out", "/work/out"),
    )
    run = argo.run(workflow("private", step, volumes=[{"name": "work", "emptyDir": {}}]))
    assert list(saved(run, "private")) == ["out"]


def test_a_full_disk_is_named_with_the_artifact(argo):
    mounts = {"volumeMounts": [{"name": "small", "mountPath": "/small"}]}
    produce = shell("produce", "head -c 3000000 /dev/zero > /tmp/out", outputs=artifact("out", "/tmp/out"))
    consume = shell("consume", "true", container=mounts, inputs=artifact("in", "/small/in"))
    volumes = [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]
    message = argo.run(workflow("full", passing(), produce, consume, volumes=volumes), "Failed").nodes["consume"][
        "message"
    ]
    assert "artifact in failed to load" in message
    assert "No space left on device" in message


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


def test_a_data_template_without_a_key_lists_the_whole_bucket(argo):
    made = argo.run(workflow("maker", shell("main", "true", archiveLocation={"archiveLogs": True})))
    source = {"artifactPaths": {"name": "all", "s3": {"bucket": argo.namespace.name}}}
    run = argo.run(workflow("lister", {"name": "main", "data": {"source": source, "transformation": []}}))
    assert json.loads(run.nodes["lister"]["outputs"]["result"]) == [saved(made, "maker")["main-logs"]["s3"]["key"]]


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


def test_a_failure_names_the_artifact_and_its_cause(argo):
    missing = shell("missing", "true", inputs=artifact("in", "/in", http={"url": f"http://{NODE}:9000/no/key"}))
    message = argo.run(workflow("missing", missing), "Error").message
    assert message.startswith("init: Error (exit code 64): artifact in failed to load")

    produce = shell("produce", FILL, outputs=artifact("out", "/tmp/out"))
    run = argo.run(workflow("refused", produce, artifactRepositoryRef={"key": "bad"}), "Error")
    assert "artifact out failed to save" in run.message
    assert "SignatureDoesNotMatch" in run.message
    assert "not-the-password" not in json.dumps(run.object)

    run = argo.run(workflow("nowhere", produce, artifactRepositoryRef={"key": "unknown"}), "Error")
    assert run.message.startswith("failed to resolve artifact repository")


@pytest.fixture
def repositories(tmp_path):
    """A folder with `project.git`, which has `library.git` as a submodule."""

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
    return tmp_path


def cloning(**git):
    return shell("read", "grep library /src/library/file", inputs=artifact("source", "/src", git=git))


def test_the_supervisors_image_clones_over_https_from_a_named_host(argo, repositories):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "tls.key", "-out", "tls.crt"]
    subprocess.run(["openssl", "req", "-x509", "-subj", "/CN=git", *key], cwd=repositories, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(repositories / "tls.crt", repositories / "tls.key")
    with ThreadingHTTPServer((NODE, 0), partial(SimpleHTTPRequestHandler, directory=str(repositories))) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        metadata = {"name": "git", "labels": {"kubernetes.io/service-name": "git"}}
        argo.namespace.apply(
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}
        )
        kind = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": "IPv4",
        }
        argo.namespace.apply(kind | {"endpoints": [{"addresses": [NODE]}], "ports": [{"port": server.server_port}]})
        repo = f"https://git:{server.server_port}/project.git"
        trusting = argo.submit(workflow("trusting", cloning(repo=repo, insecureSkipTLS=True)))
        assert "certificate" in argo.run(workflow("wary", cloning(repo=repo)), "Error").message
        argo.finished(trusting)
        server.shutdown()


def test_the_supervisors_image_clones_over_ssh_as_any_user_on_a_read_only_root(argo, own_controller, repositories):
    programs, port = files.TOOLS / "servers/conda/bin", controller.free_port()
    for name in "host", "user":
        subprocess.run(
            [programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", repositories / name], check=True
        )
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ssh"}}
    argo.namespace.apply(secret | {"stringData": {"key": (repositories / "user").read_text()}})
    known = {"name": "ARGOSY_SSH_KNOWN_HOSTS", "value": f"[{NODE}]:{port} {(repositories / 'host.pub').read_text()}"}
    own_controller(
        {"executor": {"env": [known], "securityContext": {"runAsUser": 1000654321, "readOnlyRootFilesystem": True}}}
    )

    # sshd needs two users and a folder, which it gets in a private view of the file system.
    (repositories / "passwd").write_text(f"git:*:0:0::{repositories}:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n")
    prepare = 'mount --bind passwd /etc/passwd && mount -t tmpfs none /var && mkdir /var/empty && exec "$0" "$@"'
    settings = [f"ListenAddress={NODE}:{port}", f"HostKey={repositories}/host", "AuthorizedKeysFile=user.pub"]
    settings += ["StrictModes=no", "PidFile=none", "AuthenticationMethods=publickey"]
    sshd = [programs / "sshd", "-D", "-e", "-f", "/dev/null", *(f"-o{setting}" for setting in settings)]
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", prepare, *sshd], cwd=repositories) as server:
        try:
            repo = f"ssh://{NODE}:{port}{repositories}/project.git"
            argo.run(workflow("clone", cloning(repo=repo, sshPrivateKeySecret={"name": "ssh", "key": "key"})))
        finally:
            server.kill()


@pytest.mark.parametrize("is_initless", [False, pytest.param(True, marks=needs_image_volumes)])
def test_a_plugin_saves_and_loads(argo, own_controller, is_initless):
    image, program = "localhost/tests/folder-plugin:1", Path(os.environ["ARGOSY_BIN"], "folder-plugin")
    Image({"plugin": program.read_bytes()}, {"Entrypoint": ["/plugin"]}).load(image)
    own_controller(
        {
            "initlessPod": {"enabled": is_initless},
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
    expected = {"supervisor", "artifact-plugin-folder"} if is_initless else {"init", "init-artifact-folder", "wait"}
    assert names == expected | {"main"}
