"""Waits for the end of a run, at little cost to the API server."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar
from urllib.parse import urlencode

from harness import kube
from harness.background import in_background
from harness.kube import ApiError
from harness.simulated import PREFIX

from ..lab import WORK
from ..workflows import LABEL
from . import bare

T = TypeVar("T")

METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# For a run at its full size.
PATIENCE = 900


def has_any(kind: str, labels: str) -> bool:
    query = urlencode({"labelSelector": labels, "limit": 1})
    with closing(kube.connect()) as connection:
        connection.request(
            "GET", f"{WORK.path(kind)}?{query}", headers={**kube.server().headers, "Accept": METADATA_LIST}
        )
        response = connection.getresponse()
        if response.status != 200:
            raise ApiError(response.status, f"cannot list {kind}: {response.read()!r}")
        return bool(json.load(response)["items"])


def count_of(kind: str) -> int:
    page = kube.request("GET", f"{WORK.path(kind)}?limit=1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


class Waiter:
    """Follows the workflows that a run submits. Every wait ends if one of `checks` fails."""

    def __init__(self, scale: float, *checks: Callable[[], None]) -> None:
        self.timeout, self.checks = PATIENCE * max(scale, 1), checks
        # When each was seen to be completed, by name.
        self.completed: dict[str, float] = {}
        self.following = in_background(self.follow)

    def follow(self) -> None:
        with bare.arrivals("Workflow", f"{LABEL},{PREFIX}completed=true") as arrivals:
            for metadata in arrivals:
                self.completed[metadata["name"]] = time.monotonic()

    def until(self, what: str, probe: Callable[[], object], interval: float = 0.1) -> None:
        def checked() -> object:
            for check in self.checks:
                check()
            return self.following.result() if self.following.done() else probe()

        kube.until(what, checked, self.timeout, interval)

    def completion(self, names: list[str]) -> float:
        self.until("the end of the workflows", lambda: all(name in self.completed for name in names))
        return max(self.completed[name] for name in names)

    def result(self, what: str, work: Future[T]) -> T:
        self.until(what, work.done)
        return work.result()

    def none_left(self, kind: str, labels: str) -> float:
        self.until(f"no {kind} with {labels}", lambda: not has_any(kind, labels), interval=0.25)
        return time.monotonic()
