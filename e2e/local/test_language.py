"""Each kind of template, and what a pod can be given, with real commands."""

import base64
import json

import pytest

from harness import controller
from tests.support import call, dag, from_file, inputs, shell, steps, workflow

from .parts import (
    RECORD,
    SAY,
    TURN_BEGINS,
    TURN_ENDS,
    config_map,
    most_at_once,
    one_step,
    parameters,
    recording,
    say,
    secret,
)

SHARED = {"name": "shared", "mountPath": "/mnt/shared"}
EMPTY_DIR = {"name": "shared", "emptyDir": {}}


def member(name, command, **fields):
    return {"name": name, "image": "busybox:1.37", "command": ["sh", "-c", command], **fields}


def test_a_script_gives_its_stdout_and_files_to_the_next_step(laptop):
    source = "import sys\nopen('/tmp/half', 'w').write('21\\n')\nprint('noise', file=sys.stderr)\nprint(6 * 7)"
    outputs = [from_file("half", "/tmp/half"), from_file("absent", "/tmp/absent", default="default")]
    script = {"image": "python:3-alpine", "command": ["python3"], "source": source}
    names = "result", "parameters.half", "parameters.absent"
    main = steps("compute", say("tell", " ".join("{{steps.compute.outputs." + name + "}}" for name in names)))
    ending = laptop.run(
        workflow("script", main, {"name": "compute", "script": script, "outputs": {"parameters": outputs}}, SAY)
    )
    assert ending.log("tell") == ["42 21 default"]


def test_a_missing_output_is_named(laptop):
    template = shell("forgets", "true", outputs={"parameters": [from_file("out", "/tmp/forgotten")]})
    assert "forgotten" in laptop.run(one_step(template), exit_code=1).nodes["forgets"]["message"]


def test_a_container_set_keeps_its_order_and_shares_its_volume(laptop):
    members = [
        member("a", "sleep 0.5; printf a >> /mnt/shared/order"),
        member("b", "printf b >> /mnt/shared/order", dependencies=["a"]),
        member("main", "printf c >> /mnt/shared/order", dependencies=["b"]),
    ]
    template = {
        "name": "set",
        "containerSet": {"containers": members, "volumeMounts": [SHARED]},
        "outputs": {"parameters": [from_file("order", "/mnt/shared/order")]},
    }
    ending = laptop.run(one_step(template, volumes=[EMPTY_DIR]))
    assert ending.phases("a", "b", "main") == ["Succeeded"] * 3
    assert ending.nodes["set"]["outputs"]["parameters"][0]["value"] == "abc"


def test_a_failed_member_stops_those_that_depend_on_it(laptop):
    members = [member("a", "exit 3"), member("main", "echo ran", dependencies=["a"])]
    ending = laptop.run(one_step({"name": "set", "containerSet": {"containers": members}}), exit_code=1)
    assert ending.phases("a", "set") == ["Failed", "Failed"] and "ran" not in ending.log()


def test_init_containers_run_first_and_in_order(laptop):
    first = member("first", "sleep 0.5; echo one >> /mnt/shared/order", mirrorVolumeMounts=True)
    second = member("second", "echo two >> /mnt/shared/order", volumeMounts=[SHARED])
    template = shell("reads", "cat /mnt/shared/order", container={"volumeMounts": [SHARED]})
    ending = laptop.run(one_step(template | {"initContainers": [first, second]}, volumes=[EMPTY_DIR]))
    assert ending.log("reads") == ["one", "two"]


def test_a_failed_init_container_keeps_the_command_from_running(laptop):
    template = shell("never", "echo ran", initContainers=[member("setup", "exit 3")])
    assert "ran" not in laptop.run(one_step(template), exit_code=1).log()


def python(name, source, **fields):
    return {"name": name, "image": "python:3-alpine", "command": ["python3", "-c", source], **fields}


def web_server(name, address, port, **fields):
    """It answers 200 to any GET, after a second in which nothing listens."""
    source = f"""import http.server, socketserver, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
time.sleep(1)
socketserver.TCPServer(("{address}", {port}), Handler).serve_forever()"""
    return python(name, source, **fields)


def test_a_sidecar_is_on_localhost_and_is_stopped_with_its_step(laptop):
    port = controller.free_port()
    source = f"import socket, time\nwhile socket.socket().connect_ex(('127.0.0.1', {port})): time.sleep(0.1)"
    template = {"name": "asks", "container": python("main", source), "sidecars": [web_server("web", "127.0.0.1", port)]}
    assert laptop.left_by(laptop.run(one_step(template)).workflow["metadata"]["uid"]) == []


def test_a_daemon_is_reached_at_its_address_once_it_is_ready(laptop):
    port = controller.free_port()
    probe = {"httpGet": {"path": "/", "port": port}, "periodSeconds": 1}
    server = web_server("main", "127.0.0.1" if laptop.is_host else "0.0.0.0", port, readinessProbe=probe)
    source = "from urllib.request import urlopen; print(urlopen('{{inputs.parameters.url}}').status)"
    url = "http://{{steps.server.ip}}:" + str(port)
    manifest = workflow(
        "daemon",
        steps("server", call("client", arguments={"url": url}), call("request", arguments={"url": url})),
        {"name": "server", "daemon": True, "container": server},
        {"name": "client", "inputs": inputs("url"), "container": python("main", source)},
        {"name": "request", "inputs": inputs("url"), "http": {"url": "{{inputs.parameters.url}}"}},
    )
    ending = laptop.run(manifest, "--jobs=1")
    assert ending.log("client") == ["200"] and ending.phases("server", "request") == ["Succeeded"] * 2
    assert laptop.left_by(ending.workflow["metadata"]["uid"]) == []


def test_an_http_template_gives_the_body_and_fails_on_a_404(laptop, website):
    fetch = {"name": "fetch", "inputs": inputs("page"), "http": {"url": website + "/{{inputs.parameters.page}}"}}
    found, lost = call("found", "fetch", {"page": "page"}), call("lost", "fetch", {"page": "absent"})
    main = steps(found, say("tell", "{{steps.found.outputs.result}}"), lost)
    ending = laptop.run(workflow("http", main, fetch, SAY), exit_code=1)
    assert ending.log("tell") == ["served"] and "404" in ending.nodes["lost"]["message"]


def test_a_step_is_retried_until_it_succeeds(laptop):
    ending = laptop.run(one_step(shell("flaky", "echo {{retries}}; [ {{retries}} = 2 ]", retryStrategy={"limit": 5})))
    assert ending.log() == ["0", "1", "2"]
    assert ending.phases("flaky(0)", "flaky(1)", "flaky(2)") == ["Failed", "Failed", "Succeeded"]


@pytest.mark.parametrize("field", [{"activeDeadlineSeconds": 2}, {"timeout": "5s"}], ids=lambda field: [*field][0])
def test_a_deadline_stops_a_step(laptop, field):
    ending = laptop.run(one_step(shell("stalls", "sleep 600 & wait", **field)), exit_code=1)
    assert ending.phases("stalls") == ["Failed"]
    assert laptop.left_by(ending.workflow["metadata"]["uid"]) == []


def test_hooks_and_the_exit_handler_run_after_a_failure(laptop):
    hooks = {"exit": {"template": "say", "arguments": parameters(word="hook")}}
    templates = shell("breaks", "exit 1"), shell("last", "echo {{workflow.status}}"), SAY
    ending = laptop.run(workflow("hooks", steps(call("breaks", hooks=hooks)), *templates, onExit="last"), exit_code=1)
    assert ending.log() == ["hook", "Failed"]


SEMAPHORE = {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": "seats"}}]}
LIMITS = {
    "mutex": ({"synchronization": {"mutexes": [{"name": "only"}]}}, 8, 1),
    "semaphore": ({"synchronization": SEMAPHORE}, 8, 2),
    "jobs": ({}, 2, 2),
}


@pytest.mark.parametrize(("fields", "jobs", "limit"), LIMITS.values(), ids=LIMITS)
def test_a_limit_is_filled_and_never_exceeded(laptop, record, fields, jobs, limit):
    filled = f"until [ $(wc -l < {RECORD}/turns) -ge {limit} ]; do sleep 0.1; done"
    turn = recording("turn", f"{TURN_BEGINS}; {filled}; sleep 0.5; {TURN_ENDS}", **fields)
    manifest = workflow("limited", steps(call("turn", withSequence={"count": 3})), turn)
    laptop.run(manifest, config_map("limits", {"seats": "2"}), f"--jobs={jobs}")
    assert most_at_once(record) == limit


def test_memoization_lasts_between_runs(laptop):
    memoize = {"key": "{{workflow.parameters.key}}", "maxAge": "1h", "cache": {"configMap": {"name": "answers"}}}
    outputs = {"parameters": [from_file("run", "/tmp/run")]}
    costly = shell("costly", "echo {{workflow.name}} | tee /tmp/run", memoize=memoize, outputs=outputs)
    main = steps("costly", say("tell", "{{steps.costly.outputs.parameters.run}}"))
    manifest = workflow("memo", main, costly, SAY, arguments=parameters(key="a"))
    assert laptop.run(manifest, "--name=first").log() == ["first", "first"]
    second = laptop.run(manifest, "--name=second")
    assert second.nodes["costly"]["memoizationStatus"]["hit"] and second.log() == ["first"]
    assert laptop.run(manifest, "--name=third", "-p", "key=b").log() == ["third", "third"]
    assert (laptop.home / "cache").exists()


def writer_and_reader(**spec):
    mounted = {"volumeMounts": [SHARED]}
    write = shell("write", "echo line >> /mnt/shared/file", container=mounted)
    read = shell("read", "cat /mnt/shared/file || echo empty", container=mounted)
    return workflow("volumes", steps("write", "read"), write, read, **spec)


def test_a_claim_template_is_shared_by_the_steps_of_one_run(laptop):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    manifest = writer_and_reader(volumeClaimTemplates=[{"metadata": {"name": "shared"}, "spec": claim}])
    assert [laptop.run(manifest).log("read") for _ in range(2)] == [["line"], ["line"]]


def test_an_empty_dir_is_new_for_each_step(laptop):
    assert "empty" in laptop.run(writer_and_reader(volumes=[EMPTY_DIR])).log("read")


@pytest.mark.parametrize("name", ["shared", "existing"])
def test_a_folder_is_given_by_the_name_of_the_volume_or_its_claim(laptop, name):
    (laptop.folder / "data").mkdir()
    (laptop.folder / "data/file").write_text("mine\n")
    manifest = writer_and_reader(volumes=[{"name": "shared", "persistentVolumeClaim": {"claimName": "existing"}}])
    assert laptop.run(manifest, "--volume", f"{name}=data").log("read") == ["mine", "line"]
    assert (laptop.folder / "data/file").read_text() == "mine\nline\n"


def test_config_maps_and_secrets_become_variables_and_files(laptop):
    container = {
        "env": [
            {"name": "PLAIN", "value": "plain"},
            {"name": "DERIVED", "value": "$(PLAIN)er"},
            {"name": "KEY", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "COLOUR"}}},
            {"name": "HIDDEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "encoded"}}},
        ],
        "envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "ALL_"}, {"secretRef": {"name": "keys"}}],
        "volumeMounts": [{"name": name, "mountPath": f"/mnt/{name}"} for name in ("settings", "keys")],
    }
    command = "echo $DERIVED $KEY $HIDDEN $ALL_COLOUR $WORD; cat /mnt/settings/COLOUR /mnt/keys/encoded"
    volumes = [
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "keys", "secret": {"secretName": "keys"}},
    ]
    keys = secret("keys", data={"encoded": base64.b64encode(b"sesame").decode()}, stringData={"WORD": "open"})
    manifest = one_step(shell("reads", command, container=container), volumes=volumes)
    ending = laptop.run(manifest, config_map("settings", {"COLOUR": "teal"}), keys)
    assert ending.log("reads") == ["plainer teal sesame teal open", "tealsesame"]
    assert "sesame" not in ending.stdout


def test_a_missing_secret_is_named_and_not_waited_for(laptop):
    container = {"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "forgotten", "key": "key"}}}]}
    ending = laptop.run(one_step(shell("reads", "echo ran", container=container)), exit_code=1)
    assert "forgotten" in ending.nodes["reads"]["message"] and ending.log() == []


def test_a_pod_spec_patch_applies(laptop):
    patch = {"containers": [{"name": "main", "env": [{"name": "WORD", "value": "{{workflow.parameters.word}}"}]}]}
    template = shell("patched", "echo $WORD", podSpecPatch=json.dumps(patch))
    assert laptop.run(one_step(template, arguments=parameters(word="patch"))).log() == ["patch"]


def test_the_controllers_defaults_apply(laptop):
    defaults = json.dumps({"spec": {"arguments": parameters(word="default")}})
    config = laptop.write("config.yaml", config_map("workflow-controller-configmap", {"workflowDefaults": defaults}))
    manifest = workflow("defaults", dag(say("tell", "{{workflow.parameters.word}}")), SAY)
    assert laptop.run(manifest, "--config", config).log() == ["default"]
