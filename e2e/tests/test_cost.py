"""`argosy cost` adds up what pods have requested, also once they and their workflows are gone."""

import csv
import json

import pytest
from command import argosy
from support import HELD, call, shell, steps, workflow

from harness import kube

ASKS = {"resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}}
QUICK, SLOW = shell("quick", "true", container=ASKS), shell("slow", "sleep 2", container=ASKS)


def cost(argo, *flags, exit_code=0):
    done = argosy("cost", "--namespace", argo.namespace.name, *flags)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def rows(argo, *flags):
    return {"/".join(row["key"]): row for row in json.loads(cost(argo, *flags, "-o=json"))["rows"]}


def test_a_short_step_counts_and_its_start_is_apart_from_its_work(argo):
    pooled = QUICK | {"name": "pooled", "metadata": {"annotations": {"argosy.io/worker-pool": "true"}}}
    main = steps(call("quick", withItems=[1, 2]), "slow", "pooled")
    argo.run(workflow("etl", main, QUICK, SLOW, pooled, podGC={"strategy": "OnPodCompletion"}))
    kube.until("the pods' deletion", lambda: not argo.pods("etl"))
    found = rows(argo, "etl", "--price=cpu=3600")
    assert {step: (row["pods"], row["estimatedPods"]) for step, row in found.items()} == {
        "quick": (2, 0),
        "slow": (1, 0),
        "pooled": (1, 0),
    }
    for row in found.values():
        work, start = row["work"], row["podStart"]
        assert work["cpuCoreSeconds"] == pytest.approx(0.05 * work["seconds"]) and work["seconds"] > 0
        assert start["memoryGiBSeconds"] == pytest.approx(start["seconds"] / 16)
        assert row["cost"] == pytest.approx(work["cpuCoreSeconds"] + start["cpuCoreSeconds"])
    assert found["slow"]["work"]["seconds"] >= 2 and found["pooled"]["podStart"]["seconds"] == 0
    assert "POD START" in cost(argo, "etl") and "4 pods of 1 workflow" in cost(argo, "etl")


def test_a_step_that_is_at_work_counts_so_far(argo):
    argo.running(argo.submit(workflow("live", shell("held", HELD, container=ASKS))))
    row = kube.until(
        "some work", lambda: next((it for it in rows(argo, "live").values() if it["work"]["seconds"]), None)
    )
    assert row["estimatedPods"] == 0 and row["work"]["cpuCoreSeconds"] > 0


def test_a_workflow_counts_once_whether_it_is_live_archived_or_both(argo, own_controller, database):
    settings = {"persistence": database.settings() | {"archive": True}}
    own_controller(settings)
    argo.run(workflow("gone", QUICK, labels={"team": "a"}, ttlStrategy={"secondsAfterCompletion": 0}))
    argo.run(workflow("both", QUICK, labels={"team": "b"}))
    own_controller(settings, program="gc-controller")
    kube.until("the archive", lambda: len(database.query("select name from argo_archived_workflows")) == 2)
    kube.until("the deletion", lambda: not argo.namespace.find("Workflow", "gone"))

    unreachable = ["--configmap", argo.instance]
    flags = [*unreachable, f"--database={database.host}:{database.port}"]
    table = csv.DictReader(cost(argo, *flags, "--by=label:team,template", "--since=yesterday", "-o=csv").splitlines())
    assert sorted((row["label:team"], row["template"], row["pods"]) for row in table) == [
        ("a", "quick", "1"),
        ("b", "quick", "1"),
    ]
    assert list(rows(argo, *flags, "--by=workflow", "--selector=team!=b")) == ["gone"]
    assert list(rows(argo, *flags, "gone")) == ["quick"] and rows(argo, *flags, "--until=2020-01-01") == {}
    assert "did not count the archive" in cost(argo, *unreachable, exit_code=1)
    assert "in the archive" in argosy("why", "gone", "--namespace", argo.namespace.name, *flags).stdout
