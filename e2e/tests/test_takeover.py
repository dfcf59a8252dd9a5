"""Argosy takes over from Argo's own controller and hands back, with workflows in flight.

Skipped unless ARGO_BIN names a folder with Argo's programs.
"""

import os
from pathlib import Path

import pytest
from pools import ELECTION, HOLD, stop
from support import HELD, PREFIX, Client, Run, call, cron_workflow, dag, from_file, inputs, shell, starts, workflow
from test_cron import INSTANT, children, tick_of
from test_limits import MUTEX, holds, reasons
from test_retry import MIDDLE, library, repaired, shapes
from test_shared_limits import most_at_once

from harness import controller
from harness.controller import Controller
from harness.kube import Namespace, until

pytestmark = pytest.mark.skipif(not os.environ.get("ARGO_BIN"), reason="ARGO_BIN is not set")

ARGO_BIN = Path(os.environ.get("ARGO_BIN", ""))
STAMPS = {"metadata": {"labels": {"argosy.io/bucket": None, "argosy.io/pool": None}}}


@pytest.fixture
def start_argo(argo, tmp_path):
    """Starts Argo's controller for the test's namespace, with its ConfigMap and Lease in `argo` as ours has them."""
    controller.load_argo_executor(ARGO_BIN / "argoexec")
    home, started = Namespace("argo"), []

    def start(instance: str, environment: dict[str, str]) -> Controller:
        name = f"{argo.namespace.name}-argo"
        settings = {"instanceID": instance, "metricsConfig": {"port": controller.free_port()}}
        home.apply(controller.config_map(name, settings))
        arguments = ["--configmap", name, "--executor-image", controller.ARGO_EXECUTOR_IMAGE]
        arguments += ["--namespaced", "--namespace", home.name, "--managed-namespace", argo.namespace.name]
        environment = {**controller.ARGO_TUNING, "LEADER_ELECTION_IDENTITY": f"argo-{len(started)}", **environment}
        started.append(Controller(ARGO_BIN / "workflow-controller", arguments, tmp_path / "argo.log", environment))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
    print(started[-1].tail())
    home.delete("ConfigMap", f"{argo.namespace.name}-argo")


def put_in_flight(argo: Client, turn: str) -> None:
    """A DAG whose pod and daemon run under a mutex, a Suspend node under a semaphore, and a waiter for each."""
    word = {"parameters": [from_file("word", "/tmp/word")]}
    said = {"word": "{{tasks.held.outputs.parameters.word}}", "loop": "{{tasks.loop.outputs.result}}"}
    check = f"[ {{{{inputs.parameters.word}}}} = {turn} ] && echo '{{{{inputs.parameters.loop}}}}' | grep '1.*2'"
    templates = [
        dag(
            "daemon",
            call("loop", arguments={"item": "{{item}}"}, withItems=[1, 2]),
            call("held", depends="daemon && loop"),
            call("last", arguments=said, depends="held"),
        ),
        shell("daemon", "trap exit TERM; sleep 9999 & wait", daemon=True),
        shell("loop", "echo {{inputs.parameters.item}}", inputs=inputs("item")),
        shell("held", f"{HELD}; echo -n {turn} > /tmp/word", outputs=word),
        shell("last", f"[ {{{{retries}}}} = 1 ] && {check}", inputs=inputs("word", "loop"), retryStrategy={"limit": 1}),
        INSTANT | {"name": "farewell"},
    ]
    mutex = {"synchronization": {"mutexes": [{"name": turn}]}}
    semaphore = {"synchronization": {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": turn}}]}}
    argo.submit(workflow(f"{turn}-mutex-holder", *templates, onExit="farewell", **mutex))
    argo.submit(workflow(f"{turn}-doomed", shell("work", HELD)))
    argo.running(argo.submit(workflow(f"{turn}-seat-holder", HOLD | semaphore)))
    argo.running(f"{turn}-mutex-holder", "held")
    argo.running(f"{turn}-doomed")
    argo.submit(workflow(f"{turn}-mutex-waiter", INSTANT, **mutex))
    argo.submit(workflow(f"{turn}-seat-waiter", INSTANT | semaphore))
    for kind in "mutex", "seat":
        argo.until(f"{turn}-{kind}-waiter", "a reason for waiting", lambda run: "Waiting for" in reasons(run))


def land(argo: Client, turn: str) -> None:
    """The controller that has taken over keeps the locks, reads the other executor's outputs, and stops its pod."""
    argo.run(workflow(f"{turn}-newcomer", INSTANT, synchronization={"mutexes": [{"name": "free"}]}))
    for kind in "mutex", "seat":
        assert not argo.get(f"{turn}-{kind}-waiter").status.get("finishedAt")
    argo.release(f"{turn}-mutex-holder", "held")
    argo.cli("resume", f"{turn}-seat-holder")
    argo.cli("terminate", f"{turn}-doomed")
    for name in "mutex-holder", "mutex-waiter", "seat-holder", "seat-waiter":
        argo.finished(f"{turn}-{name}")
    argo.finished(f"{turn}-doomed", "Failed")
    assert argo.get(f"{turn}-mutex-holder").phases("last(0)", f"{turn}-mutex-holder.onExit") == ["Failed", "Succeeded"]
    for name, node in (f"{turn}-doomed", ""), (f"{turn}-mutex-holder", "daemon"):
        until(f"the end of a pod of {name}", lambda at=(name, node): argo.pod(*at)["status"]["phase"] != "Running")


def await_a_tick(argo: Client) -> None:
    before = max(map(tick_of, children(argo, "cron")), default=0)
    is_new = lambda child: tick_of(child) > before and Run(child).phase == "Succeeded"  # noqa: E731
    until("another run of the cron", lambda: any(map(is_new, children(argo, "cron"))))


@pytest.mark.parametrize("replicas", [1, 2], ids=["alone", "sharded"])
def test_workflows_in_flight_pass_to_argosy_and_back(argo, own_controller, start_argo, replicas):
    # Without election, as in Argo's Helm chart at one replica, each side must stop before the other starts.
    election = ELECTION if replicas > 1 else {}
    argo.instance = instance = argo.namespace.name
    argo.config_map("limits", {"argo": "1", "argosy": "1"})

    def start_argosy() -> list[Controller]:
        programs = ["workflow-controller"] * replicas + ["cron-controller"]
        processes = [own_controller(program=program, environment=election) for program in programs]
        argo.controller = None
        return processes

    def holder() -> str:
        return Namespace("argo").get("Lease", f"workflow-controller-{instance}")["spec"]["holderIdentity"]

    with argo.namespace.history("Pod") as pods, argo.namespace.history("Workflow") as versions:
        original = start_argo(instance, election)
        argo.submit(cron_workflow("cron", "@every 5s", INSTANT, successfulJobsHistoryLimit=1000))
        put_in_flight(argo, "argo")
        await_a_tick(argo)
        if election:
            ours = start_argosy()
            until("standing by", lambda: ours[0].has_logged("standing by", replicas))
            assert holder() == "argo-0"
        original.kill()
        # A cluster that never had Argosy's webhook has none of its labels.
        for item in argo.namespace.items("Workflow"):
            argo.namespace.patch("Workflow", item["metadata"]["name"], STAMPS)
        if not election:
            ours = start_argosy()
        land(argo, "argo")
        await_a_tick(argo)

        put_in_flight(argo, "argosy")
        if election:
            start_argo(instance, election)
            stop(ours.pop(0))
            await_a_tick(argo)
            assert holder() == "argosy"
        for process in ours:
            stop(process)
        if not election:
            start_argo(instance, election)
        land(argo, "argosy")
        await_a_tick(argo)

    assert set(starts(pods).values()) == {1}
    for turn in "argo", "argosy":
        assert [most_at_once(versions, f"{turn}-{kind}") for kind in ("mutex", "seat")] == [1, 1]
    assert "Failed" not in {Run(child).phase for child in children(argo, "cron")}


def test_a_canary_runs_beside_argo_and_counts_its_locks_apart(argo, own_controller, start_argo):
    stable = Client(argo.namespace, f"{argo.namespace.name}-stable")
    stable.controller = start_argo(stable.instance, ELECTION)
    own_controller(environment=ELECTION)
    for client, name in (stable, "stable"), (argo, "canary"):
        client.submit(workflow(name, shell("work", HELD), **MUTEX))
    for client, name, image in (stable, "stable", "argoexec"), (argo, "canary", "supervisor"):
        assert holds(client.running(name))
        [pod] = client.pods(name)
        assert pod["metadata"]["labels"][PREFIX + "controller-instanceid"] == client.instance
        assert image in next(
            container["image"] for container in pod["spec"]["containers"] if container["name"] == "wait"
        )
    for client, name in (stable, "stable"), (argo, "canary"):
        client.release(name)
        client.finished(name)


@pytest.mark.parametrize("shape", shapes(MIDDLE))
def test_argos_controller_carries_out_a_repair(argo, start_argo, shape):
    templates, _, succeeding = shapes(MIDDLE)[shape]
    argo.instance = argo.namespace.name
    start_argo(argo.instance, {"LEADER_ELECTION_DISABLE": "true"})
    argo.namespace.apply(library(templates))
    argo.run(workflow("run", INSTANT) | {"spec": {"workflowTemplateRef": {"name": "etl"}}}, "Failed")
    assert repaired(argo, "run", "--skip=middle", "--output=x=given") == {"last": 1}
    assert "given" in argo.get("run").parameters("last", "inputs")["x"]
    flags = ["--from=middle", "--image=middle=python:3.13", "--refresh-templates"]
    assert repaired(argo, "run", *flags) == {"middle": succeeding, "last": 1}
    assert "real" in argo.get("run").parameters("last", "inputs")["x"]
