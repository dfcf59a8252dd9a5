"""Turns runs into medians, ratios and verdicts."""

import statistics
from dataclasses import dataclass

from ..report import Verdict
from .model import (
    BASELINE_LIMITS,
    GROWTH_LIMIT,
    MEASURES,
    MEMORY_GROWTH_LIMIT,
    PRESSURE_LIMIT,
    SCENARIOS,
    SIDES,
    STEP_LIMIT,
    Run,
)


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
    untuned: Spread | None
    baseline: Spread | None
    # Our median as a share of Argo's, and the most that it may be.
    share: float | None
    target: float | None
    # Our median as a multiple of the baseline's.
    against_baseline: float | None


def title(scenario: str, scale: float) -> str:
    return f"`{scenario}`" if scale == 1 else f"`{scenario}` × {scale:g}"


def spread(values: list[float]) -> Spread | None:
    return Spread(statistics.median(values), min(values), max(values)) if values else None


def ratio(ours: Spread | None, other: Spread | None) -> float | None:
    return ours.median / other.median if ours and other and other.median else None


def grouped(runs: list[Run]) -> dict[tuple[str, float], list[Run]]:
    keys = sorted({(run.scenario, run.scale) for run in runs}, key=lambda key: (list(SCENARIOS).index(key[0]), key[1]))
    return {key: [run for run in runs if (run.scenario, run.scale) == key] for key in keys}


def origins(runs: list[Run]) -> dict[str, str]:
    """By side."""
    found: dict[str, str] = {}
    for run in runs:
        if found.setdefault(run.side, run.origin) != run.origin:
            raise SystemExit(f"the runs of {run.side} do not belong together: {found[run.side]}; {run.origin}")
    if len({origin.partition(", on ")[2] for origin in found.values()}) > 1:
        raise SystemExit(f"the sides ran on different machines: {'; '.join(found.values())}")
    return found


def rows(runs: list[Run]) -> list[Row]:
    found = []
    for (scenario, scale), group in grouped(runs).items():
        for measure in MEASURES:
            ours, argo, untuned, baseline = (
                spread([run.figures[measure] for run in group if run.side == side and measure in run.figures])
                for side in SIDES
            )
            if ours or argo or untuned or baseline:
                target = SCENARIOS[scenario].shares.get(measure) if scale == 1 else None
                share, against_baseline = ratio(ours, argo), ratio(ours, baseline)
                found.append(
                    Row(scenario, scale, measure, ours, argo, untuned, baseline, share, target, against_baseline)
                )
    return found


def verdicts(table: list[Row]) -> list[Verdict]:
    """Sizes below the full one only show that a scenario works, and are not judged."""
    found = [
        Verdict(f"`{row.scenario}`: {MEASURES[row.measure].label}, as a share of Argo's", row.share, row.target)
        for row in table
        if row.target
    ]
    for row in table:
        if row.baseline and row.scale >= 1 and row.measure in BASELINE_LIMITS:
            claim = f"{title(row.scenario, row.scale)}: {MEASURES[row.measure].label}, against the baseline"
            found.append(Verdict(claim, row.against_baseline, BASELINE_LIMITS[row.measure]))
    ours = {(row.scenario, row.scale, row.measure): row.ours.median for row in table if row.ours and row.scale >= 1}
    for (scenario, scale, measure), value in ours.items():
        subject = f"{title(scenario, scale)}: {MEASURES[measure].label}"
        if measure == "step":
            bare = ours[scenario, scale, "bare_step"]
            found.append(Verdict(f"{subject}, against a bare pod", value / bare, STEP_LIMIT))
        elif measure == "loaded_handoff":
            idle, idle_bare, loaded_bare = (
                ours[scenario, scale, key] for key in ("idle_handoff", "idle_bare", "loaded_bare")
            )
            found.append(Verdict(subject, value, PRESSURE_LIMIT * idle + max(loaded_bare - idle_bare, 0), "ms"))
        elif scale > 1 and (rule := growth_rule(scenario, scale, measure)):
            (words, share, limit), full = rule, ours.get((scenario, 1, measure))
            found.append(Verdict(f"{subject}{words}, against × 1", value / share / full if full else None, limit))
    return found


def growth_rule(scenario: str, scale: float, measure: str) -> tuple[str, float, float] | None:
    """What the measure is divided by, in words and as a number, and how much it may then have grown."""
    if measure in ("cpu_per_pod", "artifact_step"):
        return "", 1, GROWTH_LIMIT
    # It runs as many pods at any size.
    if scenario in ("backlog", "history") and measure == "cpu":
        return " per workflow", scale, GROWTH_LIMIT
    if measure == "memory" and SCENARIOS[scenario].widens:
        return " per unfinished workflow", scale, MEMORY_GROWTH_LIMIT
    return ("", 1, MEMORY_GROWTH_LIMIT) if measure == "memory" else None
