"""The cron-controller and the gc-controller, each as two replicas that divide the buckets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import PREFIX, Client, cron_workflow, finished_workflow

from harness import controller, kube
from harness.controller import Controller
from harness.kube import Namespace, Object

BUCKET = "argosy.io/bucket"
ENDLESS = {"name": "main", "suspend": {}}
AT_ONCE = {"ttlStrategy": {"secondsAfterCompletion": 0}}

Start = Callable[..., Controller]


@pytest.fixture
def replica(argo: Client, own_controller: Start, tmp_path: Path) -> Iterator[Start]:
    """Starts one more replica of a program. The first brings the settings."""
    started: list[Controller] = []

    def start(program: str, settings: Object | None = None) -> Controller:
        if started:
            environment = started[0].environment | controller.any_health_port()
            process = replace(started[0], log=tmp_path / f"{len(started)}.log", environment=environment)
            process.start()
        else:
            settings = {"metricsConfig": {"enabled": False}, **(settings or {})}
            process = own_controller(settings, program=program, environment={"LEADER_ELECTION_DISABLE": "false"})
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
    for process in started[1:]:
        print(process.tail())
    for lease in Namespace("argo").items("Lease"):
        if argo.instance in lease["metadata"]["name"]:
            Namespace("argo").delete("Lease", lease["metadata"]["name"])


def listed(process: Controller) -> set[int]:
    """The buckets that it has last listed."""
    process.check()
    lists = re.findall(r"listed the .*buckets=\"?([\d,-]*)", process.log.read_text())
    ranges = [text.split("-") for text in "".join(lists[-1:]).split(",") if text]
    return {bucket for ends in ranges for bucket in range(int(ends[0]), int(ends[-1]) + 1)}


def share_evenly(*processes: Controller) -> None:
    def is_even() -> bool:
        shares = list(map(listed, processes))
        return set().union(*shares) == set(range(64)) and {len(share) for share in shares} == {64 // len(shares)}

    kube.until(f"{len(processes)} even shares", is_even)


def created(item: Object) -> int:
    return int(datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp())


def owned_by(owner: Object, item: Object) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    item["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return item


def names(argo: Client, kind: str) -> set[str]:
    items = [item["metadata"] for item in argo.namespace.items(kind)]
    return {metadata["name"] for metadata in items if "deletionTimestamp" not in metadata}


def test_each_tick_fires_once_while_replicas_come_and_die(argo: Client, replica: Start) -> None:
    first = replica("cron-controller")
    # Names that differ in their last character are spread over the buckets.
    crons, period = [f"job-{letter}" for letter in "abcdefghijkl"], 3
    with argo.namespace.history("Workflow") as history:

        def ticks() -> dict[str, list[int]]:
            found = defaultdict(list)
            for name in {item["metadata"]["uid"]: item["metadata"]["name"] for item in list(history)}.values():
                cron, _, tick = name.rpartition("-")
                found[cron].append(int(tick))
            return found

        def all_fire_again() -> None:
            now = datetime.now(UTC).timestamp()
            kube.until("a new tick of each", lambda: all(max(ticks()[cron], default=0) > now for cron in crons))

        for cron in crons:
            argo.submit(cron_workflow(cron, f"@every {period}s", ENDLESS))
        second = replica("cron-controller")
        share_evenly(first, second)

        # The bucket follows from the name, so a label that is missing or wrong is put right.
        homes = {cron: int(argo.namespace.get("CronWorkflow", cron)["metadata"]["labels"][BUCKET]) for cron in crons}
        elsewhere = min(next(share for share in map(listed, (first, second)) if homes["job-b"] not in share))
        for cron, label in [("job-a", None), ("job-b", str(elsewhere))]:
            argo.namespace.patch("CronWorkflow", cron, {"metadata": {"labels": {BUCKET: label}}})
            selector = f"{BUCKET}={homes[cron]}"
            kube.until("its label", lambda cron=cron, selector=selector: cron in labelled(argo, selector))

        before = len(first.log.read_text()), len(second.log.read_text())
        all_fire_again()
        for process, start in zip((first, second), before, strict=True):
            own = {cron for cron in crons if homes[cron] in listed(process)}
            kube.until("its log", lambda own=own, process=process, start=start: fired(process, start) == own)

        first.kill()
        share_evenly(second)
        all_fire_again()
        for cron, times in ticks().items():
            origin = created(argo.namespace.get("CronWorkflow", cron))
            assert sorted(times) == [origin + period * (number + 1) for number in range(len(times))], cron


def labelled(argo: Client, selector: str) -> set[str]:
    return {cron["metadata"]["name"] for cron in argo.namespace.items("CronWorkflow", selector)}


def fired(process: Controller, start: int) -> set[str]:
    return set(re.findall(r"started a workflow.*?(job-\w)-\d+", process.log.read_text()[start:]))


def test_replicas_clean_their_own_buckets_and_retention_counts_them_all(argo: Client, replica: Start) -> None:
    first = replica("gc-controller", {"retentionPolicy": {"completed": 100, "failed": 2}})
    second = replica("gc-controller")
    share_evenly(first, second)
    # The holder of bucket 0 also has what has no bucket.
    main, other = sorted((first, second), key=lambda process: 0 not in listed(process))
    near, far = str(max(listed(main))), str(max(listed(other)))

    def submit(name: str, bucket: str | None, phase: str = "Succeeded", spec: Object | None = None) -> Object:
        argo.submit(finished_workflow(name, phase))
        patch = {"metadata": {"labels": {BUCKET: bucket}}, "spec": spec or {}}
        return argo.namespace.patch("Workflow", name, patch)

    for name, bucket in [("near", near), ("far", far), ("unlabelled", None)]:
        submit(name, bucket, spec=AT_ONCE)
    for number, bucket in enumerate([far, near, far, near]):
        manifest = finished_workflow(f"failed-{number}", "Failed", finishedAt=f"2020-01-01T00:00:0{number}Z")
        manifest["metadata"]["labels"][BUCKET] = bucket
        argo.submit(manifest)
    labels = {"workflow": "owner", "completed": "true", "controller-instanceid": argo.instance}
    metadata = {
        "name": "unlabelled",
        "labels": {PREFIX + key: value for key, value in labels.items()} | {"argosy.io/pod-gc": "OnWorkflowSuccess"},
        "annotations": {
            PREFIX + "pod-gc-strategy": "OnWorkflowSuccess/0s",
            "argosy.io/retired-at": "2020-01-01T00:00:00Z",
        },
    }
    spec = {"schedulerName": "none", "containers": [{"name": "main", "image": "busybox:1.37"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    argo.namespace.create(owned_by(submit("owner", far), pod))
    kube.until("the deletions", lambda: names(argo, "Workflow") == {"owner", "failed-2", "failed-3"})
    kube.until("the pod's deletion", lambda: not names(argo, "Pod"))

    assert main.process
    main.process.terminate()
    share_evenly(other)
    submit("near", near, spec=AT_ONCE)
    submit("failed-4", near, "Failed")
    kube.until("the same from one replica", lambda: names(argo, "Workflow") == {"owner", "failed-3", "failed-4"})


def test_a_workflow_is_kept_until_its_tick_is_recorded(argo: Client, own_controller: Start) -> None:
    """As after a crash of the cron-controller between creating the workflow and storing the status."""
    process = own_controller(program="gc-controller")
    cron = argo.namespace.get("CronWorkflow", argo.submit(cron_workflow("job", "@every 1s", ENDLESS)))
    tick = datetime.fromtimestamp(created(cron) + 1, UTC)
    kube.until("the tick", lambda: datetime.now(UTC) > tick)
    name = argo.submit(owned_by(cron, finished_workflow(f"job-{tick.timestamp():.0f}", spec=AT_ONCE)))
    kube.until("a refusal", lambda: process.has_logged("is kept until its CronWorkflow has recorded its tick", 1))
    assert names(argo, "Workflow") == {name}
    argo.namespace.patch("CronWorkflow", "job", {"status": {"lastScheduledTime": f"{tick:%Y-%m-%dT%H:%M:%SZ}"}})
    kube.until("its deletion", lambda: not names(argo, "Workflow"))
