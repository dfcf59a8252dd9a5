"""Pods without `init`, what becomes of them when their hook does not hold, and steps that end ahead of their pods."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rough import needs_policies
from support import call, dag, shell, starts, steps, workflow

from harness import controller, kube, webhooks
from harness.kube import ApiError, Namespace

NODE = "10.244.0.1"
RAW = {"artifacts": [{"name": "in", "path": "/in", "raw": {"data": "text"}}]}


def has_init(pod):
    return [each["name"] for each in pod["spec"].get("initContainers", [])][:1] == ["init"]


@pytest.fixture
def slow_input():
    """An input whose server answers once `released` is set. `asked` has a mark for each request."""
    if not controller.is_lab():
        pytest.skip("only the lab has a node that pods can reach")
    asked, released = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(True)
            released.wait(kube.TIMEOUT)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"text")

    with ThreadingHTTPServer((NODE, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{NODE}:{server.server_port}/in"
        yield {"artifacts": [{"name": "in", "path": "/in", "http": {"url": url}}]}, asked, released
        released.set()
        server.shutdown()


def test_inputs_are_there_before_hooks_sidecars_and_members_with_no_init(argo):
    hook = {"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", "grep text /in && touch /tmp/hooked"]}}}}
    hooked = shell("hooked", "until [ -e /tmp/hooked ]; do sleep 0.1; done", container=hook, inputs=RAW)
    side = {"name": "side", "image": "busybox:1.37", "command": ["grep", "text", "/in"], "mirrorVolumeMounts": True}
    beside = shell("beside", "until [ -e /var/run/argo/ctr/side/exitcode ]; do sleep 0.1; done", inputs=RAW)
    first = {"name": "first", "image": "busybox:1.37", "command": ["true"]}
    members = [first, first | {"name": "main", "command": ["grep", "text", "/in"], "dependencies": ["first"]}]
    both = {"name": "both", "containerSet": {"containers": members}, "inputs": RAW}
    run = argo.run(workflow("staged", dag("hooked", "beside", "both"), hooked, beside | {"sidecars": [side]}, both))
    assert run.phases("first", "main") == ["Succeeded"] * 2
    assert [has_init(pod) for pod in argo.pods("staged")] == [False] * 3


def test_a_slow_input_gets_init_and_so_do_its_templates_next_pods(argo, slow_input):
    slow, asked, released = slow_input
    read = shell("read", "grep text /in", inputs=slow)
    with argo.namespace.history("Pod") as history:
        argo.submit(workflow("slow", steps(call("first", "read"), call("second", "read")), read))
        run = argo.until("slow", "the download", lambda run: run.nodes["first"].get("message") == "PodInitializing")
        assert run.phases("first") == ["Pending"]
        kube.until("the second request", lambda: len(asked) == 2)
        released.set()
        run = argo.finished("slow")
    assert starts(history) == {"slow[0].first": 2, "slow[1].second": 1}
    assert all(map(has_init, argo.pods("slow")))
    assert run.nodes["first"].get("message", "") == ""


def test_a_download_that_never_ends_does_not_block_a_stop(argo, slow_input):
    slow, asked, _ = slow_input
    argo.submit(workflow("stopped", shell("read", "true", inputs=slow)))
    kube.until("the request", lambda: asked)
    argo.cli("terminate", "stopped")
    assert argo.finished("stopped", "Failed").message == "Stopped with strategy 'Terminate'"
    kube.until("the pod's end", lambda: not argo.pods("stopped"))


@needs_policies
def test_a_policy_against_hooks_costs_only_time(argo):
    hook = {"postStart": {"exec": {"command": ["true"]}}}
    probe = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "a", "image": "a", "lifecycle": hook}]}}

    def is_in_force():
        try:
            kube.request("POST", argo.namespace.path("Pod") + "?dryRun=All", probe)
        except ApiError as error:
            return "no hooks" in str(error)
        return False

    condition = "object.spec.containers.all(each, !has(each.lifecycle))"
    with webhooks.policy(argo.namespace, webhooks.rule("pods", "CREATE"), condition, "no hooks"):
        kube.until("the policy", is_in_force)
        run = argo.run(workflow("policed", shell("read", "grep text /in", inputs=RAW)))
    assert has_init(argo.pod("policed"))
    assert "failedPodRestarts" not in run.nodes["policed"]


def test_a_setting_brings_init_back(argo, own_controller):
    name = f"{argo.namespace.name}-own"
    Namespace("argo").apply(controller.init_setting(name))
    try:
        own_controller(flags=["--argosy-configmap", name])
        argo.run(workflow("kept", shell("read", "grep text /in", inputs=RAW)))
    finally:
        Namespace("argo").delete("ConfigMap", name)
    assert has_init(argo.pod("kept"))


def test_a_finished_workflow_has_all_its_pods_ended_with_their_logs(argo):
    calls = [call(name, "talk") for name in "abc"]
    run = argo.run(workflow("row", steps(*calls), shell("talk", "echo spoken")))
    assert [pod["status"]["phase"] for pod in argo.pods("row")] == ["Succeeded"] * 3
    for name in "abc":
        assert argo.logs("row", name) == "spoken\n"
        node = run.nodes[name]
        assert (node["outputs"], bool(node["hostNodeName"])) == ({"exitCode": "0"}, True)
