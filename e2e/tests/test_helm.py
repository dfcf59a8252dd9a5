"""Two images are all that changes in Argo's Helm chart. ARGO_CHART names a folder that holds the chart."""

import pytest
from chart import OUR_IMAGES, Release, needs_chart
from support import HELD, Client, assert_crons_and_cleanup_work, shell, workflow

from harness import controller, installs, kube

# The rights of Argo's controller, which are fewer than ours: one Lease, no WebSocket to a pod, no patch of a result.
ARGOS_RIGHTS = [
    ("", "pods", "create get list watch update patch delete"),
    ("", "pods/exec events", "create"),
    ("", "configmaps", "get list watch"),
    ("", "serviceaccounts", "get list"),
    ("argoproj.io", "workflows workflowtasksets workflowartifactgctasks", "create get list watch update patch delete"),
    ("argoproj.io", "cronworkflows", "get list watch update patch delete"),
    ("argoproj.io", "workflowtemplates", "get list watch"),
    ("argoproj.io", "workflowtaskresults", "list watch deletecollection"),
    ("coordination.k8s.io", "leases", "create"),
]


def assert_every_role_is_played(client, home):
    client.submit(workflow("terminated", shell("main", HELD), terminationGracePeriodSeconds=3600))
    once = {"mutexes": [{"name": "once"}]}
    run = client.run(workflow("swapped", shell("main", "true"), synchronization=once))
    assert "argosy.io/bucket" in run.labels
    assert client.pod("swapped")["spec"]["containers"][0]["image"] == controller.SUPERVISOR_IMAGE
    assert_crons_and_cleanup_work(client)

    client.execute("terminated", "", "true")
    client.cli("terminate", "terminated")
    client.finished("terminated", "Failed")
    kube.until("the signal", lambda: client.pod("terminated")["status"]["phase"] == "Failed")
    assert "deleting a pod to stop it" not in installs.logs(home)

    [notice] = [line for line in installs.logs(home).splitlines() if "no meaning here" in line]
    assert "--gloglevel" in notice and "--workflow-workers" in notice
    [refusal] = installs.refusals(home)
    assert "the webhook is off" in refusal


def test_called_by_argos_name_it_plays_every_role_with_argos_rights(home):
    name = {"name": "argo", "namespace": home.name}
    rules = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in ARGOS_RIGHTS]
    lease = {"resourceNames": [f"workflow-controller-{home.name}"], "verbs": ["get", "watch", "update", "patch"]}
    container = {
        "name": "controller",
        "image": "localhost/argosy/argosy:dev",
        "command": ["workflow-controller"],
        "args": ["--configmap", "argo", "--gloglevel", "0", "--workflow-workers", "32", "--namespaced"],
    }
    labels = {"app": "argo"}
    template = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": "argo", "containers": [container]}}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": name}
    binding = {"roleRef": {"kind": "Role", "name": "argo"}, "subjects": [{"kind": "ServiceAccount", **name}]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    for item in [
        controller.config_map("argo", {"instanceID": home.name}),
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": name},
        {**rbac, "kind": "Role", "rules": [*rules, rules[-1] | lease]},
        {**rbac, "kind": "RoleBinding", **binding},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": name, "spec": spec},
    ]:
        home.create(item)
    client = Client(home, home.name)
    client.grant("workflow-role")
    assert_every_role_is_played(client, home)
    assert home.get("Lease", lease["resourceNames"][0])["spec"]["holderIdentity"].startswith("argosy-")
    version = home.kubectl("exec", "deployment/argo", "--", "workflow-controller", "version", "--short")
    assert version.startswith("workflow-controller: v")


@needs_chart
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_chart_works_with_our_images(argo, home, tmp_path, replicas):
    release = Release(home, tmp_path, replicas)
    release.upgrade(OUR_IMAGES)
    try:
        installs.await_rollouts(home)
        argo.instance = home.name
        if replicas == 1:
            assert_every_role_is_played(argo, home)
        else:
            assert_a_standby_takes_over(argo, home)
    finally:
        release.helm("uninstall")


def assert_a_standby_takes_over(client, home):
    client.submit(workflow("passed-on", shell("main", HELD)))
    client.running("passed-on")
    leader = home.get("Lease", f"workflow-controller-{home.name}")["spec"]["holderIdentity"]
    kube.until("a standby", lambda: "standing by" in installs.logs(home))
    home.delete("Pod", leader)
    kube.until("the leader's end", lambda: not home.find("Pod", leader))
    client.release("passed-on")
    client.finished("passed-on")
