"""Sharded replicas, as processes beside a cluster with no node, with the all-in-one install's rights."""

import itertools
import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from . import controller, files, kube
from .controller import Controller
from .history import Change, History, erase
from .kube import Namespace, Object
from .link import Link

HOME = Namespace("argo")
DEFAULT_POOL = "default"
BUCKET, POOL, GROUP, REPORT = (f"argosy.io/{key}" for key in ("bucket", "pool", "group", "report"))
BUCKETS = 64
RIGHTS = {"ServiceAccount", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding"}


@dataclass(eq=False)
class Replica:
    """A pod. Its process may be restarted."""

    name: str
    pool: str
    process: Controller
    link: Link | None
    # Where in the log its current process begins.
    log_start: int = 0

    @property
    def pid(self) -> int:
        assert self.process.process
        return self.process.process.pid

    def start(self) -> None:
        self.log_start = self.process.log.stat().st_size if self.process.log.exists() else 0
        self.process.start()

    def ending(self, code: int, *, was_asked: bool) -> "Exit":
        lines = self.process.log.read_bytes()[self.log_start :].decode(errors="replace").splitlines()
        return Exit(self.name, code, was_asked, lines)


@dataclass(frozen=True)
class Exit:
    """A process ended without being killed."""

    replica: str
    code: int
    was_asked: bool
    log: list[str]


@dataclass
class Fleet:
    history: History
    folder: Path
    token: str
    environment: dict[str, str]
    replicas: list[Replica] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    # Those that were asked to stop, and may still be running.
    leaving: list[Replica] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    lock: threading.RLock = field(default_factory=threading.RLock)
    closed: threading.Event = field(default_factory=threading.Event)

    def add(self, roles: str, pool: str = DEFAULT_POOL, link: Link | None = None) -> Replica:
        with self.lock:
            if self.closed.is_set():
                raise ChildProcessError("the replicas have been stopped")
            name = f"{pool}-{next(self.numbers)}"
            kubeconfig = self.folder / f"{name}.kubeconfig"
            kubeconfig.write_text(json.dumps(self.kubeconfig(link.url if link else kube.server().url)))
            own = {"KUBECONFIG": str(kubeconfig), "LEADER_ELECTION_DISABLE": "false", "LEADER_ELECTION_IDENTITY": name}
            process = Controller(
                controller.our_controller().with_name("argosy"),
                ["controllers", f"--roles={roles}", "--health-port=0"],
                self.folder / f"{name}.log",
                self.environment | own | {"ARGOSY_POOL": pool, "RUST_LIB_BACKTRACE": "0"},
            )
            replica = Replica(name, pool, process, link)
            replica.start()
            self.replicas.append(replica)
            return replica

    def kubeconfig(self, url: str) -> Object:
        cluster = {"server": url, "certificate-authority-data": kube.server().authority}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": HOME.name}}],
        }

    def crash(self, replica: Replica) -> None:
        """Kills the process, and starts another under the same name."""
        with self.lock:
            replica.process.kill()
            if not self.closed.is_set():
                replica.start()

    def lose(self, replica: Replica) -> None:
        """Kills the process for good, as the loss of its node would."""
        with self.lock:
            self.replicas.remove(replica)
            replica.process.kill()

    def retire(self, replica: Replica) -> None:
        """Stops it as the deletion of its pod would, and waits for that."""
        with self.lock:
            self.replicas.remove(replica)
            self.leaving.append(replica)
            process = replica.process.process
        assert process
        process.terminate()
        self.exits.append(replica.ending(process.wait(kube.TIMEOUT), was_asked=True))

    def send(self, replica: Replica, number: signal.Signals) -> None:
        with self.lock:
            if replica.process.process:
                replica.process.process.send_signal(number)

    def restart_those_that_exit(self) -> None:
        while not self.closed.wait(0.2):
            with self.lock:
                for replica in self.replicas:
                    if replica.process.process and (code := replica.process.process.poll()) is not None:
                        self.exits.append(replica.ending(code, was_asked=False))
                        replica.start()

    def workflow_leases(self) -> list[Change]:
        return [lease for lease in self.history.present("Lease") if lease.labels.get(GROUP) == "workflow-controller"]

    def membership(self, replica: Replica) -> Change | None:
        """Its Lease as a workflow-controller."""
        members = (lease for lease in self.workflow_leases() if REPORT in lease.annotations)
        return next((lease for lease in members if lease.state == replica.name), None)

    def buckets(self, replica: Replica) -> frozenset[int]:
        """Those that it last said it holds, as a workflow-controller."""
        lease = self.membership(replica)
        return frozenset(json.loads(lease.annotations[REPORT])["holds"] if lease else [])

    def is_planner(self, replica: Replica) -> bool:
        return any(REPORT not in lease.annotations and lease.state == replica.name for lease in self.workflow_leases())

    def is_balanced(self) -> bool:
        """Whether each pool's buckets are all held, in even shares."""
        replicas = list(self.replicas)
        for pool in {replica.pool for replica in replicas}:
            shares = [len(self.buckets(replica)) for replica in replicas if replica.pool == pool]
            if sum(shares) != BUCKETS or max(shares) - min(shares) > 1:
                return False
        return True

    def close(self) -> None:
        with self.lock:
            self.closed.set()
            for replica in self.replicas + self.leaving:
                replica.process.kill()
        for kubeconfig in self.folder.glob("*.kubeconfig"):
            kubeconfig.unlink()


def install_rights() -> str:
    """Applies the all-in-one install's roles, and returns a token of its service account."""
    install = list(yaml.safe_load_all(HOME.kubectl("kustomize", files.DEPLOY / "overlays/all-in-one")))
    for item in install:
        if item["kind"] in RIGHTS:
            HOME.apply(item)
    pods = (item["spec"]["template"]["spec"] for item in install if item["kind"] == "Deployment")
    path = HOME.path("ServiceAccount", f"{next(pods)['serviceAccountName']}/token")
    return str(kube.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"])


def erase_work() -> None:
    """Empties the cluster of all that replicas make or serve."""
    for folder in ("argoproj.io", "pods", "events", f"leases/{HOME.name}"):
        erase(f"/registry/{folder}/")


@contextmanager
def fleet(history: History, folder: Path, token: str, environment: dict[str, str]) -> Iterator[Fleet]:
    """No replica yet. One that exits is restarted, as by a kubelet. Their logs go in the folder."""
    made = Fleet(history, folder, token, environment)
    threading.Thread(target=made.restart_those_that_exit, daemon=True).start()
    try:
        yield made
    finally:
        made.close()
