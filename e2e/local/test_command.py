"""What `argosy run` takes, prints and keeps, and what it refuses."""

import json
import select
import socket

import pytest
import yaml

from tests.support import call, dag, from_file, shell, steps, workflow

from .laptop import logged
from .parts import RECORD, RECORD_MOUNT, SAY, one_step, parameters, recording, say

HELLO = one_step(shell("greet", "echo hello"))
RESOURCE = {"action": "create", "manifest": "{apiVersion: v1, kind: ConfigMap, metadata: {name: made}}"}


def test_text_has_each_line_under_its_step_and_then_the_tree(laptop):
    noisy = shell("noisy", "echo out; echo err >&2; printf unfinished")
    ending = laptop.run(workflow("text", steps(say("first", "one"), "noisy"), SAY, noisy), output="text")
    assert logged(ending.stdout, "first") == ["one"]
    assert sorted(logged(ending.stdout, "noisy")) == ["err", "out", "unfinished"]
    assert "✔" in ending.stdout.rpartition("| ")[2] and "\x1b" not in ending.stdout


@pytest.mark.parametrize(("output", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_a_format_leaves_stdout_to_the_workflow(laptop, output, parse):
    ending = laptop.run(HELLO, output=output)
    assert parse(ending.stdout)["status"]["phase"] == "Succeeded"
    assert ending.log("greet") == ["hello"]


def test_a_failed_step_gives_its_exit_code_and_the_status_1(laptop):
    ending = laptop.run(one_step(shell("breaks", "exit 7")), exit_code=1)
    assert ending.workflow["status"]["phase"] == "Failed"
    assert ending.nodes["breaks"]["outputs"]["exitCode"] == "7"


def test_a_command_that_does_not_exist_is_named(laptop):
    ending = laptop.run(one_step(shell("typo", "", container={"command": ["no-such-program"]})), exit_code=1)
    assert "no-such-program" in ending.nodes["typo"].get("message", "") + ending.stderr


def test_flags_choose_the_workflow_its_entrypoint_name_and_parameters(laptop):
    other = steps(say("chosen", "{{workflow.name}}-{{workflow.parameters.word}}")) | {"name": "other"}
    wanted = workflow("wanted", shell("main", "exit 1"), other, SAY, arguments=parameters(word="default"))
    flags = ["--workflow", "wanted", "--entrypoint", "other", "--name", "renamed", "-p", "word=given"]
    assert laptop.run(HELLO, wanted, *flags).log() == ["renamed-given"]


def test_a_template_comes_from_a_further_path_and_runs_by_itself_too(laptop):
    (laptop.folder / "library").mkdir()
    laptop.write("library/greet.yaml", HELLO | {"kind": "WorkflowTemplate"})
    caller = workflow("caller", steps({"name": "far", "templateRef": {"name": "single", "template": "greet"}}))
    assert laptop.run(caller, "library").log("far") == ["hello"]
    assert laptop.run("library/greet.yaml").log("greet") == ["hello"]


def test_a_run_is_kept_with_its_status_and_logs(laptop):
    manifest = workflow("", steps("greet", "silent"), shell("greet", "echo hello"), shell("silent", "true"))
    ending = laptop.run(manifest | {"metadata": {"generateName": "kept-"}})
    [folder] = laptop.runs()
    assert folder.name == ending.workflow["metadata"]["name"]
    assert json.loads((folder / "workflow.json").read_text())["status"] == ending.workflow["status"]
    [log] = (folder / "logs").iterdir()
    assert log.name.startswith(f"{folder.name}-greet-") and log.read_text() == "hello\n"


def test_the_home_is_the_flag_or_else_the_variable(laptop):
    laptop.environment["ARGOSY_HOME"] = str(laptop.root / "variable")
    laptop.run(HELLO)
    laptop.run(HELLO, "--home", laptop.root / "flag")
    assert [len(list(laptop.root.glob(f"{home}/runs/*/workflow.json"))) for home in ("variable", "flag")] == [1, 1]
    assert not laptop.home.exists()


def test_a_terminal_shows_the_tree_and_its_progress_while_steps_run(laptop, record):
    held = recording("waiting", f"until [ -e {RECORD}/released ]; do sleep 0.1; done")
    terminal = laptop.start_in_terminal(workflow("live", steps(say("first", "one"), "waiting"), SAY, held))
    terminal.until_shown("waiting")
    terminal.until_shown(r"\b1 ?(/|of) ?2\b")
    (record / "released").touch()
    assert terminal.wait() == 0


def test_only_the_steps_that_a_mock_picks_are_mocked(laptop):
    costly = shell("costly", "echo ran; exit 1", outputs={"parameters": [from_file("rate", "/tmp/rate")]})
    manifest = workflow("mocked", steps("costly", say("real", "{{steps.costly.outputs.parameters.rate}}")), costly, SAY)
    mocks = laptop.write("mocks.yaml", {"mocks": [{"step": "costly", "outputs": {"rate": 12}}]})
    ending = laptop.run(manifest, "--mocks", mocks)
    assert ending.log("real") == ["12"] and "ran" not in ending.log()


def test_a_mock_lets_a_workflow_with_a_resource_template_run(laptop):
    manifest = workflow("mocked", steps("deploy", say("real", "after")), {"name": "deploy", "resource": RESOURCE}, SAY)
    mocks = laptop.write("mocks.yaml", {"mocks": [{"step": "deploy", "exitCode": 0}]})
    assert laptop.run(manifest, "--mocks", mocks).log("real") == ["after"]


def test_without_an_engine_nothing_runs_and_the_error_names_the_flag(laptop):
    laptop.is_host = False
    laptop.environment["DOCKER_HOST"] = "unix:///nonexistent/engine.sock"
    ending = laptop.run(one_step(shell("touches", "touch touched")), exit_code=2)
    assert "--host" in ending.stderr and not (laptop.folder / "touched").exists()


def mounting(source):
    mounts = [RECORD_MOUNT | {"name": "far"}]
    return shell("culprit", "true", container={"volumeMounts": mounts}, volumes=[{"name": "far", **source}])


REFUSED = {
    "resource": {"name": "culprit", "resource": RESOURCE},
    "plugin": {"name": "culprit", "plugin": {"hello": {}}},
    "hostPath": mounting({"hostPath": {"path": "/nonexistent"}}),
    "nfs": mounting({"nfs": {"server": "nfs.invalid", "path": "/"}}),
    "csi": mounting({"csi": {"driver": "csi.invalid"}}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_run_is_refused_by_name_before_any_step_and_without_the_cluster(laptop, record, reason):
    first = recording("first", f"touch {RECORD}/started")
    manifest = workflow("refused", dag("first", call("second", "culprit", depends="first")), first, REFUSED[reason])
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        kubeconfig = {
            "current-context": "mine",
            "clusters": [{"name": "mine", "cluster": {"server": f"http://127.0.0.1:{cluster.getsockname()[1]}"}}],
            "contexts": [{"name": "mine", "context": {"cluster": "mine"}}],
        }
        laptop.environment["KUBECONFIG"] = str(laptop.folder / laptop.write("kubeconfig", kubeconfig))
        ending = laptop.run(manifest, exit_code=2)
        assert select.select([cluster], [], [], 0)[0] == []
    assert "culprit" in ending.stderr and reason in ending.stderr
    assert not (record / "started").exists()


@pytest.mark.parametrize(
    "flag", ["--parameter=word", "--jobs=0", "--volume=record", "--artifact=in=absent", "--resume=absent", "--shell"]
)
def test_misuse_has_the_status_2(laptop, flag):
    ending = laptop.run(HELLO, flag, exit_code=2)
    assert ending.stderr and ending.log("greet") == []


def test_what_a_mock_gave_is_not_memoized(laptop):
    memoize = {"key": "fixed", "maxAge": "1h", "cache": {"configMap": {"name": "answers"}}}
    outputs = {"parameters": [from_file("rate", "/tmp/rate")]}
    costly = shell("costly", "echo real > /tmp/rate", memoize=memoize, outputs=outputs)
    manifest = workflow("memo", steps("costly", say("tell", "{{steps.costly.outputs.parameters.rate}}")), costly, SAY)
    mocks = laptop.write("mocks.yaml", {"mocks": [{"step": "costly", "outputs": {"rate": "fake"}}]})
    assert laptop.run(manifest, "--mocks", mocks).log("tell") == ["fake"]
    assert laptop.run(manifest).log("tell") == ["real"]


def test_the_runs_in_a_folder_of_files_are_not_taken_for_its_workflows(laptop):
    laptop.write("hello.yaml", HELLO)
    assert [laptop.run(".", "--home=kept").log() for _ in range(2)] == [["hello"], ["hello"]]
