"""Locks, caches, references, cleanup and more: Argosy at two sizes, and a tuned Argo at the smaller.

  semaphore     one loop, each step of which takes a semaphore of 20
  mutexes       workflows of five steps in a row. Each step takes a mutex, which ten steps share
  cache-misses  one loop of memoized steps, 200 at a time, that fills an empty cache
  cache-hits    the same loop on a full cache. Its CPU runs until the time of every hit is stored
  references    a DAG of 20 rows, each task of which has a `templateRef` to a WorkflowTemplate of its own
  http          one loop of HTTP templates of 1 KB, in the agent's pod, on a server that answers at once
  resource      one loop of resource templates, four at a time. Each creates a ConfigMap and checks a condition
  archive       finished ten-task workflows appear at once, and are archived in PostgreSQL
  ttl           the same workflows, whose time to live has run out, are deleted
  restart       the controller is stopped while every workflow has a running pod, and a tenth of those pods end. Time
                runs from its start until their workflows have run one more step and ended, and CPU until it is at rest
  why, doctor   the command, among finished workflows, a fifth as many that wait for one mutex, and a fiftieth as many
                templates. `why` is asked about the last waiter. Argo has neither command

`http` and `resource` have real pods, with each side's own executor. The others share a cluster without a node, whose
simulated pods take 0.1 to 0.5 s. Each figure is of one run, on an emptied namespace and a new controller that has
already run one workflow. Argosy has its default settings. Argo is tuned as in the side-by-side benchmark, and has
node events on too. Every result is checked, and so is that no lock had too many holders.

Time runs from the first workflow's creation to the last one's end. CPU is the controller's or the command's. Argosy's
goes on until every pod is labelled and every task result is deleted, and Argo's does not. Growth is the CPU for each
item at the larger size, against that at the smaller.

A path meets its targets if it takes at most half of Argo's time or half of its CPU, and its growth is at most 1.5. The
API server's growth is shown, and not judged.
"""

import argparse
import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import lab
from ..controllers import ours
from ..options import positive
from ..report import Report, Verdict, number, table
from .catalog import PATHS
from .stage import Cost, Trial

# It starts its own, with a node and without.
CLUSTER = "none"
BUILD = "supervisor"

SHARE, GROWTH = 0.5, 1.5


def path(name: str) -> str:
    if name not in PATHS:
        raise argparse.ArgumentTypeError(f"{name} is none of the paths {', '.join(PATHS)}")
    return name


def argo_controller(folder: str) -> Path:
    program = Path(folder, "workflow-controller").resolve()
    if not program.is_file():
        raise argparse.ArgumentTypeError(f"there is no {program}")
    return program


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=path, default=list(PATHS), metavar="PATH", help="default: all")
    add("--argo", type=argo_controller, metavar="FOLDER", help="a folder with Argo's workflow-controller and argoexec")
    add("--percent", type=positive, default=100, metavar="N", help="of the usual sizes (default: 100)")
    add("--times", type=positive, default=10, metavar="N", help="the larger size; 1 leaves it out (default: 10)")


@dataclass
class Row:
    small: Trial
    large: Trial | None
    argo: Trial | None

    def trials(self) -> list[Trial]:
        return [trial for trial in (self.small, self.argo, self.large) if trial]


def plan(name: str, options: argparse.Namespace) -> Row:
    items, argosy = max(PATHS[name].items * options.percent // 100, 2), str(ours("argosy"))
    return Row(
        Trial(name, items, argosy, is_argo=False),
        Trial(name, items * options.times, argosy, is_argo=False) if options.times > 1 else None,
        Trial(name, items, str(options.argo), is_argo=True) if options.argo and PATHS[name].is_in_argo else None,
    )


def run(trials: list[Trial]) -> tuple[dict[Trial | None, Cost], list[str]]:
    """The costs of those that succeeded, and what went wrong with the others."""
    costs: dict[Trial | None, Cost] = {}
    errors = []
    for has_node in (False, True):
        if not (together := [trial for trial in trials if PATHS[trial.path].has_node == has_node]):
            continue
        arguments = [json.dumps(list(map(asdict, together)))]
        done = lab.run("benchmarks.paths.run", arguments, has_node=has_node, stdout=subprocess.PIPE)
        outcomes = iter(json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{"))
        for trial in together:
            outcome = next(outcomes, {"error": "it did not run to its end"})
            if "error" in outcome:
                side = "Argo" if trial.is_argo else "Argosy"
                errors.append(f"`{trial.path}` failed on {side} at {trial.items:,}: {outcome['error']}")
            else:
                costs[trial] = Cost(**outcome)
    return costs, errors


def judge(row: Row, costs: dict[Trial | None, Cost]) -> tuple[list[str], bool]:
    """A line of the table, and whether a target was missed."""
    small, large, argo = (costs.get(trial) for trial in (row.small, row.large, row.argo))
    growths, misses = ["", ""], []
    if small and argo and min(small.wall / argo.wall, small.cpu / argo.cpu) > SHARE:
        misses.append("against Argo")
    if small and large and row.large:
        times = row.large.items / row.small.items
        growth = large.cpu / small.cpu / times
        growths = [f"{growth:.2f}", f"{large.api_cpu / small.api_cpu / times:.2f}"]
        misses += ["growth"] if growth > GROWTH else []

    def seconds(cost: Cost | None) -> list[str]:
        return [f"{number(cost.wall)} s", f"{number(cost.cpu)} s"] if cost else ["", ""]

    (time, cpu), (argo_time, argo_cpu) = seconds(small), seconds(argo)
    is_judged = (argo or large) and all(trial in costs for trial in row.trials())
    verdict = "no: " + ", ".join(misses) if misses else "yes" if is_judged else "not judged"
    size = f"{row.small.items:,} {PATHS[row.small.path].unit}"
    line = [f"`{row.small.path}`", size, time, argo_time, cpu, argo_cpu, *seconds(large), *growths, verdict]
    return line, bool(misses)


def measure(options: argparse.Namespace) -> Report:
    rows = [plan(name, options) for name in dict.fromkeys(options.paths)]
    needs_executor = any(row.argo and PATHS[row.argo.path].has_node for row in rows)
    if needs_executor and not (executor := options.argo.with_name("argoexec")).is_file():
        raise SystemExit(f"there is no {executor}")
    costs, errors = run([trial for row in rows for trial in row.trials()])
    judged = [judge(row, costs) for row in rows]
    heads = ["Path", "Size", "Time", "Argo's", "CPU", "Argo's", f"Time × {options.times}", f"CPU × {options.times}"]
    heads += ["Growth", "API server's", "Met"]
    verdicts = [
        Verdict("paths that miss a target", sum(is_missed for _, is_missed in judged), 0, "paths"),
        Verdict("runs that failed", len(errors), 0, "runs"),
    ]
    return Report([table(heads, [line for line, _ in judged]), *errors], verdicts)
