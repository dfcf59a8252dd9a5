"""How pools grow and go, what they say when they cannot, and what faults do to their steps."""

from collections import Counter

import pytest
from command import argosy
from pools import stop
from rough import needs_policies
from support import HELD, call, inputs, shell, steps, workflow
from workers import ONE, RECORD, in_worker, only_worker, pooled, record_volume, warning, workers

from harness import disruptions, kube, webhooks

NOTE = shell(
    "note", "echo {{inputs.parameters.item}} >> /record/runs; sleep 0.05", container=RECORD, inputs=inputs("item")
)
KEPT = {"retentionSeconds": 300}


def loop(count, template="note"):
    return steps(call("each", template, {"item": "{{item}}"}, withSequence={"count": count}))


def runs(argo):
    return Counter(in_worker(argo, kube.until("a worker", lambda: workers(argo))[0], "cat /record/runs").split())


def test_a_pool_grows_to_its_maximum_and_goes_when_idle(argo):
    held = shell("held", "until [ -e /record/released ]; do sleep 0.2; done", container=RECORD, inputs=inputs("item"))
    pool = {"maxReplicas": 3, "retentionSeconds": 3}
    argo.submit(pooled("wide", loop(5, "held"), held, pool=pool, volumes=record_volume(argo)))

    def phases(run):
        return Counter(node["phase"] for node in run.nodes.values() if node["type"] == "Pod")

    argo.until("wide", "three running steps", lambda run: phases(run) == {"Running": 3, "Pending": 2})
    assert len(argo.namespace.items("Pod")) == 3
    in_worker(argo, workers(argo)[0], "touch /record/released")
    argo.finished("wide")
    kube.until("the end of the pool", lambda: not argo.namespace.items("Pod"))


def test_a_flood_does_not_starve_another_workflow(argo):
    slow = shell("slow", "sleep 0.5", inputs=inputs("item"))
    argo.submit(pooled("flood", loop(1000, "slow"), slow, pool=ONE))
    only_worker(argo)
    argo.run(pooled("small", loop(3, "slow"), slow, pool=ONE))
    assert len(workers(argo)) == 1
    argo.namespace.patch("Workflow", "flood", {"spec": {"shutdown": "Terminate"}})
    argo.finished("flood", "Failed")


def test_a_pool_that_cannot_start_says_why(argo):
    argo.submit(pooled("stuck", shell("main", "true", container={"image": "missing:1"})))
    run = argo.until("stuck", "a reason", lambda run: "ImagePull" in run.nodes["stuck"].get("message", ""))
    assert run.nodes["stuck"]["message"].startswith("Waiting for a worker of pool worker-")
    assert "missing:1" in argosy("why", "stuck", "-n", argo.namespace.name).stdout


def test_idle_workers_give_up_their_share_of_a_quota(argo):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}}
    argo.namespace.create(quota)
    kube.until("the quota", lambda: argo.namespace.get("ResourceQuota", "one").get("status"))
    argo.run(pooled("first", shell("main", "true"), pool={"name": "first"}))
    argo.run(pooled("second", shell("main", "true"), pool={"name": "second"}))
    argo.run(workflow("plain", shell("main", "true")))


@needs_policies
def test_without_the_right_to_connect_steps_run_as_pods(argo):
    with webhooks.policy(argo.namespace, webhooks.rule("pods/exec", "CONNECT"), "false", "no exec here"):
        argo.run(pooled("denied", loop(2, "work"), shell("work", "true", inputs=inputs("item"))))
        assert len(argo.pods("denied")) == 2
        assert "may not connect to workers" in warning(argo) and "no exec here" in warning(argo)


def test_a_failing_exec_only_delays_steps(argo):
    with webhooks.refused_exec(argo.namespace):
        argo.submit(pooled("delayed", shell("main", "true")))
        argo.until("delayed", "a reason", lambda run: "cannot connect" in run.nodes["delayed"].get("message", ""))
    argo.finished("delayed")
    assert not argo.pods("delayed")


@pytest.mark.parametrize("is_graceful", [False, True])
def test_a_controller_that_goes_runs_no_step_twice_and_loses_none(argo, own_controller, is_graceful):
    process = own_controller()
    argo.submit(pooled("long", loop(400), NOTE, pool={"maxReplicas": 2} | KEPT, volumes=record_volume(argo)))
    for count in (20, 150):
        kube.until("more steps", lambda count=count: len(runs(argo)) >= count)
        stop(process) if is_graceful else process.kill()
        process.start()
    assert argo.finished("long").status["progress"] == "400/400"
    assert runs(argo) == {str(item): 1 for item in range(400)}
    assert not argo.pods("long")


def test_steps_follow_their_buckets_from_replica_to_replica(pools):
    argo, first = pools.default, pools.start("default")
    spec = {"pool": {"maxReplicas": 3} | KEPT, "volumes": record_volume(argo)}
    names = [argo.submit(pooled(f"moved-{number}", loop(100), NOTE, **spec)) for number in range(6)]
    kube.until("some steps", lambda: runs(argo).total() >= 20)
    second = pools.start("default")
    kube.until("even shares", lambda: pools.shares("default") == [32, 32])
    pools.start("default")
    stop(first)
    second.kill()
    for name in names:
        argo.finished(name)
    assert runs(argo) == {str(item): len(names) for item in range(100)}
    assert len(workers(argo)) <= 3


def test_a_worker_that_is_drained_while_no_controller_runs_leaves_its_results(argo, own_controller):
    process = own_controller()
    argo.submit(pooled("long", loop(150), NOTE, pool=ONE | KEPT, volumes=record_volume(argo)))
    kube.until("some steps", lambda: len(runs(argo)) >= 10)
    process.kill()
    pod = only_worker(argo)
    kube.until("an idle worker", lambda: "sleep" not in in_worker(argo, pod, "ps -o comm"))
    disruptions.evict(argo.namespace, pod["metadata"]["name"], pod["metadata"]["uid"])
    kube.until("the end of the worker", lambda: not argo.namespace.items("Pod"))
    assert argo.namespace.items("WorkflowTaskResult")
    process.start()
    argo.finished("long")
    assert runs(argo) == {str(item): 1 for item in range(150)}


@pytest.mark.parametrize("disrupt", [disruptions.evict, disruptions.delete])
def test_a_drained_worker_fails_only_the_step_that_it_had_begun(argo, disrupt):
    work = shell(
        "work", f"trap 'exit 0' TERM; [ {{{{inputs.parameters.item}}}} != 0 ] || {HELD}", inputs=inputs("item")
    )
    argo.submit(pooled("drained", loop(3, "work"), work, pool=ONE))
    argo.running("drained", "each(0:0)")
    pod = only_worker(argo)["metadata"]
    disrupt(argo.namespace, pod["name"], pod["uid"])
    run = argo.until("drained", "an end", lambda run: run.status.get("finishedAt"))
    assert run.phases("each(0:0)", "each(1:1)", "each(2:2)") == ["Error", "Succeeded", "Succeeded"]
    assert run.nodes["each(0:0)"]["message"].startswith("pod deleted")


@pytest.mark.parametrize("how", ["terminate", "delete"])
def test_a_lock_is_held_until_a_stopped_step_has_ended(argo, how):
    lock = {"synchronization": {"mutexes": [{"name": "one"}]}, "container": RECORD}
    spec = {"pool": {"initialReplicas": 2} | KEPT, "volumes": record_volume(argo)}
    slow = "trap 'sleep 3; echo first >> /record/runs; exit' TERM; sleep 600 & wait"
    argo.submit(pooled("first", shell("main", slow, **lock), **spec))
    argo.running("first")
    argo.submit(pooled("second", shell("main", "grep first /record/runs", **lock), **spec))
    argo.until("second", "a wait", lambda run: "Waiting for" in run.nodes["second"].get("message", ""))
    if how == "delete":
        argo.namespace.delete("Workflow", "first")
    else:
        argo.namespace.patch("Workflow", "first", {"spec": {"shutdown": "Terminate"}})
        assert "Terminate" in argo.finished("first", "Failed").nodes["first"]["message"]
    argo.finished("second")


def test_the_step_of_a_workflow_that_was_deleted_while_no_controller_ran_is_stopped(argo, own_controller):
    process = own_controller()
    argo.submit(pooled("gone", shell("main", "sleep 6000")))
    argo.running("gone")
    process.kill()
    argo.namespace.delete("Workflow", "gone")
    process.start()
    kube.until("the end of the step", lambda: not workers(argo))


def test_logs_shows_one_step_of_a_shared_worker(argo):
    say = shell("say", "echo out {{inputs.parameters.item}}; printf err >&2", inputs=inputs("item"))
    main = steps(call("each", "say", {"item": "{{item}}"}, withItems=["a", "b", "c"]), "held")
    argo.submit(pooled("said", main, say, shell("held", f"echo so far; {HELD}"), pool=ONE))
    argo.running("said", "held")

    def logs(step):
        return argosy("logs", "said", step, "-n", argo.namespace.name).stdout

    assert logs("each(1:b)") == "out b\nerr\n"
    assert logs("held") == "so far\n"
    assert "on a worker" in argosy("why", "said", "-n", argo.namespace.name).stdout
