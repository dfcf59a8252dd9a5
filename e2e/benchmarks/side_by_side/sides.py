"""How each side's controller is started."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from harness import controller
from harness.kube import Object

from ..controllers import Measured, configure, running
from ..lab import HOME
from .model import ARGO, UNTUNED, Plan

# The best that were found on two cores. A shorter requeue time hands off sooner, but costs CPU and time under load.
ARGO_FLAGS = ["--workflow-workers=32", "--pod-cleanup-workers=32", "--workflow-ttl-workers=16"]


def started(plan: Plan, settings: Object) -> AbstractContextManager[Measured]:
    configure(settings)
    program = Path(plan.program)
    common = ["--kubeconfig", os.environ["KUBECONFIG"], "-n", HOME.name, "--loglevel", "error", "--executor-image"]
    if plan.side == ARGO:
        return running(program, [*common, controller.ARGO_EXECUTOR_IMAGE, *ARGO_FLAGS], controller.ARGO_TUNING)
    if plan.side == UNTUNED:
        return running(program, [*common, controller.ARGO_EXECUTOR_IMAGE])
    return running(program, ["controllers", *common, controller.SUPERVISOR_IMAGE], {"LEADER_ELECTION_DISABLE": "false"})
