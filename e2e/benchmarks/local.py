"""What a step costs under `argosy run`, beside the same command without it, and under kfp.local.

Every step is `sh -c` with nothing to do. A time is the whole command's, from start to exit, and the sides take turns.
kfp.local's subprocess runner gets an empty component and no virtual environment, and its time leaves out its start.
The engines are those of `e2e/engine`, which needs root, and have the image already.

The targets: with --host, under 10 ms for a step of a chain, a fifth of kfp.local's time, and a loop in twice the time
of `xargs -P`; in a container, 1.2 times the engine's own `run --rm`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import files
from harness.kube import Object

from .controllers import ours
from .options import positive
from .report import Report, Verdict, number, table

CLUSTER = "none"
BUILD = "argosy"

TARGET_STEP_MS = 10
TARGET_SHARE_OF_KFP = 1 / 5
TARGET_TIMES_XARGS = 2
TARGET_TIMES_BARE = 1.2
ENGINES = ["docker", "podman"]
IMAGE = "docker.io/library/busybox:1.37"
# The item follows, as $0.
COMMAND = ["sh", "-c", 'true "$0"']
WORK = {
    "name": "work",
    "inputs": {"parameters": [{"name": "item"}]},
    "container": {"image": IMAGE, "command": [*COMMAND, "{{inputs.parameters.item}}"]},
}
KFP_STEPS = 10
KFP_CHAIN = f"""import pathlib, time
from kfp import dsl, local

local.init(runner=local.SubprocessRunner(use_venv=False))

@dsl.component(base_image="python:3.11", install_kfp_package=False)
def work(item: int):
    pass

@dsl.pipeline
def chain():
    last = work(item=0)
    for item in range(1, {KFP_STEPS}):
        last = work(item=item).after(last)

start = time.perf_counter()
chain()
pathlib.Path("seconds").write_text(str(time.perf_counter() - start))
"""

# Milliseconds for each step, in each run.
Times = list[float]


def seconds_of(command: list[str], folder: str | None = None, given: str = "") -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)
    elapsed = time.perf_counter() - start
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return elapsed


def step(name: str, item: str, **fields: object) -> Object:
    return {"name": name, "template": "work", "arguments": {"parameters": [{"name": "item", "value": item}]}, **fields}


def argosy(steps: list[Object], pods: int, *flags: str) -> float:
    spec = {"entrypoint": "main", "templates": [{"name": "main", "steps": [[each] for each in steps]}, WORK]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "bench"}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workflow.json").write_text(json.dumps({**head, "spec": spec}))
        elapsed = seconds_of([str(ours("argosy").resolve()), "run", "workflow.json", "--home=home", *flags], folder)
        [kept] = Path(folder).glob("home/runs/*/workflow.json")
        if (progress := json.loads(kept.read_text())["status"]["progress"]) != f"{pods}/{pods}":
            sys.exit(f"the run finished {progress} steps, not {pods}")
    return 1000 * elapsed / pods


def chain(size: int, *flags: str) -> float:
    return argosy([step(f"s{index}", str(index)) for index in range(size)], size, *flags)


def loop(size: int, jobs: int) -> float:
    return argosy([step("each", "{{item}}", withSequence={"count": size})], size, "--host", f"--jobs={jobs}")


def xargs(size: int, jobs: int) -> float:
    items = "\n".join(map(str, range(size)))
    return 1000 * seconds_of(["xargs", "-P", str(jobs), "-n", "1", *COMMAND], given=items) / size


def kfp() -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chain.py").write_text(KFP_CHAIN)
        seconds_of([str(files.TOOLS / "kfp/bin/python"), "chain.py"], folder)
        return 1000 * float(Path(folder, "seconds").read_text()) / KFP_STEPS


def in_turns(runs: int, *sides: Callable[[], float]) -> list[Times]:
    rounds = [[side() for side in sides] for _ in range(runs)]
    return [list(times) for times in zip(*rounds, strict=True)]


def beside_engine(engine: str, size: int, runs: int) -> list[Times]:
    """Ours and the engine's own client's. This runs under `e2e/engine`."""

    def bare(steps: int) -> float:
        return 1000 * statistics.mean(seconds_of([engine, "run", "--rm", IMAGE, *COMMAND, "0"]) for _ in range(steps))

    # It pulls the image.
    bare(1)
    return in_turns(runs, lambda: chain(size), lambda: bare(size))


def in_containers(engine: str, size: int, runs: int) -> list[Times]:
    inside = [sys.executable, "-m", __name__, engine, str(size), str(runs)]
    done = subprocess.run([files.E2E / "engine", engine, *inside], stdout=subprocess.PIPE)
    if done.returncode != 0:
        sys.exit(f"the runs on {engine} failed")
    return list(json.loads(done.stdout))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--chain", type=positive, default=200, help="steps of the chain with --host (default: 200)")
    parser.add_argument("--loop", type=positive, default=5000, help="items of the loop (default: 5000)")
    parser.add_argument(
        "--containers", type=positive, default=20, help="steps of the chain in containers (default: 20)"
    )
    parser.add_argument("--jobs", type=positive, default=os.cpu_count(), help="items at a time (default: the cores)")
    parser.add_argument("--runs", type=positive, default=5, help="runs of each (default: 5)")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=ENGINES, help="none, to run without root")


def measure(options: argparse.Namespace) -> Report:
    for tools in ["kfp", "engines"] if options.engines else ["kfp"]:
        if subprocess.run([files.E2E / "install", tools], stdout=sys.stderr).returncode != 0:
            sys.exit(f"cannot install {tools}")
    lines = []

    def median(load: str, runner: str, times: Times) -> float:
        middle = statistics.median(times)
        figures = [f"{number(figure)} ms" for figure in (middle, min(times), max(times))]
        lines.append([load, runner, *figures, number(1000 / middle)])
        return middle

    own, theirs = in_turns(options.runs, lambda: chain(options.chain, "--host"), kfp)
    step_ms = median(f"chain of {options.chain:,}", "`argosy run --host`", own)
    kfp_ms = median(f"chain of {KFP_STEPS}", "kfp.local", theirs)
    verdicts = [
        Verdict("`--host`: a step of a chain", step_ms, TARGET_STEP_MS, "ms"),
        Verdict("`--host`: a step, as a share of kfp.local's", step_ms / kfp_ms, TARGET_SHARE_OF_KFP),
    ]

    size, jobs = options.loop, options.jobs
    own, theirs = in_turns(options.runs, lambda: loop(size, jobs), lambda: xargs(size, jobs))
    load = f"loop of {size:,}, {jobs} at a time"
    ratio = median(load, "`argosy run --host`", own) / median(load, "`xargs -P`", theirs)
    verdicts.append(Verdict("`--host`: a loop's time, against `xargs -P`", ratio, TARGET_TIMES_XARGS))

    for engine in options.engines:
        own, theirs = in_containers(engine, options.containers, options.runs)
        load = f"chain of {options.containers:,}"
        ratio = median(load, f"`argosy run` on {engine}", own) / median(load, f"`{engine} run --rm`", theirs)
        verdicts.append(Verdict(f"{engine}: a step, against `{engine} run --rm`", ratio, TARGET_TIMES_BARE))
    return Report([table(["Load", "Runner", "A step, median", "Least", "Most", "Steps a second"], lines)], verdicts)


if __name__ == "__main__":
    print(json.dumps(beside_engine(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
