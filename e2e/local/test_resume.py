"""--resume runs only the steps that failed or changed, and those after them. Each step logs its name when it runs."""

import shutil

import pytest

from tests.support import call, dag, from_file, inputs, shell, steps, workflow

from .parts import RECORD, SAY, artifact, handing_over, parameters, recording, say

MENDED = f"[ -e {RECORD}/mended ]"


def branches(middle="echo middle"):
    """first, middle and last in a row, and `aside` after first."""
    tasks = [
        say("first", "first"),
        call("middle", depends="first"),
        say("last", "last", depends="middle"),
        say("aside", "{{workflow.parameters.aside}}", depends="first"),
    ]
    main = dag(*tasks)
    main["dag"]["failFast"] = False
    return workflow("branches", main, SAY, shell("middle", middle), arguments=parameters(aside="aside"))


def test_a_failed_step_runs_again_with_what_the_kept_ones_gave(laptop, record):
    outputs = artifact("out", "/tmp/out") | {"parameters": [from_file("word", "/tmp/out")]}
    produce = shell("produce", "echo produced | tee /tmp/out", outputs=outputs)
    command = MENDED + " && echo {{inputs.parameters.word}} $(cat /tmp/in)"
    consume = recording("consume", command, inputs=artifact("in", "/tmp/in") | inputs("word"))
    second = handing_over("consume", "produce")
    second["arguments"] |= parameters(word="{{steps.produce.outputs.parameters.word}}")
    manifest = workflow("mended", steps("produce", second, say("last", "last")), produce, consume, SAY)
    assert laptop.run(manifest, exit_code=1).log() == ["produced"]
    assert laptop.run(manifest, "--resume", exit_code=1).log() == []
    (record / "mended").touch()
    ending = laptop.run(manifest, "--resume")
    assert ending.log() == ["produced produced", "last"]
    assert ending.phases("produce", "consume", "last") == ["Succeeded"] * 3


def test_nothing_runs_if_nothing_changed(laptop):
    assert len(laptop.run(branches()).log()) == 4
    assert laptop.run(branches(), "--resume").log() == []


@pytest.mark.parametrize(("before", "exit_code"), [("echo middle", 0), ("exit 1", 1)], ids=["succeeded", "failed"])
def test_an_edited_template_runs_again_with_the_steps_after_it(laptop, before, exit_code):
    laptop.run(branches(before), exit_code=exit_code)
    assert laptop.run(branches("echo edited"), "--resume").log() == ["edited", "last"]


def test_a_changed_parameter_runs_only_the_steps_that_read_it_and_is_kept(laptop):
    laptop.run(branches())
    assert laptop.run(branches(), "--resume", "-p", "aside=changed").log() == ["changed"]
    ending = laptop.run(branches(), "--resume")
    assert ending.log() == [] and ending.nodes["aside"]["inputs"]["parameters"][0]["value"] == "changed"


def test_a_changed_input_file_runs_its_step_again(laptop):
    manifest = workflow("given", shell("main", "cat /tmp/in", inputs=artifact("in", "/tmp/in")))
    (laptop.folder / "mine").write_text("old\n")
    laptop.run(manifest, "--artifact", "in=mine")
    assert laptop.run(manifest, "--artifact", "in=mine", "--resume").log() == []
    (laptop.folder / "mine").write_text("new\n")
    assert laptop.run(manifest, "--artifact", "in=mine", "--resume").log() == ["new"]


def test_only_the_failed_item_of_a_loop_runs_again(laptop, record):
    command = "echo {{inputs.parameters.item}}; [ {{inputs.parameters.item}} != b ] || " + MENDED
    loop = call("each", arguments={"item": "{{item}}"}, withItems=["a", "b", "c"])
    manifest = workflow("loop", steps(loop), recording("each", command, inputs=inputs("item")))
    assert sorted(laptop.run(manifest, exit_code=1).log()) == ["a", "b", "c"]
    (record / "mended").touch()
    assert laptop.run(manifest, "--resume").log() == ["b"]


def test_what_a_kept_step_wrote_to_a_claim_is_still_there(laptop):
    def manifest(command):
        mounted = {"volumeMounts": [{"name": "work", "mountPath": "/mnt/work"}]}
        write = shell("write", "echo kept | tee /mnt/work/file", container=mounted)
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claims = [{"metadata": {"name": "work"}, "spec": claim}]
        read = shell("read", command, container=mounted)
        return workflow("claim", steps("write", "read"), write, read, volumeClaimTemplates=claims)

    laptop.run(manifest("exit 1"), exit_code=1)
    ending = laptop.run(manifest("cat /mnt/work/file"), "--resume")
    assert (ending.log("write"), ending.log("read")) == ([], ["kept"])


def test_the_newest_run_of_this_workflow_is_resumed_unless_one_is_named(laptop, record):
    check = recording("check", "echo {{workflow.parameters.word}}; " + MENDED)
    manifest = workflow("", check, arguments=parameters(word="")) | {"metadata": {"generateName": "again-"}}
    older = laptop.run(manifest, "-p", "word=older", exit_code=1).workflow["metadata"]["name"]
    laptop.run(manifest, "-p", "word=newer", exit_code=1)
    laptop.run(workflow("another", recording("main", "true")))
    (record / "mended").touch()
    assert laptop.run(manifest, "--resume").log() == ["newer"]
    assert laptop.run(manifest, f"--resume={older}").log() == ["older"]


def test_rerun_runs_a_step_again_with_those_after_it(laptop):
    laptop.run(branches())
    assert laptop.run(branches(), "--resume", "--rerun", "middle").log() == ["middle", "last"]


@pytest.mark.host
@pytest.mark.parametrize("edited", ["train.py", "settings.py"])
def test_a_step_runs_again_if_its_program_or_a_module_of_it_has_changed(laptop, edited):
    (laptop.folder / "train.py").write_text("import settings\nprint('trained')\n")
    (laptop.folder / "settings.py").write_text("")
    manifest = workflow("program", shell("main", "python3 -B train.py"))
    laptop.run(manifest)
    assert laptop.run(manifest, "--resume").log() == []
    with (laptop.folder / edited).open("a") as file:
        file.write("print('edited')\n")
    assert sorted(laptop.run(manifest, "--resume").log()) == ["edited", "trained"]


def test_a_step_runs_again_if_one_before_it_is_gone(laptop):
    loop = say("each", "{{item}}", withParam="{{workflow.parameters.items}}")
    manifest = workflow("fewer", steps(loop, say("sum", "sum")), SAY, arguments=parameters(items="[1,2,3]"))
    laptop.run(manifest)
    assert laptop.run(manifest, "--resume", "-p", "items=[1,2]").log() == ["sum"]


def folder_passing(name):
    outputs = artifact("out", "/tmp/out", archive={"none": {}})
    produce = shell("produce", f"mkdir /tmp/out && touch /tmp/out/{name} && echo made", outputs=outputs)
    consume = shell("consume", "ls /tmp/in", inputs=artifact("in", "/tmp/in"))
    return workflow("folder", steps("produce", handing_over("consume", "produce")), produce, consume)


def test_a_folder_that_is_saved_again_has_none_of_its_old_files(laptop):
    laptop.run(folder_passing("old"))
    assert laptop.run(folder_passing("new"), "--resume").log("consume") == ["new"]


def test_a_step_whose_artifact_has_gone_runs_again(laptop):
    laptop.run(folder_passing("file"))
    [run] = laptop.runs()
    [saved] = run.glob("artifacts/*-produce-*")
    shutil.rmtree(saved)
    assert laptop.run(folder_passing("file"), "--resume").log() == ["made", "file"]


def test_a_step_that_was_mocked_really_runs_once_the_mock_is_left_out(laptop):
    mocks = laptop.write("mocks.yaml", {"mocks": [{"step": "middle", "exitCode": 0}]})
    assert "middle" not in laptop.run(branches(), "--mocks", mocks).log()
    assert laptop.run(branches(), "--resume").log() == ["middle", "last"]


def test_an_approval_is_kept_only_for_the_parameters_that_it_was_given_for(laptop):
    main = steps("gate", say("deploy", "{{workflow.parameters.target}}"))
    manifest = workflow("gated", main, {"name": "gate", "suspend": {}}, SAY, arguments=parameters(target="staging"))
    laptop.run(manifest, "--approve")
    laptop.run(manifest, "--resume")
    assert laptop.run(manifest, "--resume", "-p", "target=production", exit_code=1).log() == []


@pytest.mark.parametrize("shape", [steps, dag])
def test_a_skipped_step_gives_its_outputs_to_the_next_and_the_others_are_kept(laptop, shape):
    root, after = ("steps", {}) if shape is steps else ("tasks", {"depends": "middle.Succeeded"})
    middle = shell("middle", "echo tried; false", outputs={"parameters": [from_file("x", "/tmp/x")]})
    last = say("last", f"{{{{{root}.middle.outputs.parameters.x}}}}", **after)
    inner = shape(say("first", "first"), "middle", last) | {"name": "inner", "retryStrategy": {"limit": 1}}
    manifest = workflow("skipping", steps(say("before", "before"), "inner"), inner, middle, SAY)
    laptop.run(manifest, exit_code=1)
    assert "--output x=VALUE" in laptop.run(manifest, "--resume", "--skip=middle", exit_code=2).stderr
    ending = laptop.run(manifest, "--resume", "--skip=middle", "--output=x=given")
    assert ending.log() == ["given"] and ending.nodes["inner(1)"]["phase"] == "Succeeded"
    ending = laptop.run(manifest, "--resume", "--from=last")
    assert ending.log() == ["given"] and ending.phases("first", "middle") == ["Succeeded", "Succeeded"]
    assert laptop.run(manifest, "--resume", exit_code=1).log() == ["tried", "tried"]
