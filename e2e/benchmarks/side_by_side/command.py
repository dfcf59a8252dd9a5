"""Measures Argosy and, in turn, a tuned Argo and a baseline build, each run on a new cluster. It needs root.

The exit code is 1 if a workflow's result is wrong, or a target is missed. Shares of Argo's figures are judged at
scale 1, and growth where a larger scale runs beside that.
"""

import argparse
import hashlib
import json
import math
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from .. import lab
from ..controllers import ours
from ..options import positive
from ..report import Report, markdown, number, require_met
from . import chart, saved, summary, tables
from .model import ARGO, BASELINE, MAIN, MEASURES, OURS, SCENARIOS, UNTUNED, Plan, Run

RUNS = 3


def scenario(name: str) -> str:
    if name not in SCENARIOS:
        raise argparse.ArgumentTypeError(f"{name} is none of the scenarios {', '.join(SCENARIOS)}")
    return name


def scales(text: str) -> list[float]:
    with suppress(ValueError):
        found = [float(part) for part in text.split(",")]
        if all(math.isfinite(scale) and scale > 0 for scale in found):
            return found
    raise argparse.ArgumentTypeError(f"{text} is not a number above 0, nor several with commas between them")


def argo_controller(text: str) -> Path:
    path = Path(text).resolve()
    program = path / "workflow-controller" if path.is_dir() else path
    if not program.is_file():
        raise argparse.ArgumentTypeError(f"there is no {program}")
    if program.name.startswith("argoexec"):
        raise argparse.ArgumentTypeError(f"{program} is Argo's executor; name its folder, or the workflow-controller")
    return program


def baseline_program(text: str) -> Path:
    program = Path(text).resolve() / "argosy"
    if not program.is_file():
        raise argparse.ArgumentTypeError(f"there is no {program}")
    return program


def parse(arguments: list[str], others: list[str]) -> argparse.Namespace:
    listed = "".join(f"  {name:15}{each.summary}\n" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="cargo xtask bench",
        description=__doc__,
        epilog=f"scenarios:\n{listed}\nThese benchmarks have options of their own:\n  {', '.join(others)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", type=scenario, default=MAIN, metavar="SCENARIO", help="default: the first six")
    add("--argo", type=argo_controller, metavar="PATH", help="a folder with Argo's workflow-controller and argoexec")
    add("--baseline", type=baseline_program, metavar="FOLDER", help="a folder with another build of `argosy`")
    add("--runs", type=positive, default=RUNS, metavar="N", help=f"of each scenario, on each side (default: {RUNS})")
    add("--scale", type=scales, default=[1.0], metavar="X[,X]", help="times the size; 1,10 checks growth (default: 1)")
    add("--json", action="store_true", help="print every run and the summary as JSON")
    add("--chart", type=Path, metavar="FILE", help="draw the main measures as SVG; needs --argo, and scale 1")
    add("--from", dest="saved", type=Path, nargs="+", metavar="FILE", help="run nothing: report what --json printed")
    # For xtask, which asks before it builds.
    add("--plan", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args(arguments)
    if options.argo and has_real_pods(options) and not options.argo.with_name("argoexec").is_file():
        parser.error(f"real pods need a static argoexec beside {options.argo}")
    chosen = options.scenarios is not MAIN or options.argo or options.scale != [1] or options.runs != RUNS
    if options.saved and (chosen or options.baseline):
        parser.error("--from reports all that its files hold, and takes only --json and --chart")
    if options.chart and not options.saved and not (options.argo and 1 in options.scale):
        parser.error("--chart needs --argo at scale 1, or --from")
    if options.chart and (options.chart.is_dir() or not options.chart.parent.is_dir()):
        parser.error(f"--chart needs a file in a folder that exists, and not {options.chart}")
    return options


def has_real_pods(options: argparse.Namespace) -> bool:
    return any(SCENARIOS[name].has_real_pods for name in options.scenarios)


def plans(options: argparse.Namespace) -> list[Plan]:
    programs = {OURS: ours("argosy"), ARGO: options.argo, UNTUNED: options.argo, BASELINE: options.baseline}
    found = []
    for name in options.scenarios:
        # The baseline has no image for real pods. Under the other loads, Argo at its defaults waits for its rate limit.
        absent = BASELINE if SCENARIOS[name].has_real_pods else UNTUNED
        sides = [side for side, program in programs.items() if program and side != absent]
        for scale in options.scale:
            for turn in range(options.runs):
                # Each side goes first in turn.
                first = turn % len(sides)
                found += [Plan(name, side, scale, str(programs[side])) for side in sides[first:] + sides[:first]]
    return found


@cache
def origin(program: Path) -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    digest = hashlib.sha256(program.read_bytes()).hexdigest()[:12]
    return f"SHA-256 {digest}, on {os.cpu_count()} × {next(iter(models), platform.machine())}"


def measured(plan: Plan) -> Run:
    started, arguments = time.monotonic(), [json.dumps(asdict(plan))]
    done = lab.run(
        f"{__package__}.run", arguments, has_node=SCENARIOS[plan.scenario].has_real_pods, stdout=subprocess.PIPE
    )
    if done.returncode:
        raise SystemExit(f"{plan.scenario} failed for {plan.side}")
    run = replace(Run(**json.loads(done.stdout)), origin=origin(Path(plan.program)))
    figures = "; ".join(
        f"{MEASURES[key].label} {number(value)} {MEASURES[key].unit}" for key, value in run.figures.items()
    )
    took = time.monotonic() - started
    print(f"{summary.title(plan.scenario, plan.scale)}, {plan.side}, in {took:.0f} s: {figures}", file=sys.stderr)
    return run


def measured_until_a_failure(all_plans: list[Plan]) -> tuple[list[Run], SystemExit | None]:
    runs: list[Run] = []
    try:
        for place, plan in enumerate(all_plans, 1):
            print(f"Run {place} of {len(all_plans)}: ", end="", file=sys.stderr, flush=True)
            runs.append(measured(plan))
    except SystemExit as failure:
        return runs, failure
    except KeyboardInterrupt:
        return runs, SystemExit(f"stopped after {len(runs)} of {len(all_plans)} runs")
    return runs, None


def main(arguments: list[str], others: list[str]) -> None:
    """`others` are the names of the other benchmarks, for the help."""
    options = parse(arguments, others)
    if options.plan:
        print("nothing" if options.saved else "supervisor" if has_real_pods(options) else "argosy")
        return
    runs, failure = (saved.runs(options.saved), None) if options.saved else measured_until_a_failure(plans(options))
    if not runs:
        raise failure or SystemExit("the files hold no runs")
    summary.origins(runs)
    rows = summary.rows(runs)
    verdicts = summary.verdicts(rows)
    if options.json:
        parts = {"runs": map(asdict, runs), "figures": map(asdict, rows), "targets": map(asdict, verdicts)}
        units = {key: measure.unit for key, measure in MEASURES.items()}
        print(json.dumps({"units": units} | {key: list(part) for key, part in parts.items()}, indent=1))
    else:
        print(markdown(Report(tables.describe(runs, rows), verdicts)))
    if failure:
        raise failure
    if options.chart:
        options.chart.write_text(chart.svg(rows))
    require_met(verdicts)
