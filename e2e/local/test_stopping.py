"""Ctrl-C and kill -9."""

import signal
from pathlib import Path

import pytest

from harness import kube
from tests.support import shell, steps, workflow

from .laptop import TIMEOUT
from .parts import RECORD, SAY, one_step, recording, say

# The shell has a child, which must be stopped too.
STALL = "sleep 600 & echo {{workflow.uid}}; wait"
QUICK = workflow("quick", shell("main", "true"))


def until_nothing_is_left(laptop, uid):
    """A process that was killed takes a moment to go."""
    kube.until("the end of every step", lambda: not laptop.left_by(uid), TIMEOUT if laptop.is_host else 0)


def test_ctrl_c_stops_the_steps_runs_the_exit_handler_and_leaves_nothing(laptop):
    sidecar = {"name": "side", "image": "busybox:1.37", "command": ["sleep", "600"]}
    manifest = workflow(
        "interrupted",
        steps("service", "stall", say("never", "never")),
        shell("service", "sleep 600", daemon=True),
        shell("stall", f"trap 'echo terminated; exit 1' TERM; {STALL}", sidecars=[sidecar]),
        shell("handler", "echo handled {{workflow.status}}"),
        SAY,
        onExit="handler",
    )
    running = laptop.start(manifest)
    uid = running.until_logged("stall")
    assert laptop.left_by(uid) != []
    running.interrupt()
    ending = running.wait(exit_code=1)
    assert {"terminated", "handled Failed"} <= set(ending.log()) and "never" not in ending.log()
    assert ending.phases("stall", "interrupted.onExit") == ["Failed", "Succeeded"]
    until_nothing_is_left(laptop, uid)


def test_a_second_ctrl_c_kills_an_exit_handler_that_ignores_signals(laptop):
    handler = steps("stubborn") | {"name": "handler"}
    stubborn = shell("stubborn", f"trap '' TERM INT; {STALL}")
    patience = '{"terminationGracePeriodSeconds": 600}'
    running = laptop.start(one_step(shell("stall", STALL), handler, stubborn, onExit="handler", podSpecPatch=patience))
    uid = running.until_logged("stall")
    running.interrupt()
    running.until_logged("onExit.stubborn")
    running.interrupt()
    running.wait(exit_code=1)
    until_nothing_is_left(laptop, uid)


def test_a_step_that_ignores_sigterm_is_killed_after_its_grace_period(laptop):
    patience = '{"terminationGracePeriodSeconds": 1}'
    running = laptop.start(one_step(shell("stubborn", f"trap '' TERM; {STALL}"), podSpecPatch=patience))
    uid = running.until_logged("stubborn")
    running.interrupt()
    running.wait(exit_code=1)
    until_nothing_is_left(laptop, uid)


def test_the_next_run_clears_what_a_killed_one_left(laptop):
    running = laptop.start(one_step(shell("stall", STALL)))
    uid = running.until_logged("stall")
    running.process.kill()
    running.wait(exit_code=-signal.SIGKILL)
    laptop.run(QUICK)
    until_nothing_is_left(laptop, uid)


@pytest.mark.host
def test_the_next_run_clears_a_command_that_has_dropped_its_variables(laptop):
    running = laptop.start(one_step(shell("bare", "exec env -i sh -c 'echo $$$$; exec sleep 600'")))
    command = Path("/proc", running.until_logged("bare"), "cmdline")
    running.process.kill()
    running.wait(exit_code=-signal.SIGKILL)
    assert command.read_text()
    laptop.run(QUICK)
    # A process that nobody has waited for stays listed, with no command.
    kube.until("the command's end", lambda: not command.exists() or not command.read_text())


def test_a_killed_run_is_resumed_after_its_last_finished_step(laptop, record):
    stall = recording("stall", f"[ -e {RECORD}/mended ] && echo mended || {{ {STALL}; }}")
    manifest = workflow("killed", steps(say("first", "first"), "stall"), SAY, stall)
    running = laptop.start(manifest)
    uid = running.until_logged("stall")
    kube.until(
        "a saved status", lambda: any("Succeeded" in (run / "workflow.json").read_text() for run in laptop.runs())
    )
    running.process.kill()
    running.wait(exit_code=-signal.SIGKILL)
    (record / "mended").touch()
    assert laptop.run(manifest, "--resume").log() == ["mended"]
    until_nothing_is_left(laptop, uid)


def test_a_run_leaves_alone_one_that_is_still_going(laptop, record):
    held = recording("held", f"echo waiting; until [ -e {RECORD}/released ]; do sleep 0.1; done")
    running = laptop.start(one_step(held))
    running.until_logged("held")
    laptop.flags.clear()
    laptop.run(QUICK)
    (record / "released").touch()
    running.wait()


def test_a_steps_background_process_ends_with_it(laptop):
    ending = laptop.run(one_step(shell("forks", "sleep 600 & echo forked")))
    until_nothing_is_left(laptop, ending.workflow["metadata"]["uid"])
