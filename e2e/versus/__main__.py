"""Measures Argosy, and with --argo a tuned Argo in turn, each run on a new cluster. It needs root.

The exit code is 1 if a workflow's result is wrong, or a target is missed. Shares are judged with --argo at
scale 1, and growth where a larger scale runs beside that.
"""

import argparse
import json
import math
import sys
import time
from dataclasses import asdict
from pathlib import Path

from harness import controller
from harness.files import E2E

from . import chart, lab, report, summary
from .model import ARGO, MAIN, MEASURES, OURS, SCENARIOS, Plan, Run


def scenario(name: str) -> str:
    if name not in SCENARIOS:
        raise argparse.ArgumentTypeError(f"there is no scenario {name}; --help lists them")
    return name


def scales(text: str) -> list[float]:
    found = [float(part) for part in text.split(",")]
    if not all(math.isfinite(scale) and scale > 0 for scale in found):
        raise argparse.ArgumentTypeError("a scale must be above 0")
    return found


def argo_controller(text: str) -> Path:
    path = Path(text).resolve()
    program = path / "workflow-controller" if path.is_dir() else path
    if not program.is_file():
        raise argparse.ArgumentTypeError(f"there is no {program}")
    return program


def parse() -> argparse.Namespace:
    listed = "".join(f"  {name:15}{each.summary}\n" for name, each in SCENARIOS.items())
    scripts = ", ".join(sorted(path.stem for path in (E2E / "benchmarks").glob("*.py")))
    parser = argparse.ArgumentParser(
        prog="cargo xtask bench",
        description=__doc__,
        epilog=f"scenarios:\n{listed}\nThese benchmarks of single parts have options of their own:\n  {scripts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", type=scenario, default=MAIN, metavar="SCENARIO", help="default: the first five")
    add("--argo", type=argo_controller, metavar="PATH", help="a folder with Argo's workflow-controller and argoexec")
    add("--runs", type=int, default=3, metavar="N", help="of each scenario, on each side (default: 3)")
    add("--scale", type=scales, default=[1.0], metavar="X[,X]", help="times the size; 1,10 checks growth (default: 1)")
    add("--json", action="store_true", help="print every run and the summary as JSON")
    add("--chart", type=Path, metavar="FILE", help="draw the targets' measures as SVG")
    add("--from", dest="saved", type=Path, nargs="+", metavar="FILE", help="run nothing: report what --json printed")
    # For xtask, which asks before it builds.
    add("--plan", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.argo and "steps" in options.scenarios and not options.argo.with_name("argoexec").is_file():
        parser.error(f"steps needs a static argoexec beside {options.argo}")
    if options.saved and (options.scenarios is not MAIN or options.argo):
        parser.error("--from reports all that its files hold, and takes neither a scenario nor --argo")
    if options.chart and not options.argo and not options.saved:
        parser.error("--chart needs --argo or --from")
    return options


def plans(options: argparse.Namespace) -> list[Plan]:
    programs = {OURS: controller.our_controller().with_name("argosy"), ARGO: options.argo}
    sides = [(side, str(program)) for side, program in programs.items() if program]
    return [
        Plan(name, side, scale, program)
        for name in options.scenarios
        for scale in options.scale
        for turn in range(options.runs)
        # Each side goes first in turn.
        for side, program in (sides[::-1] if turn % 2 else sides)
    ]


def measured(plan: Plan) -> Run:
    started = time.monotonic()
    run = lab.measure(plan)
    figures = "; ".join(
        f"{MEASURES[key].label} {report.number(value)} {MEASURES[key].unit}" for key, value in run.figures.items()
    )
    took = time.monotonic() - started
    print(f"{summary.title(plan.scenario, plan.scale)}, {plan.side}, in {took:.0f} s: {figures}", file=sys.stderr)
    return run


def measured_until_a_failure(all_plans: list[Plan]) -> tuple[list[Run], SystemExit | None]:
    runs: list[Run] = []
    try:
        runs.extend(map(measured, all_plans))
    except SystemExit as failure:
        return runs, failure
    return runs, None


def saved(path: Path) -> list[Run]:
    try:
        return [Run(**run) for run in json.loads(path.read_text())["runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"cannot read the runs in {path}: {error!r}") from None


def main() -> None:
    options = parse()
    if options.plan:
        return print("nothing" if options.saved else "images" if "steps" in options.scenarios else "binaries")
    runs, failure = [run for path in options.saved or [] for run in saved(path)], None
    if not options.saved:
        runs, failure = measured_until_a_failure(plans(options))
    if not runs:
        raise failure or SystemExit("the files hold no runs")
    summary.origins(runs)
    rows = summary.rows(runs)
    verdicts = summary.verdicts(rows)
    if options.json:
        parts = {"runs": map(asdict, runs), "figures": map(asdict, rows), "targets": map(asdict, verdicts)}
        print(json.dumps({key: list(part) for key, part in parts.items()}, indent=1))
    else:
        print(report.markdown(runs, rows, verdicts))
    if failure:
        raise failure
    if options.chart:
        options.chart.write_text(chart.svg(rows))
    if missed := [verdict.claim for verdict in verdicts if verdict.is_missed()]:
        raise SystemExit("missed: " + "; ".join(missed))
    return None


if __name__ == "__main__":
    main()
