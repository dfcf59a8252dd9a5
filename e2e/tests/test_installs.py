"""The controllers run split or all in one, and never beside Argo's."""

import pytest
from support import (
    HELD,
    PREFIX,
    assert_crons_and_cleanup_work,
    cron_workflow,
    finished_workflow,
    shell,
    starts,
    steps,
    workflow,
)

from harness import files, kube
from harness.kube import Namespace

HOME = Namespace("argo")
OURS = "app.kubernetes.io/part-of=argosy"
LEASES = "coordination.k8s.io/v1"


def move_to(install):
    """As docs/install.md says. Returns the pods."""
    HOME.kubectl("apply", "--server-side", "-k", files.DEPLOY / "overlays" / install)
    HOME.kubectl("rollout", "status", "deployment", f"--selector={OURS}", "--timeout=3m")
    if install == "all-in-one":
        HOME.kubectl("delete", "deployment", "cron-controller", "gc-controller", "webhook")
    count = len(HOME.items("Deployment", OURS))
    return kube.until("the old pods' end", lambda: len(pods := HOME.items("Pod", OURS)) == count and pods)


def holder(name):
    return (lease := HOME.find("Lease", name)) and lease["spec"]["holderIdentity"]


def members(part):
    """The identities of the installed replicas that have joined this part's group."""
    leases = HOME.items("Lease", f"argosy.io/group={part},!{PREFIX}controller-instanceid")
    return [item["spec"]["holderIdentity"] for item in leases if "argosy.io/report" in item["metadata"]["annotations"]]


@pytest.mark.alone
def test_moving_between_the_installs_disturbs_no_workflow_and_one_process_plays_every_role(argo):
    templates = steps("first", "second", "third"), shell("first", HELD), shell("second", HELD), shell("third", "true")
    with argo.namespace.history("Pod") as pods:
        argo.submit(workflow("moved", *templates))
        argo.running("moved", "first")
        try:
            [pod] = move_to("all-in-one")
            for part in ("workflow-controller", "cron-controller", "gc-controller"):
                kube.until(f"its being the only {part}", lambda part=part: members(part) == [pod["metadata"]["name"]])
            assert holder("workflow-controller") == "argosy"
            argo.release("moved", "first")
            argo.running("moved", "second")

            assert_crons_and_cleanup_work(argo)
            path = argo.namespace.path("Workflow") + "?dryRun=All"
            probe = workflow("stamped", shell("main", "true"))
            kube.until(
                "a stamp", lambda: "argosy.io/bucket" in kube.request("POST", path, probe)["metadata"].get("labels", {})
            )
        finally:
            assert len(move_to("split")) == 4
        argo.release("moved", "second")
        argo.finished("moved")
        assert starts(pods) == {"moved[0].first": 1, "moved[1].second": 1, "moved[2].third": 1}


@pytest.mark.parametrize("program", ["cron-controller", "gc-controller"])
def test_a_part_acts_only_while_argo_does_not_hold_its_lease(argo, own_controller, program):
    lease = f"workflow-controller-{argo.namespace.name}"

    def hold(identity):
        spec = {"holderIdentity": identity, "leaseDurationSeconds": 3600}
        HOME.apply({"apiVersion": LEASES, "kind": "Lease", "metadata": {"name": lease}, "spec": spec})

    def has_acted():
        if program == "cron-controller":
            return argo.namespace.items("Workflow", PREFIX + "cron-workflow")
        return not argo.namespace.find("Workflow", "expired")

    argo.instance = argo.namespace.name
    argo.submit(cron_workflow("ticking", "@every 1s", {"name": "main", "suspend": {}}))
    argo.submit(finished_workflow("expired", spec={"ttlStrategy": {"secondsAfterCompletion": 1}}))
    hold("argo")
    election = {"LEADER_ELECTION_DISABLE": "", "LEADER_ELECTION_IDENTITY": "me", "LEADER_ELECTION_RETRY_PERIOD": "1s"}
    part = own_controller(program=program, environment=election)
    kube.until("its standing by", lambda: part.has_logged("standing by", 1))
    assert holder(lease) == "argo" and not has_acted()
    hold("")
    kube.until("its work", has_acted)
    assert holder(lease) == "argosy"
    hold("argo")
    assert part.process.wait(kube.TIMEOUT) != 0
    assert "lost the Lease" in part.tail()


def test_a_namespaced_controller_leaves_other_namespaces_alone(argo, own_controller):
    own_controller(flags=["--namespaced", "--managed-namespace", argo.namespace.name])
    elsewhere = workflow(argo.instance, {"name": "main", "suspend": {"duration": "0"}})
    elsewhere["metadata"]["labels"]["workflows.argoproj.io/controller-instanceid"] = argo.instance
    HOME.create(elsewhere)
    argo.run(workflow("served", shell("main", "true")))
    assert "status" not in HOME.get("Workflow", argo.instance)
    HOME.delete("Workflow", argo.instance)
