"""Finding the engine, pulling images, and what only a container has."""

import hashlib
import json
import uuid

import pytest

from tests.support import from_file, shell, steps, workflow

from .laptop import docker
from .parts import artifact, one_step

pytestmark = pytest.mark.engine


def new_image(name="busybox"):
    return f"{name}:{uuid.uuid4().hex}"


def using(image, **container):
    return one_step(shell("runs", "echo ran", container={"image": image, **container}))


def by_context(laptop, address):
    config = laptop.root / "docker"
    folder = config / "contexts/meta" / hashlib.sha256(b"mine").hexdigest()
    folder.mkdir(parents=True)
    context = {"Name": "mine", "Metadata": {}, "Endpoints": {"docker": {"Host": address, "SkipTLSVerify": False}}}
    (folder / "meta.json").write_text(json.dumps(context))
    (config / "config.json").write_text(json.dumps({"currentContext": "mine"}))
    return {"DOCKER_CONFIG": str(config)}


def by_container_host(laptop, address):
    return {"CONTAINER_HOST": address}


def by_runtime_folder(laptop, address):
    (laptop.root / "podman").mkdir()
    (laptop.root / "podman/podman.sock").symlink_to(address.removeprefix("unix://"))
    return {"XDG_RUNTIME_DIR": str(laptop.root)}


@pytest.mark.parametrize("pointer", [by_context, by_container_host, by_runtime_folder])
def test_the_engine_is_found_as_its_own_client_finds_it(laptop, pointer):
    # /run is new under e2e/engine, so the default sockets do not exist.
    address = laptop.environment.pop("DOCKER_HOST")
    laptop.environment |= {"HOME": str(laptop.root)} | pointer(laptop, address)
    assert laptop.run(using("busybox:1.37")).log() == ["ran"]


@pytest.mark.parametrize("name", ["busybox", "quay.io/some/tool"])
def test_an_image_is_pulled_and_kept(laptop, name):
    image = new_image(name)
    ending = laptop.run(using(image))
    assert ending.log("runs") == ["ran"] and image in ending.stderr
    assert docker("image", "inspect", image)


def test_a_terminal_shows_the_pull(laptop):
    image = new_image()
    terminal = laptop.start_in_terminal(using(image))
    assert terminal.wait() == 0 and image in terminal.screen()


@pytest.mark.parametrize(("name", "policy"), [("quay.io/some/missing", "IfNotPresent"), ("busybox", "Never")])
def test_an_image_that_cannot_be_had_fails_its_step_by_name(laptop, name, policy):
    image = new_image(name)
    assert image in laptop.run(using(image, imagePullPolicy=policy), exit_code=1).nodes["runs"]["message"]


def test_an_images_own_entrypoint_gets_the_arguments(laptop):
    template = {"name": "says", "container": {"image": "argoproj/argosay:v2", "args": ["echo", "ahoy"]}}
    assert laptop.run(one_step(template)).log("says") == ["ahoy"]


def test_a_step_has_its_images_files_and_not_this_machines(laptop):
    (laptop.folder / "private").touch()
    template = shell("looks", f"cat /etc/os-release; pwd; [ ! -e {laptop.folder}/private ]")
    template["container"]["workingDir"] = "/mnt"
    assert laptop.run(one_step(template)).log("looks") == ["ID=stand-in", "/mnt"]


def test_a_user_who_is_not_root_reads_inputs_and_writes_to_volumes(laptop):
    container = {"securityContext": {"runAsUser": 4321}, "volumeMounts": [{"name": "work", "mountPath": "/work"}]}
    template = shell(
        "unprivileged",
        "echo $(id -u) $(cat /in/word) > /work/out",
        container=container,
        inputs=artifact("word", "/in/word", raw={"data": "given"}, mode=0o644),
        outputs={"parameters": [from_file("out", "/work/out")]},
    )
    ending = laptop.run(one_step(template, volumes=[{"name": "work", "emptyDir": {}}]))
    assert ending.nodes["unprivileged"]["outputs"]["parameters"][0]["value"] == "4321 given"


def test_a_read_only_mount_protects_the_users_folder(laptop):
    (laptop.folder / "data").mkdir()
    mounts = [{"name": "data", "mountPath": "/data", "readOnly": True}]
    template = shell("writes", "[ -d /data ] && ! touch /data/file", container={"volumeMounts": mounts})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    laptop.run(workflow("protected", steps("writes"), template, volumes=volumes), "--volume", "data=data")
    assert list((laptop.folder / "data").iterdir()) == []
