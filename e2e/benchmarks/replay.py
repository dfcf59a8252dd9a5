"""The time that `argosy doctor --replay` takes over finished workflows of ten steps, from start to exit.

The workflows are in one file, as `kubectl get workflows -o json` writes it. Each is a copy, under its own name, of a
chain that `argosy simulate` has run, in which every step passes a parameter to the next. One has a planted difference.
The target is under 30 s for 1,000.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.kube import Object

from .controllers import ours
from .options import positive
from .report import Report, Verdict, table
from .simulate import WORK, shapes

CLUSTER = "none"
BUILD = "argosy"

STEPS = 10
NAME = "recorded"
TARGET_SECONDS_PER_WORKFLOW = 0.03


def recordings(folder: Path, count: int) -> list[Object]:
    spec = {"entrypoint": "main", "templates": [{"name": "main", "dag": {"tasks": shapes(STEPS)["chain"]}}, WORK]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": NAME}}
    (folder / "workflow").write_text(json.dumps({**head, "spec": spec}))
    (folder / "mocks").write_text(json.dumps({"mocks": [{"outputs": {"out": "42"}}]}))
    command = [str(ours("argosy")), "simulate", "workflow", "--mocks", "mocks", "--output=json"]
    text = subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL)
    copies = [json.loads(text.replace(NAME, f"{NAME}-{index}")) for index in range(count)]
    step = next(node for node in copies[0]["status"]["nodes"].values() if node["type"] == "Pod")
    step["inputs"]["parameters"][0]["value"] = "planted"
    return copies


def time_of(file: Path, count: int) -> float:
    command = [str(ours("argosy")), "doctor", "--replay", str(file), f"--limit={count}", "--output=json"]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    elapsed = time.perf_counter() - start
    report = json.loads(done.stdout or "{}")
    if (report.get("same"), report.get("different")) != (count - 1, 1):
        sys.exit(f"the replay did not find exactly the planted difference:\n{done.stdout[:2000]}{done.stderr}")
    return elapsed


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workflows", type=positive, default=1000, help="workflows to replay (default: 1000)")
    parser.add_argument("--runs", type=positive, default=3, help="runs (default: 3)")


def measure(options: argparse.Namespace) -> Report:
    count = options.workflows
    with tempfile.TemporaryDirectory() as name:
        file = Path(name) / "workflows.json"
        written = file.write_text(json.dumps({"kind": "List", "items": recordings(Path(name), count)}, indent=4))
        times = [time_of(file, count) for _ in range(options.runs)]
    median = statistics.median(times)
    line = [f"{count:,}", f"{written / 2**20:,.1f} MiB", *(f"{it:.1f} s" for it in (median, min(times), max(times)))]
    verdict = Verdict("time", median, count * TARGET_SECONDS_PER_WORKFLOW, "s")
    return Report([table(["Workflows", "File", "Median", "Least", "Most"], [line])], [verdict])
