"""The command line."""

import argparse
import random
import re
from dataclasses import dataclass
from pathlib import Path

from harness.files import E2E

DESCRIPTION = """Runs workflows with locks and CronWorkflows on a real API server, while replicas are killed, paused,
cut off and scaled and the API server restarts. The exit code is 1 if any rule is breached. It needs root."""


@dataclass(frozen=True)
class Options:
    seeds: range
    workflows: int
    lease: int
    evidence: Path
    dev: bool
    # Only check the arguments, and say which binaries to build.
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
    add("--workflows", type=int, default=1000, metavar="N", help="for each seed, besides the crons' (default: 1000)")
    add("--lease", type=int, default=3, metavar="SECONDS", help="longer suits a slower machine (default: 3)")
    kept = E2E.parent / "target/chaos"
    add("--evidence", type=Path, default=kept, metavar="DIR", help="where a failed seed's goes (default: target/chaos)")
    add("--dev", action="store_true", help="use unoptimized binaries")
    add("--plan", action="store_true", help=argparse.SUPPRESS)
    options = Options(**vars(parser.parse_args()))
    if options.workflows < 1 or options.lease < 1:
        parser.error("--workflows and --lease must be at least 1")
    return options
