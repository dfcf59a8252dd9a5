"""What a step costs on a worker pool, beside Temporal and beside pods, on the lab's kubelet with default settings.

Every step is `sh -c`, with one input and one output. A time runs from the first workflow's creation to the last one's
end. The pool is warm: a loop has run on it just before. A DAG has four layers, of 1, 4, 4 and 1 steps.

Temporal is its development server, in memory and with its rate limits lifted, and one worker of its Python SDK that
runs the same command in 16 threads. Its loop is cut into workflows of 250, because of its limits on one workflow.

The cold start is a loop of 100 with no worker up, against the same loop as pods. That loop also gives the API server's
CPU for a pod. An idle worker's memory is the anonymous memory of our processes in it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import controller, databases, files, kube
from harness.kube import Object
from harness.simulated import PREFIX, create_all

from . import memory
from .controllers import configure, ours, running
from .lab import HOME, WORK, allow_workflows, load_supervisor
from .large import stored_nodes
from .meters import cpu_seconds, server_pid
from .options import positive
from .report import Report, Verdict, number, table
from .workflows import expect

CLUSTER = "full"
BUILD = "supervisor"
# For `e2e/install`. The lab has no route out, so this comes before it starts.
TOOLS = ["temporal"]

COLD_STEPS = 100
LAYERS = [1, 4, 4, 1]
TEMPORAL = files.TOOLS / "temporal"
# The dynamic settings that limit the rate of a development server.
RATE_LIMITS = [
    *(f"frontend.{name}" for name in ("rps", "namespaceRPS", "namespaceCount")),
    *(f"{service}.persistenceMaxQPS" for service in ("frontend", "history", "matching")),
    *(f"history.{name}ProcessorMaxPollRPS" for name in ("transfer", "timer", "visibility")),
    "history.rps",
    "matching.rps",
]
WORK_TEMPLATE = {
    "name": "work",
    "inputs": {"parameters": [{"name": "item"}]},
    "outputs": {"parameters": [{"name": "out", "valueFrom": {"path": "/tmp/out"}}]},
    "container": {
        "image": "busybox:1.37",
        "command": ["sh", "-c", 'echo "$0" > "$1"', "{{inputs.parameters.item}}", "/tmp/out"],
    },
}


def task(name: str, item: str, **fields: object) -> Object:
    return {"name": name, "template": "work", "arguments": {"parameters": [{"name": "item", "value": item}]}, **fields}


def layers(widths: list[int]) -> list[Object]:
    tasks, above = [], list[str]()
    for depth, width in enumerate(widths):
        item = "{{tasks." + above[0] + ".outputs.parameters.out}}" if above else "first"
        names = [f"t{depth}-{place}" for place in range(width)]
        tasks += [task(name, item, dependencies=above) for name in names]
        above = names
    return tasks


def loop(size: int) -> list[Object]:
    return [task("each", "{{item}}", withSequence={"count": size})]


def seconds_of(
    database: databases.Server, tasks: list[Object], steps: int, *, copies: int = 1, is_pooled: bool = True
) -> float:
    batch = uuid.uuid4().hex[:8]
    templates: list[Object] = [
        {"name": "main", "dag": {"tasks": tasks}},
        WORK_TEMPLATE | ({"pool": {}} if is_pooled else {}),
    ]
    head = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "spec": {"entrypoint": "main", "templates": templates},
    }
    manifests = [
        head | {"metadata": {"name": f"w{batch}-{copy}", "labels": {"batch": batch}}} for copy in range(copies)
    ]
    selector = f"batch={batch},{PREFIX}completed=true"
    with WORK.history("Workflow", selector) as finished:
        began = time.perf_counter()
        create_all([(WORK.name, manifest) for manifest in manifests])
        kube.until(
            "the workflows", lambda: len({one["metadata"]["name"] for one in list(finished)}) == copies, 1800, 0.005
        )
        elapsed = time.perf_counter() - began
    for one in finished:
        status = one["status"]
        expect((status["phase"], status["progress"]), ("Succeeded", f"{steps}/{steps}"), "a workflow's end")
        check_outputs(one, database)
    expect(bool(WORK.items("Pod", f"{PREFIX}workflow=w{batch}-0")), not is_pooled, "whether steps had pods")
    return elapsed


def check_outputs(finished: Object, database: databases.Server) -> None:
    nodes = json.loads(stored_nodes(finished, database)[1])
    for node in (node for node in nodes.values() if node["type"] == "Pod"):
        given, made = (node[side]["parameters"][0]["value"] for side in ("inputs", "outputs"))
        expect(made, given, f"the output of {node['name']}")


def idle_mib() -> float:
    """For each worker of the lab, from the processes that run our two programs."""
    total, workers = 0, 0
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_bytes().split(b"\0")
            is_ours = (folder / "cgroup").read_text().count(lab_cgroup()) and words[1:2] in ([b"steps"], [b"worker"])
            with (folder / "status").open("rb") as status:
                sample = memory.sample(status) if is_ours else None
        except OSError:
            continue
        if sample:
            total += sample.anonymous
            workers += words[1] == b"steps"
    return total / 1024 / workers


def lab_cgroup() -> str:
    """That of the lab's processes, under which its pods are."""
    lines = Path(f"/proc/{server_pid('kubelet')}/cgroup").read_text().splitlines()
    return next(line for line in lines if ":memory:" in line).split("/")[1]


@contextmanager
def temporal() -> Iterator[list[str | Path]]:
    """Gives the command that runs a load."""
    port = controller.free_port()
    lifted = [word for name in RATE_LIMITS for word in ("--dynamic-config-value", f"{name}=1000000")]
    server: list[str | Path] = [
        TEMPORAL / "bin/temporal",
        "server",
        "start-dev",
        "--headless",
        "--ip=127.0.0.1",
        f"--port={port}",
        *lifted,
    ]
    peer: list[str | Path] = [
        sys.executable,
        "-I",
        Path(__file__).with_name("temporal_peer.py"),
        f"127.0.0.1:{port}",
    ]
    health: list[str | Path] = [
        TEMPORAL / "bin/temporal",
        "operator",
        "namespace",
        "list",
        f"--address=127.0.0.1:{port}",
    ]
    with ExitStack() as stack, tempfile.TemporaryFile() as log:
        for command in (server, [*peer, "worker", "0"]):
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
            kube.until("Temporal", lambda: subprocess.run(health, capture_output=True).returncode == 0)
        yield peer


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--chain", type=positive, default=200, help="steps of the chain (default: 200)")
    parser.add_argument("--loop", type=positive, default=10_000, help="items of the loop (default: 10000)")
    parser.add_argument("--dags", type=positive, default=200, help="DAGs at once (default: 200)")
    parser.add_argument(
        "--scale", type=positive, default=10, help="a second loop is so many times as large; 1 for none (default: 10)"
    )
    parser.add_argument("--alone", action="store_true", help="leave out Temporal, and the loop of pods")


def measure(options: argparse.Namespace) -> Report:
    load_supervisor()
    allow_workflows()
    api, dag_steps = server_pid("kube-apiserver"), sum(LAYERS)
    sizes = {"chain": options.chain, "loop": options.loop, "dags": options.dags * dag_steps}
    arguments = ["controllers", "--namespace=argo", "--executor-image", controller.SUPERVISOR_IMAGE]
    lines, verdicts, seconds = [], [], {}

    def note(load: str, runner: str, steps: int, elapsed: float, api_seconds: float | None = None) -> float:
        api_ms = "" if api_seconds is None else f"{number(1000 * api_seconds / steps)} ms"
        lines.append(
            [
                load,
                runner,
                f"{number(elapsed)} s",
                f"{number(1000 * elapsed / steps)} ms",
                number(steps / elapsed),
                api_ms,
            ]
        )
        print(*lines[-1], sep=" | ", file=sys.stderr)
        return elapsed / steps

    def timed(
        load: str, tasks: list[Object], steps: int, copies: int = 1, is_pooled: bool = True
    ) -> tuple[float, float]:
        """The seconds for each step, and those of the API server's CPU."""
        before = cpu_seconds(api)
        elapsed = seconds_of(database, tasks, steps, copies=copies, is_pooled=is_pooled)
        used, runner = cpu_seconds(api) - before, "workers" if is_pooled else "pods"
        return note(load, runner, steps * copies, elapsed, used), used / steps / copies

    titles = {
        "chain": f"chain of {options.chain:,}",
        "loop": f"loop of {options.loop:,}",
        "dags": f"{options.dags:,} DAGs",
    }
    with databases.started("postgresql") as database:
        HOME.apply(database.secret())
        configure({"persistence": {"nodeStatusOffLoad": True, **database.settings()}})
        with running(ours("argosy"), arguments):
            # It pulls the image, and waits for the controller's start.
            seconds_of(database, loop(1), 1, is_pooled=False)
            cold, _ = timed(f"loop of {COLD_STEPS}, from no pool", loop(COLD_STEPS), COLD_STEPS)
            seconds_of(database, loop(options.loop), options.loop)
            kube.until("the workers", lambda: all(pod["status"]["phase"] != "Pending" for pod in WORK.items("Pod")))
            seconds["chain"], _ = timed(titles["chain"], layers([1] * options.chain), options.chain)
            seconds["loop"], api_for_step = timed(titles["loop"], loop(options.loop), options.loop)
            seconds["dags"], _ = timed(titles["dags"], layers(LAYERS), dag_steps, options.dags)
            verdicts.append(Verdict("our processes in an idle worker", idle_mib(), 20, "MiB"))
            if options.scale > 1:
                size = options.loop * options.scale
                large, _ = timed(f"loop of {size:,}", loop(size), size)
                verdicts.append(Verdict(f"a step at {options.scale} times the loop", large / seconds["loop"], 1.5))
            if not options.alone:
                as_pod, api_for_pod = timed(f"loop of {COLD_STEPS}", loop(COLD_STEPS), COLD_STEPS, is_pooled=False)
                verdicts.append(
                    Verdict("the API server's CPU for a step, against a pod", api_for_step / api_for_pod, 1 / 10)
                )
                verdicts.append(Verdict("the time from no pool, against pods", cold / as_pod, 1 / 5))
    if not options.alone:
        WORK.kubectl("delete", "pods", "--all")
        with temporal() as peer:
            subprocess.run([*peer, "loop", "200"], check=True, stdout=subprocess.DEVNULL)
            for load, share in {"chain": 1 / 5, "loop": 1 / 3, "dags": 1 / 2}.items():
                elapsed = float(subprocess.check_output([*peer, load, str(getattr(options, load))]))
                theirs = note(titles[load], "Temporal", sizes[load], elapsed)
                verdicts.append(Verdict(f"{titles[load]}: the time, against Temporal", seconds[load] / theirs, share))
    return Report(
        [table(["Load", "On", "Time", "A step", "Steps a second", "API server's CPU for a step"], lines)], verdicts
    )
