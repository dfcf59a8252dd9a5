"""The controllers run split or all in one, and never beside Argo's."""

import pytest
from support import HELD, cron_workflow, finished_workflow, shell, starts, steps, workflow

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


def holder(lease):
    leases = kube.request("GET", HOME.path("Lease", api_version=LEASES))["items"]
    return next((item["spec"]["holderIdentity"] for item in leases if item["metadata"]["name"] == lease), None)


@pytest.mark.alone
def test_moving_between_the_installs_disturbs_no_workflow_and_one_process_plays_every_role(argo):
    templates = steps("first", "second", "third"), shell("first", HELD), shell("second", HELD), shell("third", "true")
    with argo.namespace.history("Pod") as pods:
        argo.submit(workflow("moved", *templates))
        argo.running("moved", "first")
        try:
            [pod] = move_to("all-in-one")
            for lease in ("workflow-controller", "argosy-cron-controller", "argosy-gc-controller"):
                kube.until(f"the Lease {lease}", lambda lease=lease: holder(lease) == pod["metadata"]["name"])
            argo.release("moved", "first")
            argo.running("moved", "second")

            argo.submit(finished_workflow("expired", spec={"ttlStrategy": {"secondsAfterCompletion": 1}}))
            kube.until("the TTL", lambda: not argo.namespace.find("Workflow", "expired"))
            argo.submit(cron_workflow("ticking", "@every 1s", {"name": "main", "suspend": {"duration": "0"}}))
            kube.until(
                "a tick", lambda: argo.namespace.get("CronWorkflow", "ticking").get("status", {}).get("succeeded")
            )
            argo.namespace.delete("CronWorkflow", "ticking")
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
    argos, ours = (f"{name}-{argo.namespace.name}" for name in ("workflow-controller", f"argosy-{program}"))

    def hold(identity):
        # As Argo does, which knows nothing of the mark that one of our controllers left.
        metadata = {"name": argos, "annotations": {"argosy.io/holder": "workflow-controller-of-ours"}}
        spec = {"holderIdentity": identity, "leaseDurationSeconds": 3600}
        HOME.apply({"apiVersion": LEASES, "kind": "Lease", "metadata": metadata, "spec": spec})

    hold("argo")
    election = {"LEADER_ELECTION_DISABLE": "", "LEADER_ELECTION_IDENTITY": "me", "LEADER_ELECTION_RETRY_PERIOD": "1s"}
    part = own_controller(program=program, environment=election)
    kube.until("its standing by", lambda: "standing by" in part.tail())
    assert holder(ours) is None
    hold("workflow-controller-of-ours")
    kube.until("its own Lease", lambda: holder(ours) == "me")
    hold("argo")
    assert part.process.wait(kube.TIMEOUT) != 0
    assert f"the {program} lost the Lease" in part.tail()


def test_a_namespaced_controller_leaves_other_namespaces_alone(argo, own_controller):
    own_controller(flags=["--namespaced", "--managed-namespace", argo.namespace.name])
    elsewhere = workflow(argo.instance, {"name": "main", "suspend": {"duration": "0"}})
    elsewhere["metadata"]["labels"]["workflows.argoproj.io/controller-instanceid"] = argo.instance
    HOME.create(elsewhere)
    argo.run(workflow("served", shell("main", "true")))
    assert "status" not in HOME.get("Workflow", argo.instance)
    HOME.delete("Workflow", argo.instance)
