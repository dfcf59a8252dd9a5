"""The paths, each with its usual size."""

from collections.abc import Callable
from dataclasses import dataclass

from . import fleet, real, steps
from .stage import Cost, Trial


@dataclass(frozen=True)
class Path:
    measure: Callable[[Trial], Cost]
    items: int
    # What an item is, in the plural.
    unit: str
    has_node: bool = False
    is_in_argo: bool = True


PATHS = {
    "semaphore": Path(steps.semaphore, 200, "steps"),
    "mutexes": Path(steps.mutexes, 200, "steps"),
    "cache-misses": Path(steps.cache_misses, 200, "steps"),
    "cache-hits": Path(steps.cache_hits, 200, "steps"),
    "references": Path(steps.references, 200, "templates"),
    "http": Path(real.http, 200, "calls", has_node=True),
    "resource": Path(real.resource, 4, "steps", has_node=True),
    "archive": Path(fleet.archive, 400, "workflows"),
    "ttl": Path(fleet.ttl, 400, "workflows"),
    "restart": Path(fleet.restart, 200, "workflows"),
    "why": Path(fleet.why, 1000, "workflows", is_in_argo=False),
    "doctor": Path(fleet.doctor, 1000, "workflows", is_in_argo=False),
}
