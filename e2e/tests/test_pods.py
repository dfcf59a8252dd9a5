"""The executor and the supervisor, in both pod layouts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import HELD, call, dag, from_file, inputs, shell, steps, workflow

from harness import kube
from harness.images import MANIFEST, Image

AWKWARD = 'a "quoted" \\ back\tslash, <é> & $HOME'

# Puts a static busybox in /tools, for an image that has no program of its own.
TOOLS = {"name": "tools", "mountPath": "/tools"}
WITH_TOOLS = {
    "volumes": [{"name": "tools", "emptyDir": {}}],
    "initContainers": [
        {
            "name": "tools",
            "image": "busybox:1.37-musl",
            "command": ["cp", "/bin/busybox", "/tools"],
            "volumeMounts": [TOOLS],
        }
    ],
}


def test_parameters_and_results_pass_between_steps_unchanged(argo, layout):
    produce = {
        "name": "produce",
        "script": {
            "image": "busybox:1.37",
            "command": ["sh"],
            "env": [{"name": "TEXT", "value": "{{workflow.parameters.text}}"}],
            "source": 'printf "%s\\n" "$TEXT" > /tmp/text; printf "two\\nlines\\n"; echo noise >&2',
        },
        "outputs": {"parameters": [from_file("text", "/tmp/text"), from_file("absent", "/tmp/no", default="none")]},
    }
    passed = {"text": "{{steps.produce.outputs.parameters.text}}", "result": "{{steps.produce.outputs.result}}"}
    arguments = {"args": ["sh", "{{inputs.parameters.text}}", "{{inputs.parameters.result}}"]}
    consume = shell("consume", 'printf "[%s][%s]\\n" "$@"', container=arguments, inputs=inputs("text", "result"))
    run = argo.run(
        workflow(
            "values",
            steps("produce", call("consume", arguments=passed)),
            produce,
            consume,
            arguments={"parameters": [{"name": "text", "value": AWKWARD}]},
        )
    )
    assert run.parameters("produce") == {"text": AWKWARD, "absent": "none"}
    assert run.nodes["produce"]["outputs"]["result"] == "two\nlines"
    assert f"[{AWKWARD}][two\nlines]" in argo.logs("values", "consume")

    spec = argo.pod("values", "produce")["spec"]
    names = {container["name"] for container in spec.get("initContainers", []) + spec["containers"]}
    assert names == ({"supervisor", "main"} if layout == "initless" else {"wait", "main"})
    kube.until("the removal of the task results", lambda: not argo.namespace.items("WorkflowTaskResult"))


def test_a_step_runs_in_an_empty_image_as_an_unknown_user(argo, layout):
    Image({"empty": b""}).load("localhost/tests/scratch:1")
    container = {
        "image": "localhost/tests/scratch:1",
        "command": ["/tools/busybox", "sh", "-c", "/tools/busybox id -u > /tools/user"],
        "volumeMounts": [TOOLS],
        "securityContext": {"readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
    }
    main = {"name": "main", "container": container, "outputs": {"parameters": [from_file("user", "/tools/user")]}}
    run = argo.run(workflow("scratch", main | WITH_TOOLS, securityContext={"runAsNonRoot": True, "runAsUser": 4321}))
    assert run.parameters("scratch") == {"user": "4321"}


def test_exit_codes_tell_a_failure_a_signal_and_a_missing_command_apart(argo, layout):
    # Kubernetes turns each $$ into $.
    templates = [
        shell("fails", "exit 3"),
        shell("killed", "kill -9 $$$$"),
        shell("missing", "", container={"command": ["/no/such/command"]}),
    ]
    run = argo.run(workflow("codes", dag("fails", "killed", "missing"), *templates), "Failed")
    codes = {name: run.nodes[name]["outputs"]["exitCode"] for name in ("fails", "killed", "missing")}
    assert codes == {"fails": "3", "killed": "137", "missing": "64"}
    assert run.nodes["fails"]["message"] == "main: Error (exit code 3)"


def test_terminating_a_workflow_sends_sigterm_to_the_command(argo, layout):
    command = "trap 'echo caught SIGTERM; exit 7' TERM; touch /tmp/trapped; sleep 3600 & wait"
    argo.submit(workflow("signal", shell("main", command)))
    argo.execute("signal", "", "test -e /tmp/trapped")
    argo.namespace.patch("Workflow", "signal", {"spec": {"shutdown": "Terminate"}})
    argo.finished("signal", "Failed")
    kube.until("the end of the pod", lambda: argo.pod("signal")["status"]["phase"] == "Failed")
    assert "caught SIGTERM" in argo.logs("signal")


def test_sidecars_are_stopped_when_main_ends_even_if_they_ignore_sigterm(argo, layout):
    def sidecar(name, trap):
        command = ["sh", "-c", f"trap '{trap}' TERM; touch /shared/{name}; sleep 3600 & wait"]
        return {"name": name, "image": "busybox:1.37", "command": command, "mirrorVolumeMounts": True}

    main = shell(
        "main",
        "until [ -e /shared/polite ] && [ -e /shared/deaf ]; do sleep 0.5; done",
        container={"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]},
        volumes=[{"name": "shared", "emptyDir": {}}],
        sidecars=[sidecar("polite", "echo leaving; exit 0"), sidecar("deaf", "")],
    )
    argo.run(workflow("sidecars", main, podSpecPatch="terminationGracePeriodSeconds: 8"))
    assert "leaving" in argo.logs("sidecars", container="polite")
    assert all("terminated" in status["state"] for status in argo.pod("sidecars")["status"]["containerStatuses"])


def test_debug_pause_holds_the_container_before_and_after_its_command(argo):
    pauses = [{"name": f"ARGO_DEBUG_PAUSE_{when}", "value": "true"} for when in ("BEFORE", "AFTER")]
    argo.submit(workflow("pause", shell("main", "cp /tmp/left-by-user /tmp/ran", container={"env": pauses})))
    argo.execute("pause", "", "touch /tmp/left-by-user /var/run/argo/ctr/main/before")
    argo.execute("pause", "", "test -e /tmp/ran")
    argo.running("pause")
    argo.execute("pause", "", "touch /var/run/argo/ctr/main/after")
    argo.finished("pause")


def test_progress_that_a_step_reports_shows_while_it_runs(argo, own_controller):
    own_controller(environment={f"ARGO_PROGRESS_{kind}_TICK_DURATION": "1s" for kind in ("PATCH", "FILE")})
    argo.submit(workflow("progress", shell("main", f"echo 25/100 > $ARGO_PROGRESS_FILE; {HELD}")))
    argo.until("progress", "the step's progress", lambda run: run.status.get("progress") == "25/100")
    argo.release("progress")
    assert argo.finished("progress").status["progress"] == "100/100"


@pytest.fixture
def registry():
    """Serves one image under any name. Yields its address and the image."""
    image = Image({"empty": b""}, {"Entrypoint": ["/tools/busybox", "echo", "entrypoint"], "Cmd": ["cmd"]})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_manifest = "/manifests/" in self.path
            digest = image.manifest["digest"] if is_manifest else self.path.rsplit("/", 1)[1]
            body = image.blobs.get(digest, json.dumps({}).encode())
            self.send_response(200)
            self.send_header("Content-Type", MANIFEST if is_manifest else "application/octet-stream")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", digest)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"localhost:{server.server_port}", image
        server.shutdown()


def test_a_container_without_a_command_gets_it_from_the_registry(argo, own_controller, registry):
    address, image = registry
    name = f"{address}/tests/greeter:1"
    image.load(name)
    own_controller()
    container = {"image": name, "volumeMounts": [TOOLS]}
    plain = {"name": "plain", "container": container, **WITH_TOOLS}
    with_args = {"name": "with-args", "container": container | {"args": ["args"]}, **WITH_TOOLS}
    argo.run(workflow("lookup", dag("plain", "with-args"), plain, with_args))
    assert "entrypoint cmd\n" in argo.logs("lookup", "plain")
    assert "entrypoint args\n" in argo.logs("lookup", "with-args")


def test_a_pod_priority_that_kubernetes_refuses_is_left_out(argo, own_controller):
    own_controller()
    argo.run(workflow("stale", shell("work", "true"), podPriority=7))
    assert argo.pod("stale")["spec"]["priority"] == 0
