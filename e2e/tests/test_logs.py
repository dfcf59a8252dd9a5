"""`argosy logs` shows what steps have printed, live, finished or archived."""

import subprocess

import pytest
from command import argosy, reader
from support import HELD, call, inputs, shell, steps, workflow

from harness import controller, kube, minio

SAY = shell("say", "echo {{inputs.parameters.word}}", inputs=inputs("word"))


def say(name, word, **fields):
    return call(name, "say", {"word": word}, **fields)


def logs(argo, *arguments, exit_code=0):
    done = argosy("logs", *arguments, "--namespace", argo.namespace.name)
    assert done.returncode == exit_code, done.stderr
    return done


def test_a_step_stands_for_its_items_attempts_and_containers(argo):
    flaky = shell("flaky", "echo try {{retries}}; [ {{retries}} = 1 ]", retryStrategy={"limit": 1})
    first, second = (shell(name, f"printf {name}")["container"] | {"name": name} for name in ("first", "second"))
    members = {"name": "set", "containerSet": {"containers": [first, second | {"dependencies": ["first"]}]}}
    main = {"name": "main", "steps": [[say("each", "{{item}}", withItems=["a", "b"]), call("flaky"), call("set")]]}
    argo.run(workflow("many", main, SAY, flaky, members))
    assert sorted(logs(argo, "many", "each").stdout.splitlines()) == ["each(0:a) | a", "each(1:b) | b"]
    assert logs(argo, "many", "each(1:b)").stdout == "b\n"
    assert logs(argo, "many", argo.pod("many", "flaky(0)")["metadata"]["name"]).stdout == "try 0\n"
    assert logs(argo, "many", "flaky").stdout == "flaky(0) | try 0\nflaky(1) | try 1\n"
    assert logs(argo, "many", "set").stdout == "set.first | first\nset.second | second\n"
    assert logs(argo, "many", "set", "--container=second").stdout == "second\n"
    assert len(logs(argo, "@latest").stdout.splitlines()) == 6
    assert "flaky(0)" in logs(argo, "many", "flakey", exit_code=2).stderr


def test_following_shows_each_line_once_as_it_comes_and_waits_for_a_later_step(argo, tmp_path):
    held = shell("held", f"echo before; {HELD}; echo after")
    argo.submit(workflow("live", steps("held", say("last", "bye")), held, SAY))
    command = [controller.our_controller().with_name("argosy"), "logs", "-f", "-n", argo.namespace.name, "live"]
    whole, later = tmp_path / "whole", tmp_path / "later"
    with whole.open("w") as one, later.open("w") as other:
        followers = [subprocess.Popen(command, stdout=one), subprocess.Popen([*command, "last"], stdout=other)]
    try:
        kube.until("the first line", lambda: whole.read_text() == "held | before\n")
        argo.release("live", "held")
        assert [follower.wait(kube.TIMEOUT) for follower in followers] == [0, 0]
    finally:
        for follower in followers:
            follower.kill()
    assert whole.read_text() == "held | before\nheld | after\nlast | bye\n"
    assert later.read_text() == "bye\n"


def without_pods(argo, name):
    argo.run(workflow(name, steps(say("gone", "kept")), SAY, podGC={"strategy": "OnPodCompletion"}))
    kube.until("the pod's deletion", lambda: not argo.pods(name))


def test_the_log_of_a_pod_that_is_gone_comes_from_the_store(argo, tmp_path):
    if not controller.is_lab():
        pytest.skip("only the lab has a MinIO")
    minio.provide(argo.namespace)
    without_pods(argo, "archived")
    assert logs(argo, "archived", "gone").stdout == "kept\n"

    limited = reader(argo.namespace, tmp_path, "workflows", "pods", "pods/log")
    assert "secrets" in logs(argo, "archived", "gone", "--kubeconfig", limited, exit_code=1).stderr

    inside = {"artifactRepositoryRef": {"artifactRepository": {"s3": {"endpoint": "minio.argo.svc:9000"}}}}
    argo.namespace.patch("Workflow", "archived", {"status": inside})
    assert "--store" in logs(argo, "archived", "gone", exit_code=1).stderr
    assert logs(argo, "archived", "gone", f"--store={minio.HOST}:{minio.PORT}").stdout == "kept\n"


def test_a_log_that_was_not_archived_is_said_to_be_gone(argo):
    without_pods(argo, "lost")
    done = logs(argo, "lost", exit_code=1)
    assert done.stdout == "" and "gone: its pod is gone" in done.stderr and "archiveLogs" in done.stderr
