"""One run, inside a new cluster: takes a Plan as JSON, and prints a Run."""

import json
import sys
from dataclasses import asdict

from harness.lab import install

from . import backlog, loads, steps
from .model import Plan, Run

RUNNERS = {
    "dags": loads.dags,
    "dags-takeover": loads.dags,
    "fanout": loads.fanout,
    "chain": loads.chain,
    "pressure": loads.pressure,
    "backlog": loads.backlog,
    "history": loads.backlog,
    "steps": steps.steps,
    "wide": steps.wide,
}


def main() -> None:
    plan = Plan(**json.loads(sys.argv[1]))
    if RUNNERS[plan.scenario] is loads.backlog:
        backlog.store(plan)
    install()
    figures, traffic = RUNNERS[plan.scenario](plan)
    print(json.dumps(asdict(Run(plan.scenario, plan.side, plan.scale, figures, traffic))))


if __name__ == "__main__":
    main()
