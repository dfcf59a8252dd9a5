"""The controller dies, the API server goes away, a pod is deleted."""

import random
import time

import pytest
from support import HELD, call, dag, from_file, inputs, shell, starts, steps, workflow

from harness import kube

NUMBER = {"parameters": [from_file("number", "/tmp/number")]}


def pipeline():
    """A fan-out over a result, a retried task, their join, and an exit handler."""
    joined = {
        "squares": "{{tasks.square.outputs.parameters.number}}",
        "tries": "{{tasks.flaky.outputs.parameters.number}}",
    }
    return workflow(
        "pipeline",
        dag(
            "list",
            call("square", arguments={"n": "{{item}}"}, withParam="{{tasks.list.outputs.result}}", depends="list"),
            "flaky",
            call("join", arguments=joined, depends="square && flaky"),
        ),
        shell("list", "echo [2,3]"),
        shell("square", "n={{inputs.parameters.n}}; expr $n \\* $n > /tmp/number", inputs=inputs("n"), outputs=NUMBER),
        shell(
            "flaky", "echo {{retries}} > /tmp/number; [ {{retries}} = 1 ]", retryStrategy={"limit": 3}, outputs=NUMBER
        ),
        shell("join", "true", inputs=inputs("squares", "tries")),
        shell("report", "true"),
        onExit="report",
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_killing_the_controller_at_any_point_changes_no_result_and_starts_no_step_twice(argo, own_controller, seed):
    chance, controller, kills = random.Random(seed), own_controller(), 0
    with argo.namespace.history("Pod") as pods, argo.namespace.history("Workflow") as versions:

        def has_ended():
            return any((version.get("status") or {}).get("finishedAt") for version in list(versions))

        argo.submit(pipeline())
        while not has_ended():
            # Just after a change is when the controller is in the middle of something.
            target = len(pods) + len(versions) + chance.randint(1, 4)
            kube.until("a change", lambda at=target: len(pods) + len(versions) >= at or has_ended(), interval=0.005)
            time.sleep(chance.uniform(0, 0.03))
            controller.check()
            controller.kill()
            kills += 1
            time.sleep(chance.choice([0, 0, 0, 1.5]))
            controller.start()
        run = argo.finished("pipeline")
        nodes = ["list", "square(0:2)", "square(1:3)", "flaky(0)", "flaky(1)", "join", "onExit"]
        assert starts(pods) == {f"pipeline.{node}": 1 for node in nodes}
    assert kills >= 3
    assert run.phases("flaky(0)", "flaky(1)", "pipeline.onExit") == ["Failed", "Succeeded", "Succeeded"]
    assert run.parameters("join", "inputs") == {"squares": '["4","9"]', "tries": "1"}


def test_nothing_is_lost_while_the_api_server_is_unreachable(argo, own_controller, link):
    own_controller(server=link.url)
    second = call("second", arguments={"word": "{{steps.first.outputs.result}}"})
    templates = shell("first", f"{HELD}; echo survived"), shell("second", "true", inputs=inputs("word"))
    with argo.namespace.history("Pod") as pods:
        argo.submit(workflow("before", steps("first", second), *templates))
        argo.running("before", "first")
        link.cut()
        argo.submit(workflow("during", shell("main", "true")))
        argo.release("before", "first")
        kube.until("the end of the pod", lambda: argo.pod("before", "first")["status"]["phase"] == "Succeeded")
        kube.until("the controller's retries", lambda: link.refused >= 5)
        assert argo.get("during").phase == ""
        link.mend()
        assert argo.finished("before").parameters("second", "inputs") == {"word": "survived"}
        argo.finished("during")
        assert starts(pods) == {"before[0].first": 1, "before[1].second": 1, "during": 1}


def test_a_deleted_pod_ends_its_attempt_and_the_retry_goes_on(argo):
    main = shell("main", "[ {{retries}} = 1 ] || sleep 3600", retryStrategy={"limit": 1, "retryPolicy": "Always"})
    argo.submit(workflow("evicted", main))
    argo.running("evicted", "evicted(0)")
    [pod] = argo.pods("evicted")
    argo.namespace.delete("Pod", pod["metadata"]["name"], gracePeriodSeconds=0)
    run = argo.finished("evicted")
    assert run.phases("evicted(0)", "evicted(1)") == ["Error", "Succeeded"]
    assert run.nodes["evicted(0)"]["message"] == "pod deleted"
