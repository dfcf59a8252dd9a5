"""Replicas of the workflow-controller, as processes, in two pools."""

import json
import urllib.request
from collections import Counter

from support import Client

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
        self.settings, self.ports = {}, {}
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
        self.ports[port] = process
        return process

    def leases(self, selector: str) -> list[Object]:
        instance = f"workflows.argoproj.io/controller-instanceid={self.default.namespace.name}"
        return Namespace("argo").items("Lease", f"{instance},{selector}")

    def members(self) -> set[str]:
        leases = [lease["metadata"] for lease in self.leases("argosy.io/group")]
        return {lease["uid"] for lease in leases if "argosy.io/report" in lease["annotations"]}

    def ledgers(self) -> list[str]:
        return sorted(lease["spec"]["holderIdentity"] for lease in self.leases("argosy.io/ledger"))

    def shares(self, pool: str) -> list[int]:
        """How many buckets the plan grants to each replica."""
        annotations = [lease["metadata"]["annotations"] for lease in self.leases(f"argosy.io/pool={pool}")]
        plans = [json.loads(each["argosy.io/plan"]) for each in annotations if "argosy.io/plan" in each]
        owners = [slot["granted"]["to"] for plan in plans for slot in plan["slots"] if "granted" in slot]
        return sorted(Counter(owners).values())

    def each(self, series: str) -> list[float]:
        """For each live replica, the sum of the series that begin so."""
        ports = [port for port, replica in self.ports.items() if replica.process]
        pages = [urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode() for port in ports]
        return [sum(float(line.split()[-1]) for line in page.splitlines() if line.startswith(series)) for page in pages]

    def total(self, metric: str) -> float:
        return sum(self.each(f"argo_workflows_{metric}{{"))
