"""Mutexes, semaphores and parallelism. A Suspend node holds a limit as well as a pod does, and costs nothing."""

import pytest
from support import HELD, Run, shell, workflow

from harness.kube import until

MUTEX = {"synchronization": {"mutexes": [{"name": "printer"}]}}
SEMAPHORE = {"synchronization": {"semaphores": [{"configMapKeyRef": {"name": "limits", "key": "seats"}}]}}
PATIENT = {"podSpecPatch": '{"terminationGracePeriodSeconds": 600}'}

# The controller's settings, what each workflow's spec and template ask for, the limit, and its name in messages.
LIMITS = {
    "workflow-mutex": ({}, MUTEX, {}, 1, "Mutex/printer"),
    "template-mutex": ({}, {}, MUTEX, 1, "Mutex/printer"),
    "semaphore": ({}, SEMAPHORE, {}, 2, "ConfigMap/limits/seats"),
    "parallelism": ({"parallelism": 2}, {}, {}, 2, "parallelism"),
    "namespace-parallelism": ({"namespaceParallelism": 1}, {}, {}, 1, "parallelism"),
}


def reasons(run):
    return " ".join([run.message, *(node.get("message", "") for node in run.nodes.values())])


def holds(run):
    return run.phases(run.object["metadata"]["name"]) == ["Running"]


@pytest.mark.parametrize("kind", LIMITS)
def test_a_limit_is_never_exceeded_and_never_leaks(argo, own_controller, kind):
    settings, spec, template, limit, limit_name = LIMITS[kind]
    argo.config_map("limits", {"seats": "2"})
    controller = own_controller(settings)

    def submit(name, **more):
        return argo.submit(workflow(name, {"name": "hold", "suspend": {}, **template}, **spec, **more))

    def waits(name, **more):
        return argo.until(submit(name, **more), "a reason for waiting", lambda run: limit_name in reasons(run))

    with argo.namespace.history("Workflow") as versions:
        holders = [submit(f"holder-{number}") for number in range(limit)]
        for holder in holders:
            argo.running(holder)
        reason = reasons(waits("patient"))
        assert all(holder in reason for holder in holders), reason
        assert "Place in queue: 1" in reason
        assert "Place in queue: 1" in reasons(waits("urgent", priority=10))
        assert "Place in queue: 3" in reasons(waits("waiting-last", priority=-1))

        # The holder is deleted, and the waiter of highest priority follows it.
        argo.namespace.delete("Workflow", holders[0])
        argo.running("urgent")

        # The holder fails.
        argo.namespace.patch("Workflow", "urgent", {"spec": {"shutdown": "Terminate"}})
        argo.finished("urgent", "Failed")
        argo.running("patient")

        # The holder is deleted while no controller is there to see it.
        controller.kill()
        argo.namespace.delete("Workflow", "patient")
        controller.start()
        argo.running("waiting-last")

    order = list(dict.fromkeys(version["metadata"]["name"] for version in versions if holds(Run(version))))
    assert order[limit : limit + 2] == ["urgent", "patient"]
    holding = set()
    for run in map(Run, versions):
        name = run.object["metadata"]["name"]
        is_deleted = "deletionTimestamp" in run.object["metadata"]
        holding = holding | {name} if holds(run) and not is_deleted else holding - {name}
        assert len(holding) <= limit, holding


def test_raising_a_semaphores_limit_admits_a_waiter(argo):
    argo.config_map("limits", {"seats": "1"})
    argo.running(argo.submit(workflow("first", {"name": "hold", "suspend": {}}, **SEMAPHORE)))
    argo.submit(workflow("second", {"name": "hold", "suspend": {}}, **SEMAPHORE))
    argo.until("second", "a reason for waiting", lambda run: "ConfigMap/limits/seats" in reasons(run))
    argo.config_map("limits", {"seats": "2"})
    argo.running("second")


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_a_deleted_workflow_holds_its_lock_until_its_pod_has_stopped(argo, cascade):
    argo.running(argo.submit(workflow("stubborn", shell("work", f"trap '' TERM; {HELD}"), **MUTEX, **PATIENT)))
    argo.submit(workflow("next", {"name": "hold", "suspend": {}}, **MUTEX))
    argo.until("next", "a reason for waiting", lambda run: "Mutex/printer" in reasons(run))
    argo.namespace.delete("Workflow", "stubborn", propagationPolicy=cascade)
    until("the pod's deletion", lambda: "deletionTimestamp" in argo.pod("stubborn")["metadata"])
    argo.submit(workflow("later", {"name": "hold", "suspend": {}}, priority=-1, **MUTEX))
    assert "/stubborn" in reasons(argo.until("later", "a reason for waiting", lambda run: "Held by" in reasons(run)))
    argo.release("stubborn")
    argo.running("next")
