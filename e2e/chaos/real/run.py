"""The runs themselves, inside a whole lab that stays up from seed to seed. It takes the same options as `chaos`."""

import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

from harness import disruptions, files, history, kube, minio, simulated
from harness.history import Change, History
from harness.kube import Namespace

from .. import evidence, seeds
from ..checks import by_workflow, check_exits, taken_slots
from ..load import SEMAPHORE_SIZES, probe, synchronization
from ..options import Options, parse
from ..verdict import Breach, Verdict
from ..waiting import Stalled, while_falling
from . import checks, install, load
from .faults import Faults
from .load import Job
from .pooled import PooledFaults
from .record import Record

# The next workflow waits while so many are at work. More would only make each pod slower, and the graces too short.
WINDOW = 10
# The least time from one fault to the next, in seconds.
GAP = 6.0
# How long a wait may go without progress, in seconds. PodGC alone takes up to 60.
PATIENCE = 150


@dataclass
class Run:
    namespace: Namespace
    history: History
    record: Record
    faults: Faults
    submitted: list[Job] = field(default_factory=list)
    # The names of the workflows that finished, and the UIDs of the pods, in the first `read` changes.
    finished: set[str] = field(default_factory=set)
    pods: set[str] = field(default_factory=set)
    read: int = 0

    def play(self, jobs: list[Job], chance: Random) -> None:
        """Each fault strikes just after the first of a batch of workflows has come, however fast the machine is."""
        schedule = self.faults.schedule(chance)
        for number, fault in enumerate(schedule):
            own, next_at = Random(chance.random()), time.monotonic() + GAP
            self.faults.begin(partial(fault, own), own.uniform(0, GAP))
            for job in jobs[number * len(jobs) // len(schedule) : (number + 1) * len(jobs) // len(schedule)]:
                self.wait("room for more workflows", lambda: max(self.at_work() + 1 - WINDOW, 0))
                self.submitted.append(job)
                self.faults.begin(partial(self.submit, job))
            self.pause_until(next_at)
        self.wait("the workflows", self.unfinished)
        self.wait("the end of the faults", lambda: sum(not fault.done() for fault in self.faults.under_way))
        self.wait("the cleanup", self.leftovers, interval=0.5)

    def submit(self, job: Job) -> None:
        simulated.create_all([(self.namespace.name, job.manifest(self.namespace.name, self.record.path))], workers=1)
        if job.successor:
            self.terminate(job, job.successor)

    def terminate(self, holder: Job, successor: Job) -> None:
        """Once it is at work, and another waits for its mutex."""
        kube.until(f"the start of {holder.name}", lambda: any(one.workflow == holder.name for one in self.record.lines))
        self.submitted.append(successor)
        self.submit(successor)
        time.sleep(1)
        simulated.persist(lambda: self.namespace.patch("Workflow", holder.name, {"spec": {"shutdown": "Terminate"}}))
        self.faults.note(f"terminated {holder.name}")

    def wait(self, what: str, remaining: Callable[[], int], interval: float = 0.05) -> None:
        while_falling(what, remaining, self.look, PATIENCE, interval)

    def pause_until(self, moment: float) -> None:
        self.wait("the next fault", lambda: time.monotonic() < moment)

    def look(self) -> None:
        self.history.check()
        for fault in self.faults.under_way:
            if fault.done():
                fault.result()
        lines, news = self.record.read(), self.history.changes[self.read :]
        self.read += len(news)
        for change in (change for change in news if change.namespace == self.namespace.name):
            if change.kind == "Workflow" and change.is_completed:
                self.finished.add(change.name)
            elif change.kind == "Pod" and change.uid not in self.pods:
                self.pods.add(change.uid)
                self.faults.see_pod(change)
        for line in lines:
            self.faults.see_line(line)

    def unfinished(self) -> int:
        return sum(job.name not in self.finished for job in self.submitted)

    def at_work(self) -> int:
        """Those that are unfinished, and wait neither for PodGC nor for a lock that such a one may have."""
        stranded = self.faults.stranded() if self.faults.lost_after else set()
        locks = {job.lock for job in self.submitted if job.name in stranded and job.lock}
        idle = self.finished | stranded
        return sum(job.name not in idle and job.lock not in locks for job in self.submitted)

    def changes(self) -> list[Change]:
        return [change for change in list(self.history.changes) if change.namespace == self.namespace.name]

    def leftovers(self) -> int:
        stories = by_workflow(self.changes())
        return sum(len(list(checks.leftovers(job, stories.get(job.name, [])))) for job in self.submitted)

    def probe(self) -> list[Breach]:
        """Fills every lock, which shows a slot that was never freed wherever the controller keeps it."""
        locks = {job.lock for job in self.submitted if job.lock}
        slots = [synchronization((lock,), self.namespace.name) for lock in locks for _ in range(lock.size or 1)]
        simulated.create_all([(self.namespace.name, probe(number, slot)) for number, slot in enumerate(slots)])
        return taken_slots(self.history, self.wait)

    def conclude(self, jobs: list[Job], chance: Random) -> Verdict:
        stalls = []
        try:
            self.play(jobs, chance)
        except (Stalled, TimeoutError) as error:
            stalls = [Breach("stall", str(error))]
        self.record.read()
        verdict = checks.judge(self.submitted, self.changes(), self.faults)
        verdict.breaches += stalls or self.probe()
        return verdict


def prepare(namespace: Namespace, jobs: list[Job]) -> None:
    namespace.establish()
    for item in files.documents(files.DEPLOY / "base/workflow-role/rbac.yaml"):
        namespace.apply(item)
    minio.provide(namespace)
    sizes = {job.lock.name: str(job.lock.size) for job in jobs if job.lock and job.lock.size}
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": SEMAPHORE_SIZES}, "data": sizes})


def run(options: Options, seed: int, folder: Path) -> Verdict:
    chance, namespace = Random(seed), Namespace(f"chaos-{uuid.uuid4().hex[:8]}")
    jobs = load.draw(chance, options.steps, is_pooled=options.pooled)
    steps = {f"{job.name}.{step.name}": step for job in jobs for step in job.steps}
    prepare(namespace, jobs)
    # Both nodes see the lab's folder.
    record = Record(Path(os.environ["LAB_STATE"], f"{namespace.name}.record"))
    began, restarts = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), install.restart_counts()
    with history.recorded() as recording, disruptions.spare_node(namespace.name) as spare:
        faults = (PooledFaults if options.pooled else Faults)(namespace, recording, record, spare, seed, steps)
        current = Run(namespace, recording, record, faults)
        verdict = current.conclude(jobs, chance)
    verdict.breaches += [Breach("exit", f"{pod} panicked") for pod in install.save_logs(folder, began)]
    check_exits(list(install.exits(folder, restarts)), verdict)
    if verdict.breaches:
        evidence.save(folder, current.changes(), verdict.breaches, faults.journal)
        save_record(folder, record)
    namespace.delete("Namespace", namespace.name)
    return verdict


def save_record(folder: Path, record: Record) -> None:
    with (folder / "record.txt").open("w") as file:
        for line in record.lines:
            print(evidence.clock(line.time), line.pod_uid[:8], line.step, line.event, *line.details, file=file)


def main() -> None:
    options = parse()
    install.deploy()
    seeds.run_each(options, partial(run, options))


if __name__ == "__main__":
    main()
