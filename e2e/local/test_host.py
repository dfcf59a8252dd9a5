"""With --host, steps do not see each other's files, and nothing is removed that the run did not make."""

import json
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support import call, from_file, inputs, shell, steps, workflow

from .parts import RECORD, artifact, one_step, recording

pytestmark = pytest.mark.host

ITEMS = ["a", "b", "c", "d"]
ITEM = "{{inputs.parameters.item}}"


@pytest.fixture
def unused():
    """A name under /tmp that nothing has."""
    path = Path("/tmp", f"argosy-test-{uuid.uuid4().hex}")
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def existing():
    """A user's file under /tmp."""
    with tempfile.NamedTemporaryFile(dir="/tmp", prefix="argosy-test-") as file:
        Path(file.name).write_text("mine\n")
        yield Path(file.name)


def loop_outputs(laptop, template, path):
    """What each item of a parallel loop over the template leaves at the path."""
    template |= {"inputs": inputs("item"), "outputs": {"parameters": [from_file("out", str(path))]}}
    loop = call(template["name"], arguments={"item": "{{item}}"}, withItems=ITEMS)
    nodes = laptop.run(workflow("loop", steps(loop), template), f"--jobs={len(ITEMS)}").nodes
    names = [f"{template['name']}({index}:{item})" for index, item in enumerate(ITEMS)]
    return [nodes[name]["outputs"]["parameters"][0]["value"] for name in names]


def all_have_written():
    count = f"$(ls {RECORD} | wc -l)"
    return f"touch {RECORD}/{ITEM}; until [ {count} -eq {len(ITEMS)} ]; do sleep 0.05; done"


def test_a_command_runs_in_the_current_folder_whatever_its_image(laptop):
    template = shell("local", 'pwd -P; [ "$ARGOSY_RUN" ] && touch made', container={"image": "missing.invalid/image"})
    assert laptop.run(one_step(template)).log() == [str(laptop.folder.resolve())]
    assert (laptop.folder / "made").exists()


def test_a_container_without_a_command_cannot_run(laptop):
    running = laptop.start(one_step({"name": "bare", "container": {"image": "busybox:1.37"}}))
    assert running.process.wait(60) in (1, 2)
    assert "command" in running.stderr.read_text() + running.stdout.read_text()


def test_steps_that_run_together_each_have_their_own_tmp_out(laptop, record):
    existed = Path("/tmp/out").exists()
    template = recording("each", f"echo {ITEM} > /tmp/out; {all_have_written()}")
    assert loop_outputs(laptop, template, "/tmp/out") == ITEMS
    assert Path("/tmp/out").exists() == existed


def test_a_new_name_under_tmp_is_private_though_it_is_not_declared(laptop, record, unused):
    template = recording("each", f"echo {ITEM} > {unused}; {all_have_written()}; cp {unused} /tmp/out")
    assert loop_outputs(laptop, template, "/tmp/out") == ITEMS
    assert not unused.exists()


def test_a_path_in_a_variable_is_private(laptop, record, unused):
    template = recording("each", f'echo {ITEM} > "$OUT"; {all_have_written()}')
    template["container"]["env"] = [{"name": "OUT", "value": str(unused)}]
    assert loop_outputs(laptop, template, unused) == ITEMS


def test_a_path_that_only_a_program_names_is_used_in_turns_and_then_removed(laptop, unused):
    (laptop.folder / "program").write_text(f'[ ! -e {unused} ] && echo "$1" > {unused} && sleep 0.2\n')
    assert loop_outputs(laptop, shell("each", f"sh program {ITEM}"), unused) == ITEMS
    assert not unused.exists()


def test_a_file_that_only_a_program_names_stays_if_it_was_there(laptop, existing):
    (laptop.folder / "program").write_text(f"echo written > {existing}\n")
    template = shell("writes", "sh program", outputs={"parameters": [from_file("out", str(existing))]})
    assert laptop.run(one_step(template)).nodes["writes"]["outputs"]["parameters"][0]["value"] == "written"
    assert existing.exists()


def test_a_users_file_at_a_declared_path_is_neither_changed_nor_removed(laptop, existing):
    write = shell("write", f"echo written > {existing}", outputs=artifact("out", str(existing)))
    read = shell("read", f"cat {existing}", inputs=artifact("in", str(existing), raw={"data": "given"}))
    assert laptop.run(workflow("declared", steps("write", "read"), write, read)).log() == ["given"]
    assert existing.read_text() == "mine\n"


def test_a_users_file_under_tmp_that_is_not_declared_can_be_read(laptop, existing):
    assert laptop.run(one_step(shell("read", f"cat {existing}"))).log() == ["mine"]
    assert existing.read_text() == "mine\n"


def test_a_longer_name_is_not_taken_for_a_declared_path(laptop):
    declared = "/nonexistent/out"
    command = f"echo {declared}put; echo own > {declared}"
    ending = laptop.run(one_step(shell("writes", command, outputs={"parameters": [from_file("out", declared)]})))
    assert ending.log() == [f"{declared}put"] and '"own"' in json.dumps(ending.nodes["writes"]["outputs"])


def test_a_volume_is_a_folder_to_programs_that_follow_no_link(laptop, record):
    (record / "a.csv").touch()
    assert laptop.run(one_step(recording("finds", f"find {RECORD} -type f"))).log() == [f"{RECORD}/a.csv"]


def test_an_output_that_a_program_made_in_the_current_folder_is_kept(laptop):
    (laptop.folder / "program").write_text("echo hours > model\n")
    laptop.run(one_step(shell("trains", "sh program", outputs={"parameters": [from_file("out", "model")]})))
    [run] = laptop.runs()
    assert [path.read_text() for path in run.glob("moved/**/model")] == ["hours\n"]


def test_a_steps_folder_is_its_own_path_when_the_temporary_folder_is_a_link(laptop):
    (laptop.root / "real").mkdir()
    (laptop.root / "link").symlink_to("real")
    laptop.environment["TMPDIR"] = str(laptop.root / "link")
    mounted = {"volumeMounts": [{"name": "own", "mountPath": "/nonexistent"}], "workingDir": "/nonexistent"}
    template = shell("where", "pwd -P", container=mounted, volumes=[{"name": "own", "emptyDir": {}}])
    assert laptop.run(one_step(template)).log() == ["/nonexistent"]
