"""What is done to the pods, the spare node and the API server. Faults overlap."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random

from harness import disruptions, kube, simulated, webhooks
from harness.background import in_background
from harness.disruptions import SpareNode
from harness.history import Change, History
from harness.kube import Namespace
from harness.webhooks import BrokenServer

from ..checks import ENDED, node_of
from .load import BEAT, Moment, Step
from .record import Line, Record

Fault = Callable[[Random], None]

# For each moment, the line of the record that it follows, if not the pod's creation, and by how many seconds at most.
CUES: dict[Moment, tuple[str, float]] = {"before": ("", 1.2), "during": ("start", 6 * BEAT), "after": ("end", 0.4)}


@dataclass
class Faults:
    namespace: Namespace
    history: History
    record: Record
    spare: SpareNode
    seed: int
    # By `WORKFLOW.STEP`.
    steps: dict[str, Step]
    under_way: list[Future[None]] = field(default_factory=list)
    # When each thing was done, by `time.monotonic`.
    journal: list[tuple[float, str]] = field(default_factory=list)
    # By UID, when the eviction or deletion of a pod was first asked for.
    evicted: dict[str, float] = field(default_factory=dict)
    # The last revision at which the spare node was certainly alive, once it is lost.
    lost_after: int | None = None
    # When the API server was killed, and when the next was ready.
    outages: list[tuple[float, float]] = field(default_factory=list)
    # How many requests each kind of webhook has failed.
    refusals: Counter[str] = field(default_factory=Counter)
    pod_counts: Counter[str] = field(default_factory=Counter)
    # By a pod's UID and the line that it waits for.
    planned: dict[tuple[str, str], Callable[[], None]] = field(default_factory=dict)

    def schedule(self, chance: Random) -> list[Fault]:
        """Every kind. The node goes first, so that the others fill the minute which PodGC takes."""
        faults: list[Fault] = [self.restart_api, self.refuse_exec, self.refuse_exec]
        faults += [partial(self.silence_webhook, "CREATE"), partial(self.silence_webhook, "UPDATE")]
        chance.shuffle(faults)
        return [self.lose_node, *faults]

    def begin(self, work: Callable[[], None], delay: float = 0) -> None:
        def later() -> None:
            time.sleep(delay)
            work()

        self.under_way.append(in_background(later))

    def see_pod(self, pod: Change) -> None:
        """Plans the eviction of a new pod, if its step has one left."""
        name = node_of(pod).partition("(")[0]
        number, moments = self.pod_counts[name], self.steps[name].evictions if name in self.steps else ()
        self.pod_counts[name] += 1
        if number >= len(moments):
            return
        chance, (cue, longest) = Random(f"{self.seed} {name} {number}"), CUES[moments[number]]
        strike = partial(self.evict, pod, moments[number], is_plain=chance.random() < 0.25)
        begin = partial(self.begin, strike, chance.uniform(0, longest))
        if cue:
            self.planned[pod.uid, cue] = begin
        else:
            begin()

    def see_line(self, line: Line) -> None:
        if begin := self.planned.pop((line.pod_uid, line.event), None):
            begin()

    def evict(self, pod: Change, moment: Moment, *, is_plain: bool) -> None:
        self.evicted[pod.uid] = time.monotonic()
        way = disruptions.delete if is_plain else disruptions.evict
        simulated.persist(lambda: way(self.namespace, pod.name, pod.uid))
        self.note(f"{'deleted' if is_plain else 'evicted'} {pod.uid[:8]} of {pod.name} (plan: {moment})")

    def lose_node(self, _: Random) -> None:
        """While it is busy, unless that does not come about."""
        with suppress(TimeoutError):
            kube.until("work on the spare node", self.is_spare_busy, timeout=15, interval=0.05)
        self.history.catch_up()
        self.lost_after = self.history.revision
        self.note(f"lost the node {self.spare.name}")
        self.spare.lose()

    def is_spare_busy(self) -> bool:
        """Whether it has several pods, of which one is known to be in mid-work."""

        def is_working(pod: Change) -> bool:
            return pod.state == "Running" and self.record.has(pod.uid, "start") and not self.record.has(pod.uid, "end")

        return len(pods := self.on_spare()) >= 3 and any(map(is_working, pods))

    def stranded(self) -> set[str]:
        """The workflows that have work on the spare node."""
        return {pod.workflow for pod in self.on_spare()}

    def on_spare(self) -> list[Change]:
        """Its pods that have not ended."""
        return [pod for pod in self.history.present("Pod") if pod.host == self.spare.name and pod.state not in ENDED]

    def restart_api(self, _: Random) -> None:
        began = time.monotonic()
        self.note("killed the API server")
        disruptions.restart_api()
        self.note("the API server is ready")
        self.outages.append((began, time.monotonic()))

    def silence_webhook(self, operation: str, chance: Random) -> None:
        self.endure(operation, webhooks.silent_webhook(self.namespace, operation), chance.uniform(4, 10))

    def refuse_exec(self, chance: Random) -> None:
        self.endure("exec", webhooks.refused_exec(self.namespace), chance.uniform(4, 10))

    def endure(self, request: str, webhook: AbstractContextManager[BrokenServer], seconds: float) -> None:
        """The seconds count from the first request that fails, so that a slow machine meets the fault too."""
        with webhook as server:
            self.note(f"each {request} fails")
            with suppress(TimeoutError):
                kube.until(f"a failed {request}", lambda: server.calls, timeout=15)
            time.sleep(seconds)
        self.note(f"{request} works again")
        self.refusals[f"failed {request}s"] += len(server.calls)

    def note(self, text: str) -> None:
        self.journal.append((time.monotonic(), text))
