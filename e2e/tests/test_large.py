"""Nodes that are compressed, offloaded, damaged or too many. A skipped step is a node that costs no pod."""

import base64
import gzip
import json

import pytest
from support import HELD, Run, call, flaky_workflow, shell, starts, steps, workflow

from harness import argo_server, kube

AWKWARD = "it's \0 a \\ \N{SAILBOAT}\N{PARROT}"
GATE = {"name": "gate", "suspend": {}, "inputs": {"parameters": [{"name": "note", "value": AWKWARD}]}}
ALWAYS_OFFLOAD = {"ALWAYS_OFFLOAD_NODE_STATUS": "true"}


def skipped(name, count):
    return call(name, "gate", when="1 == 2", withSequence={"count": count})


def gated(name, count):
    """It has `count` nodes and a few more when it waits to be resumed."""
    return workflow(name, steps(skipped("many", count), "gate"), GATE)


def stored_in(field):
    others = {"nodes", "compressedNodes", "offloadNodeStatusVersion"} - {field}
    return lambda run: run.status.get(field) and not others & run.status.keys()


def shown(cli, name):
    return Run(json.loads(cli("get", name, "--output=json")))


def await_gate(cli, name):
    return kube.until("the gate", lambda: (run := shown(cli, name)).phases("gate") == ["Running"] and run)


def events(argo, reason):
    return [event for event in argo.namespace.items("Event") if event["reason"] == reason]


def offloading(database):
    return {"persistence": {**database.settings(), "nodeStatusOffLoad": True}}


def test_the_cli_shows_and_resumes_a_workflow_that_outgrew_a_mebibyte(argo):
    argo.until(argo.submit(gated("wide", 4000)), "compressed nodes", stored_in("compressedNodes"))
    assert await_gate(argo.cli, "wide").phases("many(3999:3999)") == ["Skipped"]
    argo.cli("resume", "wide")
    assert stored_in("compressedNodes")(argo.finished("wide"))
    assert "many(3999:3999)" in argo.cli("get", "wide")


def test_a_controller_goes_on_from_any_algorithm_with_its_own(argo, own_controller):
    controller = own_controller(environment={"MAX_WORKFLOW_SIZE": "8000", "WORKFLOW_COMPRESSION_ALGORITHM": "zstd"})

    def beginning(run):
        return base64.b64decode(run.status.get("compressedNodes", ""))[:2]

    def restart(algorithm):
        controller.kill()
        controller.environment["WORKFLOW_COMPRESSION_ALGORITHM"] = algorithm
        controller.start()

    manifest = workflow("wide", steps(skipped("many", 50), "gate"), GATE, {**GATE, "name": "exit"}, onExit="exit")
    argo.until(argo.submit(manifest), "zstd", lambda run: beginning(run) == b"\x28\xb5")
    assert "compressed with zstd level 2" in controller.log.read_text()
    restart("brotli")
    argo.cli("stop", "wide")
    argo.until("wide", "Brotli", lambda run: beginning(run) != b"\x28\xb5")
    restart("gzip")
    argo.cli("terminate", "wide")
    argo.finished("wide", "Failed")
    assert shown(argo.cli, "wide").phases("many(49:49)", "gate", "wide.onExit") == ["Skipped", "Failed", "Failed"]


def test_argo_server_shows_resumes_stops_and_retries_what_is_offloaded(argo, own_controller, database, tmp_path):
    own_controller(offloading(database), environment={"MAX_WORKFLOW_SIZE": "4000"})
    flaky = flaky_workflow("flaky")
    flaky["spec"]["templates"][0]["dag"]["tasks"].append(skipped("many", 300))
    flaky["spec"]["templates"].append(GATE)
    for manifest in [gated("resumed", 300), gated("stopped", 300), flaky]:
        argo.until(argo.submit(manifest), "offloaded nodes", stored_in("offloadNodeStatusVersion"))

    # The server then offloads what it changes, so the controller reads rows that Argo's code wrote.
    with argo_server.started(argo.instance, tmp_path / "server.log", ALWAYS_OFFLOAD) as server:

        def cli(*arguments):
            return server.cli(argo.namespace.name, *arguments)

        assert await_gate(cli, "resumed").phases("many(299:299)") == ["Skipped"]
        cli("resume", "resumed")
        assert stored_in("offloadNodeStatusVersion")(argo.finished("resumed"))
        assert shown(cli, "resumed").phases("many(299:299)", "gate") == ["Skipped", "Succeeded"]

        assert await_gate(cli, "stopped").parameters("gate", "inputs") == {"note": AWKWARD}
        cli("stop", "stopped", "--node-field-selector=displayName=gate", "--message=enough")
        argo.finished("stopped", "Failed")
        assert shown(cli, "stopped").nodes["gate"]["message"] == "enough"

        argo.finished("flaky", "Failed")
        argo.mend()
        cli("retry", "flaky")
        argo.finished("flaky")
        retried = shown(cli, "flaky")
        assert retried.parameters("second", "inputs") == {"word": "kept"}
        assert retried.phases("first", "second", "many(299:299)") == ["Succeeded", "Succeeded", "Skipped"]


def test_workflows_wait_out_the_death_of_the_database_and_lose_no_node(argo, own_controller, database):
    controller = own_controller(offloading(database), environment=ALWAYS_OFFLOAD)
    manifest = workflow("patient", steps("held", "last"), shell("held", HELD), shell("last", "true"))
    with argo.namespace.history("Pod") as pods:
        argo.until(argo.submit(manifest), "offloaded nodes", stored_in("offloadNodeStatusVersion"))
        argo.pod("patient", "held")
        database.kill()
        argo.release("patient", "held")
        kube.until("a wait to write", lambda: events(argo, "WorkflowWaitingForDatabase"))
        controller.kill()
        controller.start()
        kube.until("a wait to read", lambda: len(events(argo, "WorkflowWaitingForDatabase")) > 1)
        assert argo.get("patient").phase == "Running"
        database.start()
        version = argo.finished("patient").status["offloadNodeStatusVersion"]
    [[nodes]] = database.query(f"select nodes from argo_workflows where version = '{version}'")
    assert [node["phase"] for node in json.loads(nodes).values()] == ["Succeeded"] * 5
    assert starts(pods) == {"patient[0].held": 1, "patient[1].last": 1}

    # A row that is missing is no outage.
    argo.submit(workflow("lost", GATE) | {"status": {"phase": "Running", "offloadNodeStatusVersion": "fnv:1"}})
    lost = argo.finished("lost", "Error")
    assert "offloaded version fnv:1" in lost.message and stored_in("offloadNodeStatusVersion")(lost)


@pytest.mark.usefixtures("controller_survives")
def test_nodes_that_cannot_be_read_fail_their_workflow_and_are_kept(argo):
    whole = gzip.compress(json.dumps({"a": {"name": "a"}}).encode())
    damaged = {
        "cut-short": (whole[:-6], "not valid gzip"),
        "not-nodes": (gzip.compress(b'{"a": {"phase": 7}}'), "line 1"),
        "huge": (gzip.compress(b" " * (1 << 20)) * 129, "more than 134217728 bytes"),
        "swarm": (gzip.compress(b'{"a": {"children": [' + b'"",' * 2_000_000 + b'""]}}'), "JSON values"),
    }
    for name, (content, problem) in damaged.items():
        text = base64.b64encode(content).decode()
        run = argo.run(workflow(name, GATE) | {"status": {"phase": "Running", "compressedNodes": text}}, "Error")
        assert run.message.startswith("cannot read the workflow's nodes: ") and problem in run.message, run.message
        assert run.status["compressedNodes"] == text and stored_in("compressedNodes")(run)
    argo.running(argo.submit(workflow("sound", GATE)))


def test_a_workflow_that_fits_nowhere_is_warned_and_then_runs_only_its_exit_handler(argo, own_controller):
    own_controller(environment={"MAX_WORKFLOW_SIZE": "20000"})
    main = steps(skipped("many", 450), "gate", skipped("more", 1000), call("wait", "gate"), "never")
    report = shell("report", "echo {{workflow.status}}")
    argo.submit(workflow("wide", main, GATE, shell("never", "true"), report, onExit="report"))
    argo.until("wide", "a warning", lambda run: "SizeWarning" in json.dumps(run.status.get("conditions")))
    [warning] = kube.until("its event", lambda: events(argo, "WorkflowSizeWarning"))
    assert "of at most 20000 bytes" in warning["message"]
    assert "SizeWarning" in argo.cli("get", "wide")

    await_gate(argo.cli, "wide")
    argo.cli("resume", "wide")
    run = argo.finished("wide", "Error")
    assert run.message.startswith("workflow is longer than maximum allowed size. compressed size ")
    assert "> maxSize 20000" in run.message and "nodeStatusOffLoad" in run.message
    assert argo.logs("wide", "onExit") == "Failed\n" and len(argo.pods("wide")) == 1
    assert shown(argo.cli, "wide").phases("many(449:449)") == ["Skipped"]
