"""Each install runs workflows, crons and cleanup, in namespaces that enforce the `restricted` Pod Security level."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from rough import HAS_IMAGE_VOLUMES
from support import Client, assert_crons_and_cleanup_work, call, inputs, shell, steps, workflow

from harness import databases, installs, kube

# An overlay, a pod layout and a database. ARGOSY_COMBINATION names another to run in their place.
COMBINATIONS = [
    "split,usual,postgres",
    "all-in-one,initless,mysql",
    "sharded,usual,none",
    "namespaced,initless,none",
]
# By component: the kind of server, and the port that the component expects.
DATABASES = {"postgres": ("postgresql", 5432), "mysql": ("mysql", 3306)}


def turn_on_tls(server):
    key, certificate = server.folder / "data/server.key", server.folder / "data/server.crt"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=postgres"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], capture_output=True, check=True)
    os.chown(key, server.folder.stat().st_uid, -1)
    server.query("alter system set ssl = on; select pg_reload_conf()")


def offer(home, name, server):
    """Makes the Service and the Secret that the component expects."""
    if name == "postgres":
        turn_on_tls(server)
    home.apply(server.secret() | {"metadata": {"name": f"argo-{name}-config"}})
    metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
    ports = [{"port": DATABASES[name][1]}]
    home.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}})
    target = {"addressType": "IPv4", "endpoints": [{"addresses": [server.host]}], "ports": [{"port": server.port}]}
    home.apply({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, **target})


@pytest.mark.parametrize("combination", os.environ.get("ARGOSY_COMBINATION", "").split() or COMBINATIONS)
def test_a_combination(argo, combination):
    overlay, pod_layout, database = combination.split(",")
    components = ["restricted-workflows", *({pod_layout, database} - {"usual", "none"})]
    with ExitStack() as stack:
        home = stack.enter_context(installs.restricted_namespace(f"{argo.namespace.name}-home"))
        if database != "none":
            server = stack.enter_context(databases.started(DATABASES[database][0], installs.own_address(home)))
            offer(home, database, server)
        pool = "team-a" if overlay == "sharded" else "default"
        labels = {**installs.RESTRICTED, "argosy.io/pool": pool}
        argo.namespace.patch("Namespace", argo.namespace.name, {"metadata": {"labels": labels}})
        installs.install_copy(home, overlay, components)
        client = Client(home if overlay == "namespaced" else argo.namespace, home.name)

        again = call("second", arguments={"word": "{{steps.first.outputs.result}}"})
        second = shell("second", "test {{inputs.parameters.word}} = 8737", inputs=inputs("word"))
        run = client.run(workflow("installed", steps("first", again), shell("first", "id -u"), second))
        assert run.labels["argosy.io/pool"] == pool
        containers = {container["name"] for container in client.pod("installed", "first")["spec"]["containers"]}
        assert containers == {"main", "supervisor" if pod_layout == "initless" and HAS_IMAGE_VOLUMES else "wait"}
        assert_crons_and_cleanup_work(client)
        if database != "none":
            archived = "select phase from argo_archived_workflows where name = 'installed'"
            assert kube.until("the archive", lambda: server.query(archived)) == [["Succeeded"]]
        if overlay == "sharded":
            assert_each_pool_has_its_own(home)
        assert installs.refusals(home) == []


def assert_each_pool_has_its_own(home):
    other = Client(home, home.name)
    other.grant("workflow-role")
    assert other.run(workflow("unpooled", shell("main", "true"))).labels["argosy.io/pool"] == "default"
    for selector, ours, theirs in [("-pool", "installed", "unpooled"), ("", "unpooled", "installed")]:
        log = home.kubectl("logs", f"--selector=app=workflow-controller{selector}", "--tail=-1")
        assert ours in log and theirs not in log
