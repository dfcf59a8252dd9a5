"""What an upgrade finds in flight.

Each story is a generator. Up to its `yield` it brings workflows to a state under the old build, and after it the new
one must finish them.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

from command import argosy
from support import HELD, Client, call, cron_workflow, dag, from_file, inputs, shell, steps, workflow
from test_agent import start_echo_server
from test_cron import ENDLESS, INSTANT, children, status, tick_of
from test_large import GATE, shown, skipped, stored_in
from test_limits import reasons

from harness.databases import Server
from harness.kube import Object, until

BACKOFF_SECONDS = 45

Story = Iterator[None]

SPEAK = shell("speak", f"{HELD}; echo -n hello > /tmp/word", outputs={"parameters": [from_file("word", "/tmp/word")]})
HEAR = shell("hear", "echo '{{inputs.parameters.word}}'", inputs=inputs("word"))
HEAR_SPEAK = call("hear", arguments={"word": "{{steps.speak.outputs.parameters.word}}"})

# Holds each request back until the file is there, and tells how many it has had.
SLOW_SERVER = """
import os, time
bodies = []

def answer(request, body):
    bodies.append(body)
    print("asked", flush=True)
    while not os.path.exists("/tmp/released"):
        time.sleep(0.2)
    return 200, bodies
"""


def running_pod(argo: Client) -> Story:
    """The old supervisor reports a parameter and an artifact, and the new one loads the artifact."""
    speak = SPEAK | {"outputs": SPEAK["outputs"] | {"artifacts": [{"name": "file", "path": "/tmp/word"}]}}
    read = shell("read", "cat /tmp/in", inputs={"artifacts": [{"name": "file", "path": "/tmp/in"}]})
    handed = {"arguments": {"artifacts": [{"name": "file", "from": "{{steps.speak.outputs.artifacts.file}}"}]}}
    templates = [steps("speak", HEAR_SPEAK, call("read") | handed), speak, HEAR, read, shell("bye", "true")]
    argo.running(argo.submit(workflow("pod", *templates, onExit="bye")), "speak")
    yield
    argo.release("pod", "speak")
    run = argo.finished("pod")
    assert run.parameters("hear", "inputs") == {"word": "hello"}
    assert argo.logs("pod", "read") == "hello"
    assert run.phases("pod.onExit") == ["Succeeded"]


def pod_that_ends_between_the_controllers(argo: Client) -> Story:
    argo.running(argo.submit(workflow("between", steps("speak", HEAR_SPEAK), SPEAK, HEAR)), "speak")
    yield
    assert argo.finished("between").parameters("hear", "inputs") == {"word": "hello"}


def terminated_pod(argo: Client) -> Story:
    argo.running(argo.submit(workflow("doomed", shell("work", HELD))))
    yield
    argo.cli("terminate", "doomed")
    assert "Terminate" in argo.finished("doomed", "Failed").message
    until("the end of the terminated pod", lambda: argo.pod("doomed")["status"]["phase"] == "Failed")


def daemon(argo: Client) -> Story:
    serve = shell("serve", "trap exit TERM; sleep 9999 & wait", daemon=True)
    main = steps("serve", "gate", call("hear", arguments={"word": "{{steps.serve.ip}}"}))
    argo.running(argo.submit(workflow("daemon", main, serve, GATE, HEAR)), "gate")
    address = argo.pod("daemon", "serve")["status"]["podIP"]
    yield
    assert argo.pod("daemon", "serve")["status"]["phase"] == "Running"
    argo.cli("resume", "daemon")
    run = argo.finished("daemon")
    assert run.parameters("hear", "inputs") == {"word": address}
    assert run.phases("serve") == ["Succeeded"]
    until("the end of the daemon", lambda: argo.pod("daemon", "serve")["status"]["phase"] != "Running")


def suspend(argo: Client) -> Story:
    argo.running(argo.submit(workflow("suspend", steps("gate", "last"), GATE, shell("last", "true"))), "gate")
    yield
    assert argo.get("suspend").phases("gate", "last") == ["Running", None]
    argo.cli("resume", "suspend")
    assert argo.finished("suspend").phases("gate", "last") == ["Succeeded", "Succeeded"]


def held_mutex(argo: Client) -> Story:
    mutex = {"synchronization": {"mutexes": [{"name": "only"}]}}
    instant = {"name": "instant", "suspend": {"duration": "0"}}

    def await_refusal(name: str) -> None:
        argo.until(name, "a wait for the mutex", lambda run: "Waiting for" in reasons(run))

    argo.running(argo.submit(workflow("holder", shell("work", HELD), **mutex)))
    await_refusal(argo.submit(workflow("waiter", instant, **mutex)))
    yield
    await_refusal(argo.submit(workflow("newcomer", instant | mutex)))
    assert not argo.get("waiter").status.get("finishedAt")
    argo.release("holder")
    for name in "holder", "waiter", "newcomer":
        argo.finished(name)


def http_task(argo: Client) -> Story:
    """The old agent answers the request that it has under way, and takes the next from the new controller."""
    url = start_echo_server(argo.namespace, SLOW_SERVER)
    posts = [
        {"name": name, "http": {"method": "POST", "url": url, "body": name, "timeoutSeconds": 3600}}
        for name in ("first", "second")
    ]
    argo.submit(workflow("http", steps("first", "second"), *posts))
    until("the first request", lambda: "asked" in argo.namespace.kubectl("logs", "echo"))
    yield
    argo.namespace.kubectl("exec", "echo", "--", "touch", "/tmp/released")
    nodes = argo.finished("http").nodes
    assert json.loads(nodes["first"]["outputs"]["result"]) == ["first"]
    assert json.loads(nodes["second"]["outputs"]["result"]) == ["first", "second"]


def loop(argo: Client) -> Story:
    """One item is done, one runs, and one has not begun."""
    command = f"if [ {{{{inputs.parameters.word}}}} = b ]; then {HELD}; fi; echo {{{{inputs.parameters.word}}}}"
    each = call("each", arguments={"word": "{{item}}"}, withItems=["a", "b", "c"])
    main = dag(each, call("hear", arguments={"word": "{{tasks.each.outputs.result}}"}, depends="each"), parallelism=1)
    argo.submit(workflow("loop", main, shell("each", command, inputs=inputs("word")), HEAR))
    assert argo.running("loop", "each(1:b)").phases("each(0:a)") == ["Succeeded"]
    assert len(argo.pods("loop")) == 2
    yield
    argo.release("loop", "each(1:b)")
    assert json.loads(argo.finished("loop").parameters("hear", "inputs")["word"]) == ["a", "b", "c"]


def container_set(argo: Client) -> Story:
    """One container is done, one runs, and one waits for it."""
    containers = [
        shell("", "true")["container"] | {"name": "first"},
        SPEAK["container"] | {"name": "main", "dependencies": ["first"]},
        shell("", "true")["container"] | {"name": "last", "dependencies": ["main"]},
    ]
    speak = {"name": "speak", "containerSet": {"containers": containers}, "outputs": SPEAK["outputs"]}
    argo.submit(workflow("set", steps("speak", HEAR_SPEAK), speak, HEAR))
    argo.until("set", "mid-course", lambda run: run.phases("first", "main") == ["Succeeded", "Running"])
    yield
    argo.release("set", "speak")
    run = argo.finished("set")
    assert run.phases("first", "main", "last") == ["Succeeded"] * 3
    assert run.parameters("hear", "inputs") == {"word": "hello"}


def compressed_nodes(argo: Client) -> Story:
    argo.submit(workflow("wide", steps(skipped("many", 4000), "speak", HEAR_SPEAK), GATE, SPEAK, HEAR))
    argo.until("wide", "compressed nodes", stored_in("compressedNodes"))
    until("the running pod", lambda: shown(argo.cli, "wide").phases("speak") == ["Running"], interval=2)
    yield
    argo.release("wide", "speak")
    assert stored_in("compressedNodes")(argo.finished("wide"))
    run = shown(argo.cli, "wide")
    assert run.phases(*(f"many({number}:{number})" for number in range(4000))) == ["Skipped"] * 4000
    assert run.parameters("hear", "inputs") == {"word": "hello"}


def retry_in_backoff(argo: Client) -> Story:
    strategy = {"limit": 1, "backoff": {"duration": f"{BACKOFF_SECONDS}s"}}
    argo.submit(workflow("retry", shell("flaky", "[ {{retries}} = 1 ]", retryStrategy=strategy)))
    argo.until("retry", "the backoff", lambda run: "Backoff" in reasons(run))
    yield
    run = argo.finished("retry")
    assert run.phases("retry(0)", "retry(1)") == ["Failed", "Succeeded"]
    failed = datetime.fromisoformat(run.nodes["retry(0)"]["finishedAt"])
    retried = datetime.fromisoformat(run.nodes["retry(1)"]["startedAt"])
    assert (retried - failed).total_seconds() >= BACKOFF_SECONDS


def ticking_cron(argo: Client) -> Story:
    """Every tick has its workflow, through the handover too."""
    limits = {"successfulJobsHistoryLimit": 1000, "failedJobsHistoryLimit": 1000}
    argo.submit(cron_workflow("ticking", "@every 5s", INSTANT, **limits))
    until("a tick", lambda: status(argo, "ticking").get("succeeded"))
    yield
    now = datetime.now(UTC).timestamp()
    until("a later tick", lambda: max(map(tick_of, children(argo, "ticking"))) > now)
    argo.cli("cron", "suspend", "ticking")
    until("a count of all", lambda: status(argo, "ticking")["succeeded"] == len(children(argo, "ticking")))
    ticks = sorted(map(tick_of, children(argo, "ticking")))
    assert {later - earlier for earlier, later in pairwise(ticks)} == {5}


def forbidding_cron(argo: Client) -> Story:
    argo.submit(cron_workflow("forbidding", "@every 2s", ENDLESS, concurrencyPolicy="Forbid"))
    [first] = until("a tick", lambda: children(argo, "forbidding"))
    argo.running(name := first["metadata"]["name"])
    yield
    assert len(children(argo, "forbidding")) == 1
    argo.cli("resume", name)
    until("the next tick", lambda: len(children(argo, "forbidding")) == 2)
    assert status(argo, "forbidding")["succeeded"] == 1


def cached_step(argo: Client) -> Story:
    memoize = {"key": "word", "cache": {"configMap": {"name": f"{argo.namespace.name}-cache"}}}
    speak = shell("speak", "echo -n hello > /tmp/word", outputs=SPEAK["outputs"], memoize=memoize)
    argo.run(workflow("miss", speak))
    yield
    run = argo.run(workflow("hit", speak))
    assert run.nodes["hit"]["memoizationStatus"]["hit"] and run.parameters("hit") == {"word": "hello"}


def database_locks(argo: Client, database: Server) -> Story:
    """A mutex and a semaphore of one seat each have a holder and a waiter."""
    locks = {
        "mutex": {"mutexes": [{"name": "printer", "database": True}]},
        "seat": {"semaphores": [{"database": {"key": "seats"}}]},
    }

    def holders() -> list[str]:
        return sorted(key.split("/")[1] for [key] in database.query("select workflowkey from sync_state where held"))

    def queue(name: str, lock: Object) -> None:
        argo.submit(workflow(name, ENDLESS, synchronization=lock))
        argo.until(name, "a wait for the lock", lambda run: "Waiting for" in reasons(run))

    for name, lock in locks.items():
        argo.running(argo.submit(workflow(f"{name}-1", ENDLESS, synchronization=lock)))
        queue(f"{name}-2", lock)
        if name == "mutex":
            # The first claim has made the tables.
            database.query(f"insert into sync_limit values ('{argo.namespace.name}/seats', 1)")
    yield
    for name, lock in locks.items():
        queue(f"{name}-3", lock)
    for turn in 1, 2, 3:
        names = [f"{name}-{turn}" for name in locks]
        for name in names:
            argo.running(name)
        assert holders() == names
        for name in names:
            argo.cli("resume", name)
            argo.finished(name)
    until("the release of all", lambda: not holders())


def offloaded_nodes(argo: Client, database: Server) -> Story:
    """Notes that do not compress make the nodes too large for the API server."""
    noted = call("many", "note", {"note": "{{=sprig.randAlphaNum(4000)}}"}, withSequence={"count": 400})
    note = {"name": "note", "suspend": {"duration": "0"}, "inputs": inputs("note")}
    argo.submit(workflow("offloaded", steps(noted, "speak", HEAR_SPEAK), note, SPEAK, HEAR))

    def stored() -> dict[str, Object]:
        version = argo.get("offloaded").status.get("offloadNodeStatusVersion")
        rows = database.query(f"select nodes from argo_workflows where version = '{version}'")
        return {node["displayName"]: node for [nodes] in rows for node in json.loads(nodes).values()}

    before = until("the running pod", lambda: (nodes := stored()).get("speak", {}).get("phase") == "Running" and nodes)
    yield
    argo.release("offloaded", "speak")
    assert stored_in("offloadNodeStatusVersion")(argo.finished("offloaded"))
    after, items = stored(), [f"many({number}:{number})" for number in range(400)]
    assert [after[name]["inputs"] for name in items] == [before[name]["inputs"] for name in items]
    assert after["hear"]["inputs"]["parameters"] == [{"name": "word", "value": "hello"}]


def archive(argo: Client, database: Server) -> Story:
    """One workflow is only in the archive, and the other gets there later."""

    def has_moved(name: str) -> bool:
        rows = database.query(f"select phase from argo_archived_workflows where name = '{name}'")
        return rows == [["Succeeded"]] and not argo.namespace.find("Workflow", name)

    expiring = {"ttlStrategy": {"secondsAfterCompletion": 0}}
    argo.submit(workflow("earlier", INSTANT, **expiring))
    argo.running(argo.submit(workflow("later", ENDLESS, **expiring)))
    until("the first in the archive", lambda: has_moved("earlier"))
    yield
    argo.cli("resume", "later")
    until("the second in the archive", lambda: has_moved("later"))
    place = ["--namespace", argo.namespace.name, "--controller-namespace", argo.instance]
    for name in "earlier", "later":
        done = argosy("why", name, *place, f"--database={database.host}:{database.port}")
        assert done.returncode == 0 and "copy in the archive" in done.stdout, done.stdout + done.stderr
