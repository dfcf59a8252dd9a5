"""A workflow that asks for too much memory or CPU harms no other."""

import json
import urllib.request

import pytest
from support import HELD, call, inputs, shell, steps, workflow

from harness import kube

LIMIT = 512 << 20
STARTS = "argosy.io/unfinished-starts"
NAP = {"name": "nap", "inputs": inputs("p"), "suspend": {"duration": "0"}}
# Each of these is within an expression's limits, and takes a million steps.
SUM = "{{=sum(1..500, sum(1..500, # * 2))}}"


def loop(name, count, value, **parameters):
    main = steps(call("each", "nap", {"p": value}, withSequence={"count": str(count)}))
    arguments = {"parameters": [{"name": key, "value": text} for key, text in parameters.items()]}
    return workflow(name, main, NAP, shell("bye", "true"), arguments=arguments)


def large_loop(name):
    return loop(name, 2000, "{{workflow.parameters.half}}" * 2, half="x" * 500_000)


def recursion(name, depth, value):
    arguments = {"n": "{{=asInt(inputs.parameters.n) - 1}}", "p": value}
    calls = [call(side, "split", arguments, when="{{inputs.parameters.n}} > 0") for side in "ab"]
    split = {"name": "split", "inputs": inputs("n", "p"), "steps": [calls]}
    return workflow(name, steps(call("split", arguments={"n": str(depth), "p": "x"})), split, shell("bye", "true"))


def doubling(name):
    return recursion(name, 22, "{{inputs.parameters.p}}" * 2)


def deep(name):
    return recursion(name, 30, "x")


def small(name="small"):
    return workflow(name, {"name": "main", "suspend": {"duration": "0"}})


def starts(argo, name):
    return argo.get(name).object["metadata"].get("annotations", {}).get(STARTS)


@pytest.fixture
def controller(own_controller):
    process = own_controller(environment={"ARGOSY_MEMORY_LIMIT": str(LIMIT)})
    yield process
    assert process.peak_bytes() < LIMIT


# `deep` takes half a minute of CPU, which a busy machine may not give it in time.
@pytest.mark.parametrize("make", [large_loop, doubling, pytest.param(deep, marks=pytest.mark.alone)])
def test_a_workflow_that_grows_without_end_runs_its_exit_handler_and_ends_in_error(argo, controller, make):
    manifest = make("large")
    manifest["spec"]["onExit"] = "bye"
    argo.submit(manifest)
    argo.run(small())
    run = argo.finished("large", "Error")
    assert run.message.startswith("resource limit exceeded: ") and " MiB" in run.message
    assert run.phases("large.onExit") == ["Succeeded"]


def test_several_such_workflows_at_once_fit_in_the_controllers_memory(argo, controller):
    names = [argo.submit(make(f"large-{number}")) for number, make in enumerate([large_loop, doubling] * 4)]
    argo.run(small())
    for name in names:
        assert argo.finished(name, "Error").message.startswith("resource limit exceeded: ")


def test_loops_that_index_into_a_large_parameter_succeed(argo, controller):
    files = json.dumps([{"id": number, "path": f"s3://bucket/a/long/prefix/file-{number}"} for number in range(3000)])
    value = "{{=fromJSON(workflow.parameters.list)[asInt(item)].path}}"
    names = [argo.submit(loop(name, 3000, value, list=files)) for name in ("one", "other")]
    argo.run(small())
    for name in names:
        assert argo.finished(name).status["progress"] == "3000/3000"


def test_busy_workflows_hold_up_no_other_and_stop_when_they_are_deleted(argo, controller):
    names = [argo.submit(loop(f"busy-{number}", 20_000, SUM)) for number in range(6)]
    kube.until("evaluation to begin", lambda: all(starts(argo, name) for name in names))
    argo.run(small())
    with urllib.request.urlopen(f"http://localhost:{controller.environment['ARGO_HEALTH_PORT']}/healthz") as reply:
        assert reply.read() == b"ok"
    assert not any(argo.get(name).phase for name in names)
    for name in names:
        argo.namespace.delete("Workflow", name)
    kube.until("the work to stop", lambda: controller.has_logged("deleted", len(names)))
    assert not controller.has_logged("resource limit exceeded", 1)


def test_a_workflow_that_the_controller_keeps_dying_over_is_set_aside_alone(argo, controller):
    argo.submit(workflow("ordinary", shell("main", HELD)))
    argo.submit(workflow("demanding", shell("main", f": {SUM}; {HELD}")))
    for name in ("ordinary", "demanding"):
        argo.running(name)
    argo.submit(loop("killer", 20_000, SUM))
    for count in "123":
        kube.until(f"start {count}", lambda count=count: starts(argo, "killer") == count)
        controller.kill()
        controller.start()
    assert argo.finished("killer", "Error").message.startswith("the workflow is set aside: ")
    for name in ("ordinary", "demanding"):
        argo.release(name)
        argo.finished(name)
    assert starts(argo, "ordinary") is None
