"""`argosy run --from-cluster` runs one step of a cluster's workflow on this machine, with its stored inputs."""

import os

import pytest
from support import call, inputs, shell, steps, workflow

from harness import controller, minio
from local.laptop import Laptop


@pytest.fixture
def laptop(tmp_path):
    machine = Laptop(tmp_path)
    machine.environment["KUBECONFIG"] = os.environ["KUBECONFIG"]
    yield machine
    machine.close()


@pytest.fixture
def from_cluster(argo):
    """The flags that name a workflow whose step `consume` failed, for want of a file that only a laptop has."""
    if not controller.is_lab():
        pytest.skip("only the lab has a MinIO")
    minio.provide(argo.namespace)
    outputs = {"artifacts": [{"name": "out", "path": "/tmp/out"}]}
    produce = shell("produce", "echo cargo > /tmp/out; echo stored", outputs=outputs)
    consume = shell(
        "consume",
        'echo {{inputs.parameters.word}} $(cat "$INPUT"); [ -e mended ]',
        container={
            "env": [{"name": "INPUT", "value": "/tmp/in"}, {"name": "WORD", "value": "{{inputs.parameters.word}}"}]
        },
        inputs=inputs("word") | {"artifacts": [{"name": "in", "path": "/tmp/in"}]},
    )
    second = call("consume", arguments={"word": "{{steps.produce.outputs.result}}"})
    second["arguments"]["artifacts"] = [{"name": "in", "from": "{{steps.produce.outputs.artifacts.out}}"}]
    argo.run(workflow("remote", steps("produce", second), produce, consume), "Failed")
    return "--from-cluster", "remote", "-n", argo.namespace.name


def test_one_step_runs_here_with_its_parameter_and_artifact_and_the_cluster_is_unchanged(argo, laptop, from_cluster):
    before = argo.get("remote").status
    assert laptop.run(*from_cluster, "--step", "consume", exit_code=1).log() == ["stored cargo"]
    (laptop.folder / "mended").touch()
    assert laptop.run(*from_cluster, "--step", "consume").log() == ["stored cargo"]
    assert "absent" in laptop.run(*from_cluster, "--step", "absent", exit_code=2).stderr
    assert argo.get("remote").status == before
    assert len(argo.namespace.items("Workflow")) == 1 and len(argo.pods("remote")) == 2


def test_a_shell_opens_in_the_steps_place_with_its_variables_and_inputs(laptop, from_cluster):
    laptop.environment["SHELL"] = "/bin/sh"
    terminal = laptop.start_in_terminal(*from_cluster, "--step", "consume", "--shell")
    terminal.until_shown(r"[#$] $")
    terminal.type('echo "$WORD+$(cat "$INPUT")"\r')
    terminal.until_shown(r"stored\+cargo")
    terminal.type("exit 0\r")
    assert terminal.wait() == 0
    assert "stored cargo" not in terminal.screen()
