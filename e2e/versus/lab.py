"""Gives each run a cluster of its own, and a process on that cluster's network."""

import json
import subprocess
import sys
from dataclasses import asdict

from harness.files import E2E
from harness.lab import own_lab

from .model import Plan, Run


def measure(plan: Plan) -> Run:
    with own_lab("bench", *([] if plan.scenario == "steps" else ["--api-only"])) as environment:
        inside = [sys.executable, "-m", "versus.run", json.dumps(asdict(plan))]
        done = subprocess.run([E2E / "cluster", "exec", *inside], env=environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"{plan.scenario} failed for {plan.side}")
    return Run(**json.loads(done.stdout))
