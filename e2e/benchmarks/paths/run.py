"""Trials, inside one cluster: takes them as JSON, and prints a line of JSON for each, with its cost or its error."""

import json
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

from harness import controller, history, kube
from harness.kube import Object
from harness.lab import install

from .. import lab
from ..lab import WORK
from . import real
from .catalog import PATHS
from .stage import Trial

ARGO_KINDS = ("workflows", "workflowtemplates", "workflowtaskresults", "workflowtasksets")


def clear(has_node: bool) -> None:
    """Removes what the last trial left, and waits until the API server has seen that."""
    folders = ["events", *(f"argoproj.io/{kind}" for kind in ARGO_KINDS), *([] if has_node else ["pods"])]
    for folder in folders:
        history.erase(f"/registry/{folder}/{WORK.name}/")
    if has_node:
        kube.request("DELETE", f"{WORK.path('Pod')}?gracePeriodSeconds=1")
    kube.until("an empty namespace", lambda: not WORK.items("Pod") and not WORK.items("Workflow"))


def attempt(trial: Trial) -> Object:
    """A trial that fails does not cost the others their figures."""
    try:
        return asdict(PATHS[trial.path].measure(trial))
    except Exception as error:
        traceback.print_exc()
        return {"error": str(error)}


def main() -> None:
    trials = [Trial(**each) for each in json.loads(sys.argv[1])]
    has_node = PATHS[trials[0].path].has_node
    install()
    if has_node:
        real.allow()
        lab.load_supervisor()
        for program in {trial.program for trial in trials if trial.is_argo}:
            controller.load_argo_executor(Path(program).with_name("argoexec"))
    for trial in trials:
        clear(has_node)
        # In a process of its own, which takes its threads and watches with it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            outcome = pool.submit(attempt, trial).result()
        print(f"{trial.path}, {trial.items:,} on {Path(trial.program).name}: {outcome}", file=sys.stderr)
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
