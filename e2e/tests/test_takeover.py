"""Argosy takes over from Argo's own controller and hands back, with workflows in flight.

Skipped unless ARGO_BIN names a folder with Argo's workflow-controller and argoexec, of 3.6 or later. If it has `argo`
too, that is the CLI and the Server.
"""

import json
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from chart import OUR_IMAGES, Release, needs_chart
from pools import ELECTION, HOLD, stop
from support import HELD, PREFIX, Client, Run, call, cron_workflow, dag, from_file, inputs, shell, starts, workflow
from test_cron import INSTANT, children, tick_of
from test_limits import MUTEX, holds, reasons
from test_retry import MIDDLE, library, repaired, shapes
from test_shared_limits import most_at_once

from harness import argo_server, controller, databases, installs
from harness.controller import Controller
from harness.images import Image
from harness.kube import Namespace, Object, until

pytestmark = pytest.mark.skipif(not os.environ.get("ARGO_BIN"), reason="ARGO_BIN is not set")

ARGO_BIN = Path(os.environ.get("ARGO_BIN", ""))
STAMPS = {"metadata": {"labels": {"argosy.io/bucket": None, "argosy.io/pool": None}}}


@cache
def release() -> tuple[int, int]:
    """Argo's major and minor version. A build that names none is taken for the reference."""
    printed = subprocess.check_output([ARGO_BIN / "argoexec", "version", "--short"], text=True)
    found = re.search(r"v([1-9]\d*)\.(\d+)", printed)
    return (int(found[1]), int(found[2])) if found else (4, 1)


def under(kind: str, lock: Object) -> Object:
    """A spec's field for one `mutex` or `semaphore`, in the oldest spelling that this Argo has."""
    plural = {"mutex": "mutexes", "semaphore": "semaphores"}[kind]
    return {"synchronization": {kind: lock} if release() < (4, 0) else {plural: [lock]}}


@pytest.fixture
def start_argo(argo, tmp_path, monkeypatch):
    """Starts Argo's controller for the test's namespace, with its ConfigMap and Lease in `argo` as ours has them."""
    monkeypatch.setenv("PATH", str(ARGO_BIN), prepend=os.pathsep)
    image = "{}-{}.{}".format(controller.ARGO_EXECUTOR_IMAGE, *release())
    controller.load_argo_executor(ARGO_BIN / "argoexec", image)
    home, started = Namespace("argo"), []

    def start(instance: str, environment: dict[str, str], settings: Object | None = None) -> Controller:
        name = f"{argo.namespace.name}-argo"
        settings = {"instanceID": instance, "metricsConfig": {"port": controller.free_port()}, **(settings or {})}
        home.apply(controller.config_map(name, settings))
        arguments = ["--configmap", name, "--executor-image", image]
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
    mutex = under("mutex", {"name": turn})
    semaphore = under("semaphore", {"configMapKeyRef": {"name": "limits", "key": turn}})
    # Kubernetes takes only the priority of the pod's class, which is 0 where there is none.
    priority = {"podPriority": 0} if release() < (3, 7) else {}
    argo.submit(workflow(f"{turn}-mutex-holder", *templates, onExit="farewell", **mutex, **priority))
    argo.submit(workflow(f"{turn}-doomed", shell("work", HELD)))
    argo.running(argo.submit(workflow(f"{turn}-seat-holder", HOLD | semaphore)))
    argo.running(f"{turn}-mutex-holder", "held")
    argo.running(f"{turn}-doomed")
    argo.submit(workflow(f"{turn}-mutex-waiter", INSTANT, **mutex))
    argo.submit(workflow(f"{turn}-seat-waiter", INSTANT | semaphore))
    for kind in "mutex", "seat":
        argo.until(f"{turn}-{kind}-waiter", "a reason for waiting", lambda run: "Waiting for" in reasons(run))


def kept_locks(turn: str) -> list[str]:
    """Whenever Argo 3.6 starts, it forgets the first holder of each semaphore, whoever granted it."""
    return ["mutex"] if turn == "argosy" and release() < (3, 7) else ["mutex", "seat"]


def land(argo: Client, turn: str) -> None:
    """The controller that has taken over keeps the locks, reads the other executor's outputs, and stops its pod."""
    argo.run(workflow(f"{turn}-newcomer", INSTANT, synchronization={"mutexes": [{"name": "free"}]}))
    for kind in kept_locks(turn):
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
        cron = cron_workflow("cron", "@every 5s", INSTANT, successfulJobsHistoryLimit=1000)
        if release() < (4, 0):
            [cron["spec"]["schedule"]] = cron["spec"].pop("schedules")
        argo.submit(cron)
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
        assert {most_at_once(versions, f"{turn}-{kind}") for kind in kept_locks(turn)} == {1}
    assert "Failed" not in {Run(child).phase for child in children(argo, "cron")}


@needs_chart
@pytest.mark.parametrize("replicas", [1, 2])
def test_helm_upgrades_to_argosy_and_rolls_back(argo, home, tmp_path, request, replicas):
    tag, images = "{}.{}".format(*release()), {}
    for part, program in ("controller", "workflow-controller"), ("executor", "argoexec"):
        content = {"tmp/": b"", f"bin/{program}": (ARGO_BIN / program).read_bytes()}
        user = {"User": "8737"} if part == "controller" else {}
        Image(content, {"Env": ["PATH=/bin"], **user}).load(f"localhost/argo/{program}:{tag}")
        images[part] = {"image": {"registry": "localhost", "repository": f"argo/{program}", "tag": tag}}
    (tmp_path / "argo.json").write_text(json.dumps(images))
    chart = Release(home, tmp_path, replicas)
    argo.instance = home.name
    argo.config_map("limits", {"argo": "1", "argosy": "1"})

    def swap(change) -> None:
        # At one replica the chart has no leader election.
        if replicas == 1:
            home.kubectl("scale", "deployment", "--all", "--replicas=0")
            until("the controller's end", lambda: not home.items("Pod"))
        old = {pod["metadata"]["uid"] for pod in home.items("Pod")}
        change()
        installs.await_rollouts(home)
        until("the old controllers' end", lambda: not old & {pod["metadata"]["uid"] for pod in home.items("Pod")})

    with argo.namespace.history("Pod") as pods:
        chart.upgrade(tmp_path / "argo.json")
        request.addfinalizer(lambda: chart.helm("uninstall"))
        put_in_flight(argo, "argo")
        swap(lambda: chart.upgrade(OUR_IMAGES))
        land(argo, "argo")
        put_in_flight(argo, "argosy")
        swap(lambda: chart.helm("rollback"))
        land(argo, "argosy")
    assert set(starts(pods).values()) == {1}
    assert ["argosy.io/bucket" in argo.get(f"{turn}-newcomer").labels for turn in ("argo", "argosy")] == [True, False]


SCHEMAS = {
    "postgresql": """
        select concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
        from information_schema.columns where table_schema = 'public'
        union select indexdef from pg_indexes where schemaname = 'public'
        union select schema_version::text from schema_history order by 1
    """,
    "mysql": """
        select concat_ws(' ', table_name, column_name, column_type, is_nullable, column_default)
        from information_schema.columns where table_schema = database()
        union select concat_ws(' ', table_name, index_name, seq_in_index, column_name, collation)
        from information_schema.statistics where table_schema = database()
        union select schema_version from schema_history order by 1
    """,
}


# Argo Server cannot list an archive on MariaDB.
@pytest.mark.parametrize("database", databases.KINDS if databases.MYSQL else ["postgresql"], indirect=True)
@pytest.mark.parametrize("upgrades", [False, True], ids=["unchanged", "upgraded"])
def test_a_database_passes_to_argosy_and_back(argo, own_controller, start_argo, database, tmp_path, request, upgrades):
    argo.instance = instance = argo.namespace.name
    home, own_settings = Namespace("argo"), f"{instance}-own"
    home.apply(controller.init_setting(own_settings) | {"data": {"upgradeDatabase": json.dumps(upgrades)}})
    request.addfinalizer(lambda: home.delete("ConfigMap", own_settings))
    settings = {"persistence": database.settings() | {"archive": True, "nodeStatusOffLoad": True}}
    if release() >= (3, 7):
        settings["synchronization"] = database.settings() | {"controllerName": "east", "pollSeconds": 1}
    environment = {"ALWAYS_OFFLOAD_NODE_STATUS": "true", "ARGOSY_CONFIGMAP": own_settings}
    mutex = under("mutex", {"name": "door"} | ({"database": True} if "synchronization" in settings else {}))
    templates = [
        dag("held", call("last", arguments={"word": "{{tasks.held.outputs.parameters.word}}"}, depends="held")),
        shell("held", f"{HELD}; echo -n kept > /tmp/word", outputs={"parameters": [from_file("word", "/tmp/word")]}),
        shell("last", "[ {{inputs.parameters.word}} = kept ]", inputs=inputs("word")),
    ]
    names = []

    def await_archive(*more: str) -> None:
        names.extend(more)
        archived = lambda: {name for [name] in database.query("select name from argo_archived_workflows")}  # noqa: E731
        until(f"the archiving of {more}", lambda: archived() == set(names))

    def leave_in_flight(turn: str) -> None:
        argo.run(workflow(f"{turn}-whole", INSTANT))
        await_archive(f"{turn}-whole")
        argo.submit(workflow(f"{turn}-holder", *templates, **mutex))
        argo.execute(f"{turn}-holder", "held", "true")
        argo.until(f"{turn}-holder", "offloaded nodes", lambda run: run.status.get("offloadNodeStatusVersion"))
        argo.submit(workflow(f"{turn}-waiter", INSTANT, **mutex))
        argo.until(f"{turn}-waiter", "a reason for waiting", lambda run: "Waiting for" in run.message)

    def finish(turn: str) -> None:
        argo.run(workflow(f"{turn}-newcomer", INSTANT))
        assert argo.get(f"{turn}-waiter").phase == "Pending"
        argo.release(f"{turn}-holder", "held")
        for name in "holder", "waiter":
            argo.finished(f"{turn}-{name}")
        await_archive(*(f"{turn}-{name}" for name in ("newcomer", "holder", "waiter")))

    with argo.namespace.history("Pod") as pods:
        argo.controller = original = start_argo(instance, environment, settings)
        leave_in_flight("argo")
        original.kill()
        before = database.query(SCHEMAS[database.kind])
        ours = [own_controller(settings, environment=environment), own_controller(settings, program="gc-controller")]
        finish("argo")
        leave_in_flight("argosy")
        for process in ours:
            stop(process)
        after = database.query(SCHEMAS[database.kind])
        assert ["68"] in after if upgrades else after == before
        argo.controller = start_argo(instance, environment, settings)
        finish("argosy")
    assert set(starts(pods).values()) == {1}

    with argo_server.started(f"{instance}-argo", tmp_path / "server.log") as server:
        listed = json.loads(server.cli(instance, "archive", "list", "--output=json"))
        uids = {item["metadata"]["name"]: item["metadata"]["uid"] for item in listed}
        assert sorted(uids) == sorted(names)
        for name in "argo-holder", "argosy-holder":
            shown = Run(json.loads(server.cli(instance, "archive", "get", uids[name], "--output=json")))
            assert shown.phases("held", "last") == ["Succeeded", "Succeeded"]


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
