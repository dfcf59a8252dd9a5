"""Gives each test a namespace of its own and, where it asks, a controller of its own."""

import fcntl
import os
import uuid
from pathlib import Path

import pytest
from pools import Pools
from rough import needs_image_volumes
from support import Client

from harness import controller, databases, installs
from harness.controller import Controller
from harness.kube import Namespace
from harness.link import Link


def pytest_collection_modifyitems(items):
    """A test that waits to be alone idles its worker, so those go last."""
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))


@pytest.fixture(autouse=True)
def turn(request):
    """Tests share the cluster, except that one marked `alone` has it to itself."""
    with Path(os.environ["LAB_STATE"], "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture
def argo(turn):
    """A namespace whose pods have the workflow Role and no more. The installed controller serves it."""
    client = Client(Namespace(f"test-{uuid.uuid4().hex[:8]}"))
    client.namespace.establish()
    client.grant("workflow-role")
    yield client
    # pytest shows this only for a test that failed.
    print(client.describe())
    client.namespace.delete("Namespace", client.namespace.name)


@pytest.fixture
def own_controller(argo, tmp_path):
    """Starts a controller for this test alone, with the installed one's permissions, and makes `argo` submit to it.

    The workflow-controller's ConfigMap has the name of the instance, and another program's has `-<program>` added.
    `folder` and `image` name the programs of another build.
    """
    home, instance, started, config_maps = Namespace("argo"), argo.namespace.name, [], set()

    def start(
        settings=None,
        *,
        flags=(),
        environment=None,
        server=None,
        program="workflow-controller",
        folder=None,
        image=controller.SUPERVISOR_IMAGE,
    ) -> Controller:
        name = instance if program == "workflow-controller" else f"{instance}-{program}"
        config_maps.add(name)
        settings = {"instanceID": instance, "metricsConfig": {"port": controller.free_port()}, **(settings or {})}
        home.apply(controller.config_map(name, settings))
        kubeconfig = controller.write_kubeconfig(tmp_path / f"{program}.kubeconfig", home, program, server)
        process = Controller(
            (folder or controller.our_controller().parent) / program,
            ["--configmap", name, "--executor-image", image, *flags],
            tmp_path / f"{program}.log",
            {
                "KUBECONFIG": str(kubeconfig),
                **controller.any_health_port(),
                **(environment or {}),
            },
        )
        process.start()
        started.append(process)
        argo.instance, argo.controller = instance, process
        return process

    yield start
    for process in started:
        process.kill()
        print(process.tail())
    for name in config_maps:
        home.delete("ConfigMap", name)


@pytest.fixture
def pools(argo, own_controller):
    gold = Client(Namespace(f"{argo.namespace.name}-gold"), argo.namespace.name)
    gold.namespace.establish()
    gold.namespace.patch("Namespace", gold.namespace.name, {"metadata": {"labels": {"argosy.io/pool": "gold"}}})
    yield Pools(argo, gold, own_controller)
    print(gold.describe())
    gold.namespace.delete("Namespace", gold.namespace.name)


@pytest.fixture(params=["usual", pytest.param("initless", marks=needs_image_volumes)])
def layout(request, own_controller):
    """Runs the test once in each pod layout."""
    if request.param == "initless":
        own_controller({"initlessPod": {"enabled": True}})
    return request.param


@pytest.fixture
def controller_survives():
    """Fails the test if the installed controller restarts during it."""

    def lives():
        pods = Namespace("argo").items("Pod", "app=workflow-controller")
        current = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in current]

    before = lives()
    yield
    assert lives() == before


@pytest.fixture
def link():
    proxy = Link()
    yield proxy
    proxy.close()


@pytest.fixture(params=databases.KINDS)
def database(request):
    """Runs the test once with each kind of server."""
    with databases.started(request.param) as server:
        Namespace("argo").apply(server.secret())
        yield server
        Namespace("argo").delete("Secret", server.secret_name)


@pytest.fixture
def home(argo):
    """A second namespace, for a controller that is installed as Argo's Helm chart does it."""
    with installs.restricted_namespace(f"{argo.namespace.name}-home") as namespace:
        # The chart's pods do not meet that level.
        namespace.patch("Namespace", namespace.name, {"metadata": {"labels": dict.fromkeys(installs.RESTRICTED)}})
        yield namespace
