"""Limits that span the replicas of two pools. A Suspend node holds a limit as well as a pod does, and costs nothing."""

from pools import HOLD, stop
from support import Client, Run, workflow
from test_limits import holds, reasons

from harness.kube import Namespace, Object, until


def waits(client: Client, name: str, reason: str = "Place in queue") -> Run:
    return client.until(name, f"a wait with {reason!r}", lambda run: reason in reasons(run))


def most_at_once(versions: list[Object], prefix: str) -> int:
    """The most workflows with such a name that were running at one version of the cluster."""
    running, most = set(), 0
    for version in sorted(versions, key=lambda version: int(version["metadata"]["resourceVersion"])):
        name = version["metadata"]["name"]
        running = running | {name} if name.startswith(prefix) and holds(Run(version)) else running - {name}
        most = max(most, len(running))
    return most


def test_limits_hold_while_the_replicas_of_two_pools_come_and_go(pools, link):
    pools.settings = {"parallelism": 4}
    pools.default.config_map("limits", {"seats": "2"})
    first, cut_off = pools.start("default"), pools.start("default", server=link.url)
    gold = pools.start("gold")
    brief = {"name": "hold", "suspend": {"duration": "2"}}
    kinds = [("mutex", pools.mutex, {}), ("seat", {}, pools.semaphore), ("seat", pools.semaphore, {}), ("free", {}, {})]

    with pools.default.namespace.history("Workflow") as ours, pools.gold.namespace.history("Workflow") as theirs:
        submitted = []
        for number in range(40):
            client, (kind, spec, template) = [pools.default, pools.gold][number // 4 % 2], kinds[number % 4]
            submitted.append((client, client.submit(workflow(f"{kind}-{number}", brief | template, **spec))))

        def after(count: int) -> None:
            finished = lambda: {run["metadata"]["name"] for run in ours + theirs if Run(run).phase == "Succeeded"}  # noqa: E731
            until(f"{count} finished workflows", lambda: len(finished()) >= count)

        after(4)
        pools.start("gold")
        after(8)
        first.kill()
        after(12)
        stop(gold)
        pools.start("default")
        after(18)
        link.cut()
        for client, name in submitted:
            client.finished(name)
        cut_off.kill()

    assert [most_at_once(ours + theirs, prefix) for prefix in ("mutex", "seat", "")] == [1, 2, 4]
    until("no ledger but the roster", lambda: pools.ledgers() == ["roster"])


def test_a_pool_without_replicas_keeps_its_locks_and_holds_up_nobody(pools):
    default, gold = pools.default, pools.gold
    pools.start("default")
    replica = pools.start("gold")
    gold.running(gold.submit(workflow("holder", HOLD, **pools.mutex)))
    waits(gold, gold.submit(workflow("stranded", HOLD, priority=9, **pools.mutex)))
    waits(default, default.submit(workflow("patient", HOLD, **pools.mutex)), "Held by 1 on other replicas")
    assert [pools.total(f"locks_{what}") for what in ("held", "pending", "taken_total")] == [1, 2, 1]
    # The two running workflows cost no ledger, since no parallelism is set.
    default.running(default.submit(workflow("free", HOLD)))
    assert pools.ledgers() == ["roster", f"{default.namespace.name}/Mutex/printer"]

    # A limit that is set now counts the holder too, although nobody serves it.
    replica.kill()
    Namespace("argo").patch("ConfigMap", default.instance, {"data": {"parallelism": "2"}})
    until("the new limit's ledger", lambda: "parallelism" in pools.ledgers())
    waits(default, default.submit(workflow("third", HOLD, priority=-1)), "parallelism is 2. Held by")
    assert not holds(default.get("patient"))

    default.namespace.delete("Workflow", "third")
    gold.namespace.delete("Workflow", "holder")
    default.running("patient")
    pools.start("gold")
    default.cli("resume", "patient")
    gold.running("stranded")


def test_replicas_share_database_locks_under_one_name(pools, database):
    pools.settings = {"synchronization": {**database.settings(), "controllerName": "east"}}
    default, gold = pools.default, pools.gold
    mutex = {"synchronization": {"mutexes": [{"name": "printer", "namespace": "shared", "database": True}]}}

    def rows_become(*expected: str) -> None:
        sql = "select workflowkey, case when held then 'holds' else 'waits' end from sync_state"
        rows = lambda: sorted(f"{key.split('/')[1]} {state}" for key, state in database.query(sql))  # noqa: E731
        until(f"the rows {expected}", lambda: rows() == list(expected))

    first, replica = pools.start("default"), pools.start("gold")
    gold.running(gold.submit(workflow("a", HOLD, **mutex)))
    for client, name, priority in (gold, "b", 3), (default, "c", 2), (default, "d", 1):
        waits(client, client.submit(workflow(name, HOLD, priority=priority, **mutex)), f"{gold.namespace.name}/a")
    rows_become("a holds", "b waits", "c waits", "d waits")

    # Buckets change hands, and a pool goes for good.
    pools.start("default")
    stop(first)
    stop(replica)
    rows_become("a holds", "c waits", "d waits")
    gold.namespace.delete("Workflow", "a")
    default.running("c")
    for name in "cd":
        default.running(name)
        default.cli("resume", name)
    rows_become()
