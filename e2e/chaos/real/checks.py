"""The rules. They see only what the cluster and MinIO stored, and what the steps themselves recorded."""

import hashlib
import io
import tarfile
from collections import defaultdict
from collections.abc import Iterator

from harness import minio
from harness.history import Change
from harness.kube import Namespace, Object

from ..checks import ENDED, by_workflow, holds_locks, wrong_end
from ..verdict import Breach, Verdict
from . import attempts, pooled
from .attempts import Attempt, Pod
from .faults import Faults
from .load import CACHE_HIT, Job, Step, whole_artifact, whole_parameter
from .record import Line

POD_DELETED = "pod deleted"


def judge(jobs: list[Job], changes: list[Change], faults: Faults) -> Verdict:
    verdict, stories = Verdict(), by_workflow(changes)
    verdict.counts.update({"workflows": len(jobs), "steps": sum(len(job.steps) for job in jobs)})
    for job in jobs:
        story = stories.get(job.name, [])
        versions = [change for change in story if change.kind == "Workflow"]
        status = versions[-1].status() if versions else {}
        of_step = pooled.of_step if job.is_pooled else attempts.of_step
        tried = {step.name: of_step(f"{job.name}.{step.name}", status, story, faults) for step in job.steps}
        found = [(rule, text) for step in job.steps for rule, text in wrongs(job, step, tried, faults.namespace)]
        found += [("result", f"{job.name} {text}") for text in wrong_end(job.phase, versions)]
        found += [("outputs", f"{job.name} {text}") for text in missed_cache(status)]
        found += [("left", f"{job.name} {text}") for text in leftovers(job, story)]
        verdict.breaches += [Breach(rule, text, (job.name,)) for rule, text in found]
        for attempt in (attempt for each in tried.values() for attempt in each):
            verdict.counts.update(word for pod in attempt.pods for word in tally(pod))
    verdict.counts.update(faults.refusals)
    check_locks(jobs, faults.record.lines, verdict)
    return verdict


def tally(pod: Pod) -> Iterator[str]:
    """By what really happened, which may not be what was planned."""
    yield "pods"
    if pod.was_lost:
        yield "lost"
    elif pod.was_evicted and "start" not in pod.events:
        yield "evicted before their command"
    elif pod.was_evicted:
        yield "evicted after it" if "end" in pod.events and "term" not in pod.events else "evicted in mid-work"


def wrongs(job: Job, step: Step, tried: dict[str, list[Attempt]], namespace: Namespace) -> Iterator[tuple[str, str]]:
    for attempt in tried[step.name]:
        found = {
            "verdict": wrong_verdict(job, step, attempt),
            "steps": repeats(attempt, is_last=attempt is tried[step.name][-1]),
            "outputs": wrong_outputs(attempt, namespace),
            "inputs": wrong_inputs(attempt, tried.get(step.after, [])),
            "log": wrong_log(job, attempt, namespace),
        }
        yield from ((rule, f"{attempt.node['name']} {text}") for rule in found for text in found[rule])
    if not tried[step.name] and all(one[-1].phase == "Succeeded" for one in tried.values() if one):
        yield "steps", f"{job.name}.{step.name} never ran"


def wrong_verdict(job: Job, step: Step, attempt: Attempt) -> Iterator[str]:
    """A step that gets SIGTERM and still runs to its end may have its own result, or be an Error."""
    is_stopped = job.successor and attempt.phase == "Failed" and "shutdown" in attempt.message
    if attempt.phase not in (*ENDED, "Error") or is_stopped:
        return
    said = f"is {attempt.phase}" + (f" ({attempt.message})" if attempt.message else "")
    if not attempt.pods:
        yield f"{said}, and never had a pod"
        return
    pod = attempt.pods[-1]
    if attempt.phase != "Error":
        own = ("Failed" if step.exit_code else "Succeeded", str(step.exit_code))
        if "end" not in pod.events:
            yield f"{said}, but did not run to its end: {pod.fate}"
        elif (attempt.phase, code := attempt.node.get("outputs", {}).get("exitCode")) != own:
            yield f"{said} with the exit code {code}, but exited with {step.exit_code}: {pod.fate}"
    elif not pod.was_disrupted:
        yield f"{said}, but {pod.fate}"
    elif not pod.had_main and not pod.events:
        yield f"{said}, but had not begun, and so needed only a new pod: {pod.fate}"
    elif "end" in pod.events and pod.had_reported:
        yield f"{said}, but had ended and stored its result before the disruption: {pod.fate}"
    elif not attempt.message.startswith(POD_DELETED):
        yield f"{said}, which does not say `{POD_DELETED}`: {pod.fate}"


def repeats(attempt: Attempt, *, is_last: bool) -> Iterator[str]:
    """Nobody can know that a command had begun if its node was lost before it said so."""
    if not is_last and attempt.phase != "Error":
        yield f"is {attempt.phase}, and yet was retried"
    for pod in attempt.pods[:-1]:
        if not pod.was_disrupted or "start" in pod.events and (pod.had_main or not pod.was_lost):
            yield f"got a new pod, but {pod.fate}"


def wrong_outputs(attempt: Attempt, namespace: Namespace) -> Iterator[str]:
    if attempt.phase != "Succeeded" or not attempt.pods:
        return
    uid, values = attempt.pods[-1].uid, [one.get("value") for one in attempt.node["outputs"].get("parameters", [])]
    if values != [whole_parameter(uid)]:
        yield f"is Succeeded with the parameters {values}, and not {whole_parameter(uid)}"
    stored = minio.artifact(namespace, attempt.node, "out")
    if stored is None:
        yield "is Succeeded with no artifact in MinIO"
    elif (content := unpacked(stored)) != whole_artifact(uid):
        yield f"is Succeeded with an artifact that is not its pod's whole one: {len(content)} bytes, {content[:36]!r}"


def unpacked(archive: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return b"".join(file.read() for member in tar if (file := tar.extractfile(member)))


def wrong_inputs(attempt: Attempt, earlier: list[Attempt]) -> Iterator[str]:
    """`earlier` are those of the step whose outputs it reads."""
    if not earlier or not earlier[-1].pods:
        return
    uid = earlier[-1].pods[-1].uid
    whole = (whole_parameter(uid), hashlib.md5(whole_artifact(uid)).hexdigest())
    for start in (pod.events["start"] for pod in attempt.pods if "start" in pod.events):
        if start.details != whole:
            yield f"read the parameter and checksum {start.details}, and not {whole}"


def wrong_log(job: Job, attempt: Attempt, namespace: Namespace) -> Iterator[str]:
    """A lost node takes its logs with it. Without the API server a pod can save its log, but cannot say where."""
    if attempt.phase not in (*ENDED, "Error") or not attempt.pods or job.successor:
        return
    pod = attempt.pods[-1]
    if "start" not in pod.events or pod.was_lost and attempt.phase == "Error":
        return
    log = minio.artifact(namespace, attempt.node, "main-logs")
    if log is None and pod.was_cut_off and attempt.phase == "Error":
        log = minio.read(namespace, f"{job.name}/{pod.name}/main.log")
    wanted = f"{pod.uid} {'ended' if attempt.phase in ENDED and 'end' in pod.events else 'began'}"
    if wanted.encode() not in (log or b""):
        yield f"is {attempt.phase} with {'no log' if log is None else f'only {log!r} in its log'}: {pod.fate}"


def missed_cache(status: Object) -> Iterator[str]:
    for node in status.get("nodes", {}).values():
        if node["name"].endswith(f".{CACHE_HIT}(0)"):
            yield "ran a memoized step again"


def leftovers(job: Job, changes: list[Change]) -> Iterator[str]:
    present = [last for last in {change.uid: change for change in changes}.values() if not last.is_deletion]
    if not any(item.kind == "Workflow" and item.is_completed for item in present):
        return
    for item in present:
        if item.kind == "WorkflowTaskResult":
            yield f"left the task result {item.name}"
        elif item.kind == "Pod" and (job.pod_gc or item.state not in ENDED or item.is_terminating):
            yield f"left the pod {item.name}, which is {item.state}"
        elif item.kind == "Pod" and not item.is_completed:
            yield f"left the pod {item.name}, which is not labelled completed"
        elif item.kind == "Workflow" and holds_locks(item.status()):
            yield "still holds a lock by its status"


def check_locks(jobs: list[Job], lines: list[Line], verdict: Verdict) -> None:
    """A pod, or a workflow, must have held its lock from its first line in the record to its last."""
    locked = {job.name: (job.lock, job.is_lock_per_step) for job in jobs if job.lock}
    claims = []
    for line in (line for line in lines if line.workflow in locked):
        lock, is_per_step = locked[line.workflow]
        claims.append((lock, f"{line.step} in {line.pod_uid[:8]}" if is_per_step else line.workflow, line.workflow))
    last = {holder: number for number, (_, holder, _) in enumerate(claims)}
    # By lock, the workflow of each holder.
    holding: dict[str, dict[str, str]] = defaultdict(dict)
    for number, (lock, holder, workflow) in enumerate(claims):
        holders, size = holding[lock.name], lock.size or 1
        holders[holder] = workflow
        peak, _ = verdict.peaks.get(lock.name, (0, size))
        verdict.peaks[lock.name] = (max(peak, len(holders)), size)
        if len(holders) > max(peak, size):
            text = f"{lock.name} allows {size}, and these ran at once: {', '.join(holders)}"
            verdict.breaches.append(Breach("limit", text, tuple(holders.values())))
        if number == last[holder]:
            del holders[holder]
