"""One run, inside a new cluster: takes a Plan as JSON, and prints a Run."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict

from harness import files, kube, simulated
from harness.kube import ApiError

from . import backlog, loads, steps
from .model import Plan, Run
from .sides import HOME, WORK

RUNNERS = {
    "dags": loads.dags,
    "dags-events": loads.dags,
    "dags-takeover": loads.dags,
    "fanout": loads.fanout,
    "chain": loads.chain,
    "pressure": loads.pressure,
    "backlog": loads.backlog,
    "history": loads.backlog,
    "steps": steps.steps,
}


def is_cached(path: str) -> bool:
    """Whether the server has filled its cache of a resource, which it begins at the first request for it."""
    with suppress(ApiError):
        kube.request_text("GET", f"{path}?watch=1&timeoutSeconds=1&labelSelector=none&resourceVersion=0")
        return True
    return False


def install() -> None:
    """What both controllers need. The CRDs are as small as Argo's minimal ones."""
    HOME.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HOME.name}})
    HOME.kubectl("apply", "--server-side", "--validate=false", "--kustomize", files.DEPLOY / "base/crds")
    HOME.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argosy-webhook"}})
    simulated.admit_pods(WORK.name)
    kube.until("the CRDs", lambda: is_cached("/apis/argoproj.io/v1alpha1/workflows"), timeout=900)


def main() -> None:
    plan = Plan(**json.loads(sys.argv[1]))
    if RUNNERS[plan.scenario] is loads.backlog:
        backlog.store(plan)
    install()
    figures, traffic = RUNNERS[plan.scenario](plan)
    print(json.dumps(asdict(Run(plan.scenario, plan.side, plan.scale, figures, traffic))))


if __name__ == "__main__":
    main()
