"""The time that `argosy lint` and `argo lint --offline` take over the same files, from start to exit.

The two take turns, after one run each that warms the page cache. The target is a tenth of Argo's median.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import controller, files

CLUSTER = "none"

TARGET = 10


def measure(command: list[str]) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    # Findings are no fault, but a linter that prints no verdict has given up early.
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{command[0]} did not lint the files:\n{done.stderr}")
    return elapsed * 1000, (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder of workflows, such as Argo's examples")
    parser.add_argument("--runs", type=int, default=21, help="runs of each (default: 21)")
    arguments = parser.parse_args()
    commands = {
        "argo lint --offline": [str(files.TOOLS / "conda/bin/argo"), "lint", "--offline", str(arguments.folder)],
        "argosy lint": [str(controller.our_controller().with_name("argosy")), "lint", str(arguments.folder)],
    }
    rounds = [[measure(command) for command in commands.values()] for _ in range(max(arguments.runs, 1) + 1)][1:]
    print("| Command | Median | Least | Most | CPU |\n|---|---|---|---|---|")
    medians = []
    for label, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        clock, cpu = zip(*runs, strict=True)
        medians.append(statistics.median(clock))
        figures = (medians[-1], min(clock), max(clock), statistics.median(cpu))
        print(f"| `{label}` | " + " | ".join(f"{figure:,.0f} ms" for figure in figures) + " |")
    ratio = medians[0] / medians[1]
    print(f"\nArgosy is {ratio:.1f} times as fast; the target is {TARGET}.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
