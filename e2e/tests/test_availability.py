"""The operator's `availability` settings: placement and disruption budgets for every workflow's pods."""

import json
from collections.abc import Callable, Iterator

import pytest
from support import HELD, PREFIX, Client, shell, steps, workflow

from harness import kube
from harness.controller import Controller
from harness.kube import Namespace, Object

SAME_TEMPLATE = {PREFIX + "workflow": "{{workflow.name}}", "argosy.io/template": "{{template.name}}"}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": SAME_TEMPLATE}}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SETTINGS = {
    "workflowPods": {
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
        "podDisruptionBudget": {"minAvailable": 9999},
    },
    "daemonPods": {
        "affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": APART}]}},
        "podDisruptionBudget": {"minAvailable": 1},
    },
}


@pytest.fixture
def configure(argo: Client) -> Iterator[Callable[[Object], str]]:
    """Writes the settings to a ConfigMap of this test's own, and gives its name."""
    home, name = Namespace("argo"), f"{argo.namespace.name}-argosy"

    def write(settings: Object) -> str:
        data = {"availability": json.dumps(settings)}
        home.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        return name

    yield write
    home.delete("ConfigMap", name)


def test_pods_are_placed_and_kept_from_eviction_until_the_workflow_ends(
    argo: Client, own_controller: Callable[..., Controller], configure: Callable[[Object], str]
) -> None:
    process = own_controller(flags=["--argosy-configmap", configure(SETTINGS)])
    argo.submit(workflow("job", steps("db", "work"), shell("db", "sleep 600", daemon=True), shell("work", HELD)))
    uid = argo.running("job", "work").object["metadata"]["uid"]
    daemon, step = argo.pod("job", "db"), argo.pod("job", "work")

    [term] = daemon["spec"]["affinity"]["podAntiAffinity"][PREFERRED]
    wanted = {PREFIX + "workflow": "job", "argosy.io/template": "db"}
    assert term["podAffinityTerm"]["labelSelector"]["matchLabels"] == wanted
    assert wanted.items() <= daemon["metadata"]["labels"].items()
    [spread] = step["spec"]["topologySpreadConstraints"]
    assert spread["labelSelector"]["matchLabels"].items() <= step["metadata"]["labels"].items()
    assert "affinity" not in step["spec"]

    def counts() -> list[tuple[int, int]]:
        budgets = argo.namespace.items("PodDisruptionBudget")
        assert all(budget["metadata"]["ownerReferences"][0]["uid"] == uid for budget in budgets)
        return sorted((budget["spec"]["minAvailable"], budget["status"]["currentHealthy"]) for budget in budgets)

    kube.until("each budget to count its pod", lambda: counts() == [(1, 1), (9999, 1)])
    for name in (daemon["metadata"]["name"], step["metadata"]["name"]):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        with pytest.raises(kube.ApiError, match="would violate the pod's disruption budget"):
            kube.request("POST", argo.namespace.path("Pod", f"{name}/eviction"), eviction)

    configure({"daemonPods": {"affinity": {"podAntiAfinity": {}}}})
    kube.until("a report", lambda: process.has_logged("availability.daemonPods.affinity.podAntiAfinity: unknown", 1))
    # A controller that never saw the settings still finds the budgets.
    configure({})
    process.kill()
    process.start()
    argo.release("job", "work")
    argo.finished("job")
    assert not argo.namespace.items("PodDisruptionBudget")


def test_a_change_reaches_the_next_workflow_unless_that_has_its_own_settings(
    argo: Client, own_controller: Callable[..., Controller], configure: Callable[[Object], str]
) -> None:
    process = own_controller(flags=["--argosy-configmap", configure({})])
    argo.run(workflow("before", {"name": "main", "suspend": {"duration": "0"}}))
    configure({"workflowPods": SETTINGS["daemonPods"]})
    kube.until("the reload", lambda: process.has_logged("reloaded the settings", 1))
    own = {"affinity": {}, "podDisruptionBudget": {"minAvailable": 7}}
    for name, fields in [("plain", {}), ("own", own)]:
        argo.submit(workflow(name, shell("main", "true"), schedulerName="none", **fields))
    assert "podAntiAffinity" in argo.pod("plain")["spec"]["affinity"]
    assert argo.pod("own")["spec"]["affinity"] == {}
    budgets = argo.namespace.items("PodDisruptionBudget")
    found = [(budget["metadata"]["labels"][PREFIX + "workflow"], budget["spec"]["minAvailable"]) for budget in budgets]
    assert sorted(found) == [("own", 7), ("plain", 1)]
