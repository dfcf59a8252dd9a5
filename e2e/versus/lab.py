"""Gives each run a cluster of its own, and a process on that cluster's network."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from harness.files import E2E

from .model import Plan, Run


def measure(plan: Plan) -> Run:
    # Beside the usual folder, so that a cluster that is kept up there is left alone.
    usual = os.environ.get("LAB_STATE") or f"{tempfile.gettempdir()}/argosy-cluster-{os.getuid()}"
    own = {"LAB_STATE": f"{Path(usual)}-bench", "LAB_ENGINE": "lab", "LAB_OWNER": str(os.getpid())}

    def cluster(*arguments: str) -> str:
        done = subprocess.run([E2E / "cluster", *arguments], env=os.environ | own, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            raise SystemExit(f"{plan.scenario} failed for {plan.side}, in `cluster {arguments[0]}`")
        return done.stdout

    try:
        cluster("up", *([] if plan.scenario == "steps" else ["--api-only"]))
        return Run(**json.loads(cluster("exec", sys.executable, "-m", "versus.run", json.dumps(asdict(plan)))))
    finally:
        cluster("down")
