"""Replicas divide the workflows among them, and pools divide the tenants, while both come and go."""

from pools import HOLD, stop
from support import HELD, Run, call, dag, shell, starts, steps, workflow
from test_agent import start_echo_server

from harness.kube import until

BUCKET, POOL = "argosy.io/bucket", "argosy.io/pool"
WAIT = {"name": "wait", "suspend": {"duration": "0"}}
# No scheduler takes these pods, so they cost the node nothing.
IDLE = {"schedulerName": "nobody"}
RUNNING = 'argo_workflows_gauge{phase="Running"'


def move(client, pool):
    client.namespace.patch("Namespace", client.namespace.name, {"metadata": {"labels": {POOL: pool}}})


def pool_of_pod(client, name):
    return client.pod(name)["metadata"]["labels"][POOL]


def test_replicas_divide_the_workflows_and_each_is_counted_once(pools):
    argo = pools.default
    first = pools.start("default")
    names = [argo.submit(workflow(f"held-{number}", HOLD)) for number in range(40)]
    until("one replica with all", lambda: pools.each(RUNNING) == [40])

    pools.start("default")
    pools.start("default")
    until("even shares", lambda: pools.shares("default") == [21, 21, 22])
    until("some on each replica", lambda: all(counts := pools.each(RUNNING)) and sum(counts) == 40)

    stop(first)
    until("even shares", lambda: pools.shares("default") == [32, 32])
    until("all on the other two", lambda: sum(pools.each(RUNNING)) == 40)
    argo.cli("resume", *names[:8])
    for name in names[:8]:
        argo.finished(name)


def test_running_pods_and_calls_survive_a_handover_and_a_death(pools):
    argo = pools.default
    argo.grant("agent-role")
    fetch = {"name": "fetch", "http": {"url": f"{start_echo_server(argo.namespace)}/200", "method": "POST"}}
    templates = steps("fetch", "first", "second", call("again", "fetch")), shell("first", HELD), shell("second", HELD)
    first = pools.start("default")

    with argo.namespace.history("Pod") as pods:
        name = argo.submit(workflow("relay", *templates, fetch))
        argo.running(name, "first")
        second = pools.start("default")
        stop(first)
        argo.release(name, "first")
        argo.running(name, "second")
        # The pod ends while its workflow has no replica.
        second.kill()
        argo.release(name, "second")
        pools.start("default")
        run = argo.finished(name)

    assert run.phases("fetch", "first", "second", "again") == ["Succeeded"] * 4
    steps_pods = [pod for pod in pods if "workflows.argoproj.io/node-name" in pod["metadata"].get("annotations", {})]
    assert list(starts(steps_pods).values()) == [1, 1]


def test_a_workflow_and_a_pod_that_lose_their_labels_are_taken_in_again(pools):
    gold = pools.gold
    gold.grant("workflow-role")
    for pool in "default", "default", "gold":
        pools.start(pool)
    name = gold.submit(workflow("stripped", dag("first", call("wait", depends="first")), shell("first", HELD), WAIT))
    gold.running(name, "first")

    bare = {"metadata": {"labels": {BUCKET: None, POOL: None}}}
    gold.namespace.patch("Pod", gold.pod(name, "first")["metadata"]["name"], bare)
    gold.namespace.patch("Workflow", name, bare)
    gold.release(name, "first")
    run = gold.finished(name)
    assert run.labels[POOL] == "gold"
    assert int(run.labels[BUCKET]) in range(64)


def test_moving_a_tenant_moves_its_new_attempts_only(pools):
    tenant = pools.default
    pools.start("default")
    pools.start("gold")
    assert pool_of_pod(tenant, tenant.submit(workflow("before", shell("work", "true"), **IDLE))) == "default"

    move(tenant, "gold")
    numbers = iter(range(1000))
    until("the move", lambda: tenant.run(workflow(f"probe-{next(numbers)}", WAIT)).labels[POOL] == "gold")
    # A tenant cannot choose its pool.
    forged = tenant.submit(workflow("after", HOLD, labels={POOL: "default", BUCKET: "7"}))
    assert tenant.running(forged).labels[POOL] == "gold"
    assert tenant.get("before").labels[POOL] == "default"
    until("one in each pool", lambda: pools.each(RUNNING) == [1, 1])

    tenant.cli("terminate", "before")
    tenant.finished("before", "Failed")
    tenant.cli("retry", "before")
    until("a pod of the new pool", lambda: pool_of_pod(tenant, "before") == "gold")
    until("both in the new pool", lambda: pools.each(RUNNING) == [0, 2])


def test_a_pool_with_no_replica_shows_on_its_workflows_and_in_a_metric(pools):
    gold = pools.gold
    pools.start("default")
    waiting = 'argosy_pool_waiting_workflows{pool="gold"'

    def is_told(run: Run) -> bool:
        return run.message == 'Waiting for a replica of the pool "gold"'

    gold.until(gold.submit(workflow("served", HOLD)), "word of the pool", is_told)
    until("the metric", lambda: pools.each(waiting) == [1])
    replica = pools.start("gold")
    assert gold.running("served").message == ""
    until("the metric", lambda: sum(pools.each(waiting)) == 0)

    # What has not begun follows its namespace out of a vacant pool.
    stop(replica)
    gold.until(gold.submit(workflow("moved", WAIT)), "word of the pool", is_told)
    move(gold, None)
    assert gold.finished("moved").labels[POOL] == "default"


def test_a_flood_of_pods_does_not_starve_another_tenant(pools):
    flooder, other = pools.default, pools.gold
    move(other, None)
    pools.start("default")
    loop = dag(call("work", withSequence={"count": "40"}))

    with flooder.namespace.history("Pod") as flood:
        for number in range(10):
            flooder.submit(workflow(f"flood-{number}", loop, shell("work", "true"), suspend=True, **IDLE))
        small = other.submit(workflow("small", shell("work", "true"), suspend=True, **IDLE))
        for client, name in [*((flooder, f"flood-{number}") for number in range(10)), (other, small)]:
            client.namespace.patch("Workflow", name, {"spec": {"suspend": None}})
        place = int(other.pod(small)["metadata"]["resourceVersion"])
        until("the whole flood", lambda: len(starts(flood)) == 400)

    later = {pod["metadata"]["uid"] for pod in flood if int(pod["metadata"]["resourceVersion"]) > place}
    assert len(later) >= 40
