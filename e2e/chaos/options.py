"""The command line."""

import argparse
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.files import E2E

DESCRIPTION = """Runs workflows with locks and CronWorkflows on a real API server, while replicas are killed, paused,
cut off and scaled and the API server restarts. With --real, the pods are real, and it is they and their node that are
disrupted. The exit code is 1 if any rule is breached. It needs root."""
SIMULATED_DEFAULTS: dict[str, Any] = {"workflows": 1000, "lease": 3}
REAL_DEFAULTS: dict[str, Any] = {"steps": 100, "pooled": False}


@dataclass(frozen=True)
class Options:
    seeds: range
    real: bool
    pooled: bool
    steps: int
    workflows: int
    lease: int
    evidence: Path
    dev: bool
    # Only check the arguments, and say what to build.
    plan: bool


def seeds(text: str) -> range:
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not found or not (chosen := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError(f"{text} is neither a number nor a range such as 1-20")
    return chosen


def parse() -> Options:
    parser = argparse.ArgumentParser(prog="cargo xtask chaos", description=DESCRIPTION)
    add, any_seed = parser.add_argument, str(random.randrange(1_000_000))
    add("--seed", "--seeds", dest="seeds", type=seeds, default=any_seed, metavar="N[-M]", help="default: a random one")
    add("--real", action="store_true", help="use real kubelets, our containers and MinIO, and disrupt the pods")
    add("--pooled", action="store_true", default=None, help="with --real: run the steps on worker pools")
    add("--steps", type=int, metavar="N", help="with --real: at least so many for each seed (default: 100)")
    add("--workflows", type=int, metavar="N", help="for each seed, besides the crons' (default: 1000)")
    add("--lease", type=int, metavar="SECONDS", help="longer suits a slower machine (default: 3)")
    kept = E2E.parent / "target/chaos"
    add("--evidence", type=Path, default=kept, metavar="DIR", help="where a failed seed's goes (default: target/chaos)")
    add("--dev", action="store_true", help="use unoptimized binaries")
    add("--plan", action="store_true", help=argparse.SUPPRESS)
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    for name in given.keys() & (SIMULATED_DEFAULTS if given["real"] else REAL_DEFAULTS):
        parser.error(f"--{name} {'does not go with' if given['real'] else 'needs'} --real")
    options = Options(**(SIMULATED_DEFAULTS | REAL_DEFAULTS | given))
    if min(options.steps, options.workflows, options.lease) < 1:
        parser.error("--steps, --workflows and --lease must be at least 1")
    return options
