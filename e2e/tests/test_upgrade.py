"""What an older build left in flight, with its executor in the pods, finishes under this one.

`cargo xtask test upgrade` sets ARGOSY_OLD_BIN to the folder of the older programs, and ARGOSY_OLD_DEPLOY to that of
their manifests.
"""

import os
from pathlib import Path

import pytest
import stories
from pools import ELECTION, stop
from rough import needs_lab
from support import PREFIX, starts, workflow

from harness import controller, databases, installs, minio
from harness.images import Image
from harness.kube import Object, until

OLD_BIN, OLD_DEPLOY = (Path(os.environ.get(f"ARGOSY_OLD_{name}", "")) for name in ("BIN", "DEPLOY"))
OLD_IMAGE = "localhost/argosy/supervisor:old"

pytestmark = [needs_lab, pytest.mark.skipif("ARGOSY_OLD_BIN" not in os.environ, reason="ARGOSY_OLD_BIN is not set")]

WORKFLOWS = [
    stories.running_pod,
    stories.terminated_pod,
    stories.daemon,
    stories.suspend,
    stories.held_mutex,
    stories.http_task,
    stories.loop,
    stories.container_set,
    stories.compressed_nodes,
]


@pytest.fixture(autouse=True)
def prepared(argo):
    argo.grant("agent-role")
    minio.provide(argo.namespace)


def load_old_image(name: str, **more: str) -> None:
    """`more` has other programs for it, by their names in the image."""
    programs = {f"bin/{path}": (OLD_BIN / program).read_bytes() for path, program in ({name: name} | more).items()}
    run = {"User": "8737", "Env": ["PATH=/bin"], "Entrypoint": [f"/bin/{name}"]}
    Image({"tmp/": b"", **programs}, run).load(f"localhost/argosy/{name}:old")


def load_old_supervisor() -> None:
    load_old_image("supervisor", executor="executor", argoexec="executor")


def images(pods: list[Object]) -> dict[str, set[str]]:
    """Those of our containers, by the pod's name."""

    def ours(pod: Object) -> set[str]:
        return {container["image"] for container in pod["spec"]["containers"] if "argosy" in container["image"]}

    return {pod["metadata"]["name"]: ours(pod) for pod in pods}


def finish(argo, told: list[stories.Story]) -> None:
    # Or the stories could check that nothing has changed before the new controller has read anything.
    argo.run(workflow("ready", stories.INSTANT))
    for story in told:
        next(story, None)


def assert_each_node_had_one_pod(versions: list[Object], old_pods: dict[str, set[str]]) -> None:
    of_nodes = [pod for pod in versions if PREFIX + "node-name" in pod["metadata"].get("annotations", {})]
    assert set(starts(of_nodes).values()) == {1}
    assert all(used == {OLD_IMAGE} for used in old_pods.values())
    assert all(used == {controller.SUPERVISOR_IMAGE} for pod, used in images(of_nodes).items() if pod not in old_pods)


@pytest.mark.parametrize("kind", databases.KINDS)
def test_an_install_is_upgraded_by_applying_the_new_overlay(argo, kind):
    load_old_supervisor()
    for name in "workflow-controller", "cron-controller", "gc-controller", "webhook":
        load_old_image(name)
    with (
        databases.started(kind, databases.LAB_NODE) as database,
        installs.restricted_namespace(f"{argo.namespace.name}-home") as home,
        argo.namespace.history("Pod") as versions,
    ):
        home.apply(database.secret())
        settings = {
            "persistence": database.settings() | {"archive": True, "nodeStatusOffLoad": True},
            "synchronization": database.settings() | {"controllerName": "only", "pollSeconds": 1},
        }
        installs.install_copy(home, "split", settings=settings, source=OLD_DEPLOY, tag="old")
        assert {image.rpartition(":")[2] for used in images(home.items("Pod")).values() for image in used} == {"old"}
        argo.instance = home.name
        told = [story(argo) for story in (*WORKFLOWS, stories.cached_step)]
        told += [story(argo, database) for story in (stories.database_locks, stories.offloaded_nodes, stories.archive)]
        crons = [stories.ticking_cron(argo), stories.forbidding_cron(argo)]
        for story in told + crons:
            next(story)
        old_pods = images(argo.namespace.items("Pod", f"{PREFIX}workflow"))

        installs.install_copy(home, "split", settings=settings)
        pods = until("the old replicas' end", lambda: len(pods := home.items("Pod")) == 4 and pods)
        assert {image.rpartition(":")[2] for used in images(pods).values() for image in used} == {"dev"}
        finish(argo, crons + told)
        assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in home.items("Pod")] == [0] * 4
        assert installs.refusals(home) == []
    assert_each_node_had_one_pod(versions, old_pods)


@pytest.mark.parametrize(("initless", "is_killed"), [(False, False), (True, True)], ids=["stopped", "initless-killed"])
def test_workflows_outlast_a_gap_between_the_two_controllers(argo, own_controller, initless, is_killed):
    load_old_supervisor()
    settings = {"initlessPod": {"enabled": initless}}
    # The retry is last, so that the old controller stops within its backoff.
    told = [
        story(argo) for story in (*WORKFLOWS, stories.pod_that_ends_between_the_controllers, stories.retry_in_backoff)
    ]

    with argo.namespace.history("Pod") as versions:
        old = own_controller(settings, environment=ELECTION, folder=OLD_BIN, image=OLD_IMAGE)
        for story in told:
            next(story)
        if is_killed:
            old.kill()
        else:
            stop(old)
        assert len(argo.pods("retry")) == 1, "the backoff ended under the old controller"
        old_pods = images(argo.namespace.items("Pod", f"{PREFIX}workflow"))
        argo.release("between", "speak")
        until("the end of a pod", lambda: argo.pod("between", "speak")["status"]["phase"] == "Succeeded")

        own_controller(settings, environment=ELECTION)
        finish(argo, told)
    assert_each_node_had_one_pod(versions, old_pods)
