"""The ConfigMap is followed live, and a bad one is reported by its key."""

from support import workflow

from harness import kube
from harness.kube import Namespace

INSTANT = {"name": "main", "suspend": {"duration": "0"}}


def defaults(colour):
    return f"metadata: {{labels: {{colour: {colour}}}}}"


def test_a_change_applies_without_a_restart_and_a_bad_one_keeps_the_last_good_settings(argo, own_controller):
    process = own_controller({"workflowDefaults": defaults("red")})

    def colour_after(data, line, times):
        Namespace("argo").patch("ConfigMap", argo.instance, {"data": data})
        kube.until(f"the line {line!r}", lambda: process.has_logged(line, times))
        return argo.run(workflow(f"run-{len(argo.namespace.items('Workflow'))}", INSTANT)).labels["colour"]

    assert argo.run(workflow("first", INSTANT)).labels["colour"] == "red"
    assert colour_after({"workflowDefaults": defaults("green")}, "reloaded the settings", 1) == "green"
    bad = {"workflowDefaults": defaults("blue"), "nodeEvents": "enabled: perhaps"}
    assert colour_after(bad, "keeping the last good settings", 1) == "green"
    assert "nodeEvents.enabled: invalid type" in process.log.read_text()
    assert colour_after({"nodeEvents": None}, "reloaded the settings", 2) == "blue"


def test_a_bad_setting_stops_a_controller_that_is_starting(own_controller):
    process = own_controller({"retentionPolicy": {"failed": -1}})
    assert process.process.wait(kube.TIMEOUT) == 1
    assert "retentionPolicy.failed" in process.tail()
