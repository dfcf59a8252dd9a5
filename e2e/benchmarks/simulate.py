"""The time that `argosy simulate` takes over a large workflow, from start to exit, with its tree printed.

Every task takes a parameter and gives one. The target is under a second for 10,000 nodes.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from harness import controller
from harness.kube import Object

CLUSTER = "none"

LAYER_WIDTH = 100
TARGET_SECONDS_PER_NODE = 1 / 10_000
WORK = {
    "name": "work",
    "inputs": {"parameters": [{"name": "in"}]},
    "outputs": {"parameters": [{"name": "out", "valueFrom": {"path": "/tmp/out"}}]},
    "container": {"image": "busybox:1.37", "command": ["work", "{{inputs.parameters.in}}"]},
}


def task(name: str, value: str, **fields: object) -> Object:
    return {"name": name, "template": "work", "arguments": {"parameters": [{"name": "in", "value": value}]}, **fields}


def reader(index: int, sources: list[int]) -> Object:
    value = " ".join(f"{{{{tasks.t{source}.outputs.parameters.out}}}}" for source in sources)
    return task(f"t{index}", value, dependencies=[f"t{source}" for source in sources])


def shapes(size: int) -> dict[str, list[Object]]:
    def above(index: int) -> list[int]:
        row, column = divmod(index - LAYER_WIDTH, LAYER_WIDTH)
        return [row * LAYER_WIDTH + each % LAYER_WIDTH for each in (column, column + 1)] if row >= 0 else []

    return {
        "fan-out": [
            task("each", "{{item}}", withSequence={"count": size - 1}),
            task("sum", "{{tasks.each.outputs.parameters.out}}", dependencies=["each"]),
        ],
        "chain": [reader(index, [index - 1] if index else []) for index in range(size)],
        "layers": [reader(index, above(index)) for index in range(size)],
    }


def measure(folder: Path, size: int) -> float:
    command = [str(controller.our_controller().with_name("argosy")), "simulate", "workflow", "--mocks", "mocks"]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True)
    elapsed = time.perf_counter() - start
    if done.returncode != 0 or done.stdout.count("✔".encode()) != size + 1:
        sys.exit(f"the simulation did not succeed with {size} pods:\n{(done.stdout[-2000:] + done.stderr).decode()}")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=10_000, help="pods in each workflow (default: 10000)")
    parser.add_argument("--runs", type=int, default=5, help="runs of each (default: 5)")
    arguments = parser.parse_args()
    size, medians = max(arguments.nodes, 2), []
    print("| Shape | File | Median | Least | Most |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "mocks").write_text(yaml.safe_dump({"mocks": [{"outputs": {"out": "42"}}], "expect": {"pods": size}}))
        for shape, tasks in shapes(size).items():
            spec = {"entrypoint": "main", "templates": [{"name": "main", "dag": {"tasks": tasks}}, WORK]}
            head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": shape}}
            written = (folder / "workflow").write_text(yaml.safe_dump({**head, "spec": spec}))
            times = [measure(folder, size) for _ in range(max(arguments.runs, 1))]
            medians.append(statistics.median(times))
            figures = " | ".join(f"{figure * 1000:,.0f} ms" for figure in (medians[-1], min(times), max(times)))
            print(f"| {shape} | {written / 1024:,.0f} KiB | {figures} |")
    print(f"\nThe target is {size * TARGET_SECONDS_PER_NODE * 1000:,.0f} ms.")
    sys.exit(max(medians) >= size * TARGET_SECONDS_PER_NODE)


if __name__ == "__main__":
    main()
