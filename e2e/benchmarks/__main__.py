"""Runs the benchmark that the first argument names, or else the side-by-side one.

A named benchmark is a module with the members of `Benchmark`. Its docstring is its method, and its `--help`.
"""

import argparse
import subprocess
import sys
from typing import Protocol

from harness import files
from harness.lab import install

from . import (
    answers,
    artifacts,
    crons,
    finished,
    installs,
    lab,
    large,
    lint,
    local,
    replay,
    shards,
    simulate,
    startup,
    ui,
    webhook,
    workers,
)
from .paths import command as paths
from .report import Report, markdown, require_met
from .side_by_side import command as side_by_side


class Benchmark(Protocol):
    # "none", "api" for etcd and an API server, or "full" for a node too.
    CLUSTER: str
    # What xtask builds for it: "argosy" alone, that and the "supervisor" image, or "all" the programs.
    BUILD: str

    def add_options(self, parser: argparse.ArgumentParser) -> None: ...

    def measure(self, options: argparse.Namespace) -> Report: ...


NAMED: dict[str, Benchmark] = {
    "answers": answers,
    "artifacts": artifacts,
    "crons": crons,
    "finished": finished,
    "installs": installs,
    "large": large,
    "lint": lint,
    "local": local,
    "paths": paths,
    "replay": replay,
    "shards": shards,
    "simulate": simulate,
    "startup": startup,
    "ui": ui,
    "webhook": webhook,
    "workers": workers,
}


def run(name: str, arguments: list[str]) -> None:
    benchmark = NAMED[name]
    parser = argparse.ArgumentParser(
        prog=f"cargo xtask bench {name}",
        description=benchmark.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    benchmark.add_options(parser)
    # For xtask, which asks before it builds.
    parser.add_argument("--plan", action="store_true", help=argparse.SUPPRESS)
    # This is the process that was started on the cluster's network.
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.plan:
        print(benchmark.BUILD)
        return
    if benchmark.CLUSTER != "none" and not options.inside:
        for tools in getattr(benchmark, "TOOLS", []):
            subprocess.run([files.E2E / "install", tools], stdout=sys.stderr, check=True)
        done = lab.run("benchmarks", [name, "--inside", *arguments], has_node=benchmark.CLUSTER == "full")
        raise SystemExit(done.returncode)
    if options.inside:
        install()
    report = benchmark.measure(options)
    print(markdown(report))
    require_met(report.verdicts)


def main() -> None:
    arguments = sys.argv[1:]
    if arguments and arguments[0] in NAMED:
        run(arguments[0], arguments[1:])
    else:
        side_by_side.main(arguments, list(NAMED))


if __name__ == "__main__":
    main()
