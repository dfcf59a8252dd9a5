"""Runs workflows under one controller in a namespace of its own, and keeps the workflows and pods that result."""

import hashlib
import json
import subprocess
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import files
from .controller import Controller, config_map, free_port, init_setting
from .kube import ApiError, Namespace, Object, until


@dataclass
class Job:
    """One Workflow of one file."""

    label: str
    workflow: Object
    library: list[Object]
    # Changes with the file's content, so that a recording of an older file is not used.
    key: str

    @property
    def name(self) -> str:
        return str(self.workflow["metadata"]["name"])


def jobs(path: Path) -> list[Job]:
    objects = files.documents(path)
    workflows = files.workflows(objects)
    found = []
    for index, workflow in enumerate(workflows):
        key = hashlib.sha256(json.dumps([objects, index], sort_keys=True).encode()).hexdigest()
        # Node IDs hash the workflow's name, so both sides and every run need the same one. The vowel keeps the
        # ending from looking like one that Kubernetes drew at random; the cut keeps the name within 63 characters.
        metadata = workflow["metadata"]
        metadata.setdefault("name", f"{metadata.pop('generateName', 'workflow-')[:58]}a{key[:4]}")
        metadata.get("labels", {}).pop("workflows.argoproj.io/controller-instanceid", None)
        label = path.name if len(workflows) == 1 else f"{path.name}#{index + 1}"
        found.append(Job(label, workflow, files.library(objects), key[:12]))
    return found


def waits_for_a_person(workflow: Object) -> bool:
    """Whether the workflow, or a step of it, is suspended with no duration."""
    status = workflow.get("status") or {}
    spec = status.get("storedWorkflowTemplateSpec") or workflow["spec"]
    templates = [*spec.get("templates", []), *status.get("storedTemplates", {}).values()]
    timed = {template.get("name") for template in templates if (template.get("suspend") or {}).get("duration")}
    return bool(workflow["spec"].get("suspend")) or any(
        (node.get("type"), node.get("phase")) == ("Suspend", "Running")
        and (node.get("templateName") or node.get("templateRef", {}).get("template")) not in timed
        for node in status.get("nodes", {}).values()
    )


class Side:
    def __init__(self, namespace: Namespace, controller: Controller, pods: list[Object]) -> None:
        self.namespace, self.controller, self.pods = namespace, controller, pods
        self.names: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.closed = False

    def run(self, job: Job, timeout: float) -> Object:
        """The workflow as it ended, or as it was when time ran out, and each of its pods as it was created."""
        with self.names[job.name]:
            # Another file's workflow may have had the name.
            until(f"the deletion of {job.name}", lambda: not self.namespace.find("Workflow", job.name))
            try:
                for item in job.library:
                    self.namespace.apply(item)
                uid = self.namespace.create(job.workflow)["metadata"]["uid"]
            except ApiError as refusal:
                return {"refused": str(refusal)}
            try:
                workflow, timed_out = until(job.name, lambda: self.advance(job.name), timeout, interval=1), False
            except TimeoutError:
                workflow, timed_out = self.namespace.get("Workflow", job.name), True
            self.namespace.delete("Workflow", job.name, propagationPolicy="Foreground")
        pods: Object = {}
        for pod in list(self.pods):
            if any(owner["uid"] == uid for owner in pod["metadata"].get("ownerReferences", [])):
                pods.setdefault(pod["metadata"]["name"], pod)
        for item in (workflow, *pods.values()):
            item["metadata"].pop("managedFields", None)
        return {"workflow": workflow, "pods": pods, "timedOut": timed_out}

    def advance(self, name: str) -> Object | None:
        """The workflow if it can go no further. One that waits for a person is resumed."""
        if self.closed:
            raise InterruptedError("the comparison was stopped")
        self.controller.check()
        workflow = self.namespace.get("Workflow", name)
        if (workflow.get("status") or {}).get("finishedAt"):
            return workflow
        if waits_for_a_person(workflow):
            resume = ["argo", "--namespace", self.namespace.name, "resume", name]
            # It fails where a person must supply a value.
            if subprocess.run(resume, capture_output=True, check=False).returncode:
                return workflow
        return None


@contextmanager
def side(name: str, controller: Controller, library: list[Object], initless: bool) -> Iterator[Side]:
    """Starts the controller for a new namespace, which holds the fixtures and the library."""
    namespace = Namespace(name)
    namespace.delete("Namespace", name)
    until(f"the deletion of namespace {name}", lambda: not namespace.find("Namespace", name))
    namespace.establish()
    with ExitStack() as stack:
        stack.callback(namespace.delete, "Namespace", name)
        settings: Object = {"metricsConfig": {"port": free_port()}}
        # An older Argo does not start if its settings have a key that it does not know.
        if initless:
            settings["initlessPod"] = {"enabled": True}
        namespace.apply(config_map("workflow-controller-configmap", settings))
        # So that our pods can be compared with Argo's.
        namespace.apply(init_setting())
        for item in files.documents(files.E2E / "fixtures.yaml") + library:
            namespace.apply(item)
        controller.arguments += ["--namespaced", "--namespace", name]
        controller.start()
        stack.callback(controller.kill)
        running = Side(namespace, controller, stack.enter_context(namespace.history("Pod")))
        try:
            yield running
        finally:
            running.closed = True
