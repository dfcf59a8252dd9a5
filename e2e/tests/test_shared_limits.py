"""Limits that span the replicas of two pools. A Suspend node holds a limit as well as a pod does, and costs nothing."""

import urllib.request

import pytest
from support import Client, Run, workflow
from test_limits import holds, reasons

from harness import controller
from harness.controller import Controller
from harness.kube import Namespace, Object, until

HOLD = {"name": "hold", "suspend": {}}
# Short, so that a dead replica is soon replaced, and yet long enough for a busy machine.
ELECTION = {
    "LEADER_ELECTION_DISABLE": "false",
    "LEADER_ELECTION_LEASE_DURATION": "8s",
    "LEADER_ELECTION_RENEW_DEADLINE": "6s",
    "LEADER_ELECTION_RETRY_PERIOD": "1s",
}


def stop(process: Controller) -> None:
    """Lets it hand over what it has."""
    process.process.terminate()
    process.process.wait()
    process.process = None


class Pools:
    """One installation, with a namespace that the pool `default` serves and one that `gold` does."""

    def __init__(self, default: Client, gold: Client, start_controller):
        self.default, self.gold, self.start_controller = default, gold, start_controller
        self.settings, self.ports = {}, []
        home = default.namespace.name
        self.mutex = {"synchronization": {"mutexes": [{"name": "printer", "namespace": home}]}}
        seats = {"namespace": home, "configMapKeyRef": {"name": "limits", "key": "seats"}}
        self.semaphore = {"synchronization": {"semaphores": [seats]}}

    def start(self, pool: str, **options) -> Controller:
        """Returns once the replica has joined its pool."""
        port, before = controller.free_port(), self.members()
        settings = {**self.settings, "metricsConfig": {"port": port, "secure": False}}
        process = self.start_controller(settings, flags=["--pool", pool], environment=ELECTION, **options)
        # Replicas come and go on purpose.
        self.default.controller = None
        until("a new member", lambda: process.check() or self.members() - before)
        self.ports.append(port)
        return process

    def leases(self, selector: str) -> list[Object]:
        instance = f"workflows.argoproj.io/controller-instanceid={self.default.namespace.name}"
        return Namespace("argo").items("Lease", f"{instance},{selector}")

    def members(self) -> set[str]:
        leases = [lease["metadata"] for lease in self.leases("argosy.io/group")]
        return {lease["uid"] for lease in leases if "argosy.io/report" in lease["annotations"]}

    def ledgers(self) -> list[str]:
        return sorted(lease["spec"]["holderIdentity"] for lease in self.leases("argosy.io/ledger"))

    def total(self, metric: str) -> float:
        pages = [urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode() for port in self.ports]
        lines = [line for page in pages for line in page.splitlines() if line.startswith(f"argo_workflows_{metric}{{")]
        return sum(float(line.split()[-1]) for line in lines)


@pytest.fixture
def pools(argo, own_controller):
    gold = Client(Namespace(f"{argo.namespace.name}-gold"), argo.namespace.name)
    gold.namespace.establish()
    gold.namespace.patch("Namespace", gold.namespace.name, {"metadata": {"labels": {"argosy.io/pool": "gold"}}})
    yield Pools(argo, gold, own_controller)
    print(gold.describe())
    gold.namespace.delete("Namespace", gold.namespace.name)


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

    gold.namespace.delete("Workflow", "holder")
    default.running("patient")
    pools.start("gold")
    default.cli("resume", "patient")
    gold.running("stranded")
    assert not holds(default.get("third"))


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
