"""The differences between what two controllers made of one workflow, and which of them are known."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from .controller import ARGO_EXECUTOR_IMAGE, SUPERVISOR_IMAGE
from .kube import Object

ARGO_NAMESPACE, OUR_NAMESPACE = "compare-argo", "compare-ours"

# What differs between any two runs, even of one controller.
VOLATILE = [
    (f"{ARGO_NAMESPACE}|{OUR_NAMESPACE}", "<namespace>"),
    (f"{ARGO_EXECUTOR_IMAGE}|{SUPERVISOR_IMAGE}", "<executor image>"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uid>"),
    (r"\b2\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| \+0000 UTC)?", "<time>"),
    (r"\b[0-9a-f]{32}\b|\b[0-9a-f]{16}\b(?<!\d{16})", "<trace>"),
    (r"\b\d+\.\d{6}\b", "<seconds>"),
    (r"\b10\.\d+\.\d+\.\d+\b", "<ip>"),
    (r"(?<=-)(?!\d{5})[bcdfghjklmnpqrstvwxz2456789]{5}\b(?!-)|(?<=kube-api-access-)\w{5}", "<random>"),
]
RANDOM = re.compile(r"random|\brand[A-Z(]|\bshuf", re.IGNORECASE)

NODE_IDENTITY = ("id", "displayName", "templateName", "templateRef", "templateScope", "boundaryID", "nodeFlag")
NODE_OUTCOME = ("type", "phase", "message", "inputs", "outputs", "progress", "memoizationStatus")
# Named by Argo or Kubernetes, not by the workflow, so that the name is part of the kind of difference.
WELL_KNOWN = re.compile(
    r"init|wait|main|supervisor|ARGO(SY)?_\w+|GODEBUG|TRACE(PARENT|STATE)|"
    r"(var-run|tmp-dir)-argo|argo[\w-]+|/(var/run/argo|argo|tmp$|mainctrfs$).*"
)


@dataclass(frozen=True)
class Difference:
    # Such as `pod spec.containers[wait].command differs`.
    kind: str
    workflow: str
    place: str
    argo: object
    ours: object


def stable(recording: Object) -> Object:
    text = json.dumps(recording)
    for pattern, replacement in VOLATILE:
        text = re.sub(pattern, replacement, text)
    return dict(json.loads(text))


def by_name(path: str, value: object) -> Object | None:
    """A list of containers, variables, volumes or parameters as a map, so that one more is one difference."""
    key = "mountPath" if path.endswith("volumeMounts") else "name"
    if isinstance(value, list) and all(isinstance(item, dict) and key in item for item in value):
        # Of two variables with one name, which Argo's own containers have, the last counts.
        return {item[key]: item for item in value}
    return None


def walk(kind: str, path: str, argo: object, ours: object) -> Iterator[tuple[str, str, object, object]]:
    """Each place where the two differ: its kind, its path and both values. Empty and missing are the same."""
    argo, ours = (None if value in ([], {}) else value for value in (argo, ours))
    if argo == ours:
        return
    if path.endswith("[ARGO_TEMPLATE].value") and isinstance(argo, str) and isinstance(ours, str):
        with suppress(ValueError):
            argo, ours = json.loads(argo), json.loads(ours)
    if isinstance(argo or {}, dict) and isinstance(ours or {}, dict) and isinstance(argo or ours, dict):
        left, right = (value if isinstance(value, dict) else {} for value in (argo, ours))
        if not path.endswith("]") or (argo and ours):
            for key in sorted(left.keys() | right.keys()):
                yield from walk(f"{kind}.{key}", f"{path}.{key}", left.get(key), right.get(key))
            return
    named_left, named_right = (by_name(path, [] if value is None else value) for value in (argo, ours))
    if named_left is not None and named_right is not None:
        for name in sorted(named_left.keys() | named_right.keys()):
            shown = name if WELL_KNOWN.fullmatch(name) else "…"
            yield from walk(f"{kind}[{shown}]", f"{path}[{name}]", named_left.get(name), named_right.get(name))
        orders = [
            [name for name in one if name in named_left and name in named_right] for one in (named_left, named_right)
        ]
        if path.lower().endswith("containers") and orders[0] != orders[1]:
            yield f"{kind} is in another order", path, orders[0], orders[1]
        return
    how = "is only in Argo" if ours is None else "is only in Argosy" if argo is None else "differs"
    yield f"{kind} {how}", path, argo, ours


def nodes(recording: Object, whole: bool) -> Object:
    found = {}
    for node in (recording["workflow"].get("status") or {}).get("nodes", {}).values():
        facts = {key: node.get(key) for key in NODE_IDENTITY + (NODE_OUTCOME if whole else ())}
        if whole:
            # Argo lists them in the order in which it happened to visit them.
            facts |= {key: sorted(node.get(key, [])) for key in ("children", "outboundNodes")}
        found[node["name"]] = facts
    return found


def pods(recording: Object) -> Object:
    return {
        name: {"spec": pod["spec"], **{key: pod["metadata"].get(key) for key in ("labels", "annotations")}}
        for name, pod in recording["pods"].items()
    }


def parted_by_chance(argo: Object, ours: Object) -> bool:
    """Whether the workflow draws random values, and its steps gave other results on the two sides."""
    workflow = argo["workflow"]
    if not RANDOM.search(json.dumps([workflow["spec"], (workflow.get("status") or {}).get("storedTemplates")])):
        return False
    steps = [
        {name: (node["phase"], node["outputs"]) for name, node in nodes(side, True).items() if node["type"] == "Pod"}
        for side in (argo, ours)
    ]
    return any(steps[0][name] != steps[1][name] for name in steps[0].keys() & steps[1].keys())


def compare(label: str, argo: Object, ours: Object) -> tuple[list[Difference], bool]:
    """The differences, and whether the runs were compared whole. After a toss of a coin only identities compare."""
    argo, ours = stable(argo), stable(ours)
    if "refused" in argo or "refused" in ours:
        return [Difference("the API server refused it", label, "", argo.get("refused"), ours.get("refused"))], True
    if argo.get("timedOut") or ours.get("timedOut"):
        return [Difference("it ran out of time", label, "", argo.get("timedOut"), ours.get("timedOut"))], True
    whole = not parted_by_chance(argo, ours)
    pairs = [("node", nodes(argo, whole), nodes(ours, whole))]
    if whole:
        statuses = [side["workflow"].get("status") or {} for side in (argo, ours)]
        left, right = ({"status": {key: s.get(key) for key in ("phase", "message", "outputs")}} for s in statuses)
        pairs += [("workflow", left, right), ("pod", pods(argo), pods(ours))]
    found = []
    for what, left, right in pairs:
        for name in sorted(left.keys() | right.keys()):
            if name in left and name in right:
                for kind, path, one, other in walk("", "", left[name], right[name]):
                    found.append(Difference(f"{what} {kind[1:]}", label, f"{name} {path[1:]}", one, other))
            elif whole:
                kind = f"{what} is only in {'Argo' if name in left else 'Argosy'}"
                found.append(Difference(kind, label, name, name in left, name in right))
    return found, whole


def matches(pattern: str, text: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text) is not None


@dataclass(frozen=True)
class Known:
    kinds: list[str]
    reason: str
    workflows: list[str] | None = None

    def covers(self, difference: Difference) -> bool:
        return any(matches(kind, difference.kind) for kind in self.kinds) and any(
            matches(workflow, difference.workflow) for workflow in self.workflows or ["*"]
        )


def read_known(path: Path) -> list[Known]:
    return [Known(**entry) for entry in yaml.safe_load(path.read_text()) or []]
