"""Artifacts go to the run's folder, or to a real store if one is named."""

import json
import subprocess
import tarfile
import uuid

import pytest

from harness import minio
from tests.support import PREFIX, call, shell, steps, workflow

from .parts import artifact, config_map, handing_over, one_step, secret

FILL = "mkdir -p /tmp/out/empty && cd /tmp/out && echo text > 'a é' && echo 'echo ran' > tool && chmod +x tool"
CONSUME = shell("consume", "cd /tmp/in && [ -d empty ] && cat 'a é'", inputs=artifact("in", "/tmp/in"))
READ = shell("read", "cat /tmp/in", inputs=artifact("in", "/tmp/in"))
KEYS = secret("minio", stringData={"id": minio.USER, "secret": minio.PASSWORD})
BUCKET = {
    "endpoint": f"{minio.HOST}:{minio.PORT}",
    "insecure": True,
    "bucket": "my-bucket",
    "accessKeySecret": {"name": "minio", "key": "id"},
    "secretKeySecret": {"name": "minio", "key": "secret"},
}


def passing(output=None, **spec):
    produce = shell("produce", FILL, outputs=artifact("out", "/tmp/out", **(output or {})))
    return workflow("passing", steps("produce", handing_over("consume", "produce")), produce, CONSUME, **spec)


def stored(key):
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{minio.USER}:{minio.PASSWORD}"]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    url = f"http://{BUCKET['endpoint']}/my-bucket/{key}"
    return subprocess.check_output(["curl", "--silent", "--fail", *signed, url])


def test_an_artifact_passes_through_the_runs_folder(laptop):
    assert laptop.run(passing()).log("consume") == ["text"]
    [folder] = laptop.runs()
    [path] = folder.glob("artifacts/*-produce-*/out.tgz")
    with tarfile.open(path) as archive:
        assert archive.extractfile("out/a é").read() == b"text\n"
        assert archive.getmember("out/tool").mode & 0o100


@pytest.mark.parametrize("form", ["zip", "none"])
def test_a_folder_passes_in_another_form(laptop, form):
    assert laptop.run(passing({"archive": {form: {}}})).log("consume") == ["text"]


def test_only_an_optional_output_may_be_missing(laptop):
    optional = shell("optional", "true", outputs=artifact("out", "/tmp/forgotten", optional=True))
    required = shell("required", "true", outputs=artifact("out", "/tmp/forgotten"))
    ending = laptop.run(workflow("missing", steps("optional", "required"), optional, required), exit_code=1)
    assert ending.phases("optional") == ["Succeeded"] and "forgotten" in ending.nodes["required"]["message"]


def test_raw_and_http_inputs_are_loaded(laptop, website):
    sources = [
        {"name": "raw", "path": "/tmp/tool", "mode": 0o755, "raw": {"data": "#!/bin/sh\necho raw\n"}},
        {"name": "http", "path": "/tmp/deep/page", "http": {"url": f"{website}/page"}},
    ]
    template = shell("read", "/tmp/tool; cat /tmp/deep/page", inputs={"artifacts": sources})
    assert laptop.run(one_step(template)).log("read") == ["raw", "served"]


def test_a_flag_gives_the_entrypoint_a_file_which_the_step_cannot_change(laptop):
    (laptop.folder / "mine").write_text("given\n")
    template = shell("main", "cat /tmp/in; echo changed > /tmp/in", inputs=artifact("in", "/tmp/in"))
    assert laptop.run(workflow("given", template), "--artifact", "in=mine").log() == ["given"]
    assert (laptop.folder / "mine").read_text() == "given\n"


def test_a_flag_replaces_an_artifact_of_the_arguments_with_a_folder(laptop):
    (laptop.folder / "mine/empty").mkdir(parents=True)
    (laptop.folder / "mine/a é").write_text("given\n")
    given = {"artifacts": [{"name": "in", "from": "{{inputs.artifacts.data}}"}]}
    main = steps(call("consume") | {"arguments": given}, inputs={"artifacts": [{"name": "data"}]})
    manifest = workflow("given", main, CONSUME, arguments={"artifacts": [{"name": "data", "raw": {"data": "old"}}]})
    assert laptop.run(manifest, "--artifact", "data=mine").log("consume") == ["given"]


def listing(prefix):
    """It saves two files under the prefix, lists them with a data template, and reads the one that is left."""
    command = "mkdir /tmp/out; echo wanted > /tmp/out/a.txt; echo other > /tmp/out/b.csv"
    produce = shell("produce", command, outputs=artifact("out", "/tmp/out", archive={"none": {}}, s3={"key": prefix}))
    data = {
        "source": {"artifactPaths": {"name": "files", "s3": {"key": prefix}}},
        "transformation": [{"expression": 'filter(data, {# endsWith ".txt"})'}],
    }
    given = {"artifacts": [{"name": "in", "s3": {"key": "{{item}}"}}]}
    read = call("read", withParam="{{steps.list.outputs.result}}") | {"arguments": given}
    return workflow("listing", steps("produce", "list", read), produce, {"name": "list", "data": data}, READ)


def test_a_data_template_lists_the_local_folder(laptop):
    assert "wanted" in (log := laptop.run(listing("files")).log()) and "other" not in log


def settings(laptop, repository):
    data = {"artifactRepository": json.dumps(repository)}
    return "--config", laptop.write("config.yaml", config_map("workflow-controller-configmap", data))


@pytest.mark.engine
def test_a_data_template_lists_a_bucket(laptop):
    log = laptop.run(listing(uuid.uuid4().hex), KEYS, *settings(laptop, {"s3": BUCKET})).log()
    assert "wanted" in log and "other" not in log


@pytest.mark.engine
@pytest.mark.parametrize("named_by", ["config", "config-with-host", "reference", "default", "artifact"])
def test_an_artifact_passes_through_the_store_that_is_named(laptop, named_by):
    prefix = uuid.uuid4().hex
    repository = {"s3": BUCKET | {"keyFormat": prefix}}
    data = {"store": json.dumps(repository)}
    default = {PREFIX + "default-artifact-repository": "store"}
    arguments = {
        "config": [passing(), *settings(laptop, repository)],
        "reference": [
            passing(artifactRepositoryRef={"configMap": "stores", "key": "store"}),
            config_map("stores", data),
        ],
        "default": [passing(), config_map("artifact-repositories", data, annotations=default)],
        "artifact": [passing({"s3": BUCKET | {"key": f"{prefix}/out.tgz"}})],
    }
    laptop.is_host = named_by.endswith("-with-host")
    assert laptop.run(*arguments[named_by.removesuffix("-with-host")], KEYS).log("consume") == ["text"]
    assert stored(f"{prefix}/out.tgz").startswith(b"\x1f\x8b")
    assert list(laptop.home.glob("runs/*/artifacts/*/*")) == []


def test_the_current_folder_as_an_input_leaves_out_the_runs(laptop):
    (laptop.folder / "mine").write_text("text\n")
    manifest = workflow("source", shell("main", "ls -A /tmp/in", inputs=artifact("in", "/tmp/in")))
    assert laptop.run(manifest, "--artifact", "in=.").log() == ["mine", "workflow.yaml"]
