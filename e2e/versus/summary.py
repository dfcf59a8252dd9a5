"""Turns runs into medians, ratios and verdicts."""

import statistics
from dataclasses import dataclass

from .model import ARGO, GROWTH_LIMIT, MEASURES, OURS, PRESSURE_LIMIT, SCENARIOS, STEP_LIMIT, Run


@dataclass
class Spread:
    median: float
    least: float
    most: float


@dataclass
class Row:
    scenario: str
    scale: float
    measure: str
    ours: Spread | None
    argo: Spread | None
    # Our median as a share of Argo's, and the most that it may be.
    share: float | None
    target: float | None


@dataclass
class Verdict:
    claim: str
    value: float
    limit: float

    def holds(self) -> bool:
        return self.value <= self.limit


def spread(values: list[float]) -> Spread | None:
    return Spread(statistics.median(values), min(values), max(values)) if values else None


def grouped(runs: list[Run]) -> dict[tuple[str, float], list[Run]]:
    keys = sorted({(run.scenario, run.scale) for run in runs}, key=lambda key: (list(SCENARIOS).index(key[0]), key[1]))
    return {key: [run for run in runs if (run.scenario, run.scale) == key] for key in keys}


def rows(runs: list[Run]) -> list[Row]:
    found = []
    for (scenario, scale), group in grouped(runs).items():
        for measure in MEASURES:
            ours, argo = (
                spread([run.figures[measure] for run in group if run.side == side and measure in run.figures])
                for side in (OURS, ARGO)
            )
            if ours or argo:
                share = ours.median / argo.median if ours and argo and argo.median else None
                target = SCENARIOS[scenario].shares.get(measure) if scale == 1 else None
                found.append(Row(scenario, scale, measure, ours, argo, share, target))
    return found


def verdicts(table: list[Row]) -> list[Verdict]:
    """Sizes below the full one only show that a scenario works, and are not judged."""
    found = [
        Verdict(f"`{row.scenario}`: {MEASURES[row.measure].label}, as a share of Argo's", row.share, row.target)
        for row in table
        if row.share is not None and row.target
    ]
    ours = {(row.scenario, row.scale, row.measure): row.ours.median for row in table if row.ours and row.scale >= 1}
    for (scenario, scale, measure), value in ours.items():
        label = MEASURES[measure].label
        if measure in ("step", "initless_step"):
            bare = ours[scenario, scale, f"bare_{measure}"]
            found.append(Verdict(f"`{scenario}`: {label}, against a bare pod", value / bare, STEP_LIMIT))
        elif measure == "loaded_handoff":
            idle, idle_bare, loaded_bare = (
                ours[scenario, scale, key] for key in ("idle_handoff", "idle_bare", "loaded_bare")
            )
            limit = PRESSURE_LIMIT * idle + max(loaded_bare - idle_bare, 0)
            found.append(Verdict(f"`{scenario}`: {label}, in ms", value, limit))
        elif measure == "cpu_per_pod" and scale > 1 and (full := ours.get((scenario, 1, measure))):
            found.append(Verdict(f"`{scenario}`: {label} at {scale:g} times the size", value / full, GROWTH_LIMIT))
        elif (scenario, measure) == ("backlog", "cpu") and scale > 1 and (full := ours.get((scenario, 1, measure))):
            claim = f"`{scenario}`: CPU per workflow at {scale:g} times the size"
            found.append(Verdict(claim, value / scale / full, GROWTH_LIMIT))
    return found
