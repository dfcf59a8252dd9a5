"""Writes the results as Markdown tables."""

import statistics

from harness.controller import ARGO_TUNING

from ..meters import RESOURCES
from ..report import number, share, table
from .model import ARGO, BASELINE, MEASURES, OURS, SIDES, UNTUNED, Run
from .sides import ARGO_FLAGS
from .summary import Row, Spread, grouped, origins, title


def amount(spread: Spread | None, unit: str) -> str:
    if spread is None:
        return ""
    ends = f" ({number(spread.least)} to {number(spread.most)})" if spread.least != spread.most else ""
    return f"{number(spread.median)} {unit}".strip() + ends


def figures(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        measure = MEASURES[row.measure]
        spreads = (row.ours, row.argo, row.untuned, row.baseline)
        ours, argo, untuned, baseline = (amount(side, measure.unit) for side in spreads)
        others = [argo, share(row.share), untuned, baseline, share(row.against_baseline)]
        lines.append([title(row.scenario, row.scale), measure.label, ours, *others])
    return table(["Scenario", "Measure", OURS, ARGO, "Share", UNTUNED, BASELINE, "Against it"], lines)


def traffic(runs: list[Run]) -> str:
    columns = {"writes": ("Writes", 1), "written": ("MB written", 1e6), "read": ("MB read", 1e6)}

    def median(group: list[Run], side: str, resource: str, column: str) -> str:
        values = [run.traffic.get(resource, {}).get(column, 0) for run in group if run.side == side]
        return number(round(statistics.median(values) / columns[column][1], 2)) if values else ""

    cells = [(side, column) for column in columns for side in SIDES]
    lines = [
        [title(*key), resource, *(median(group, side, resource, column) for side, column in cells)]
        for key, group in grouped(runs).items()
        for resource in RESOURCES
        if any(resource in run.traffic for run in group)
    ]
    return table(["Scenario", "Resource", *(f"{columns[column][0]}, {side}" for side, column in cells)], lines)


def method(runs: list[Run]) -> str:
    def counted(side: str) -> str:
        counts = {title(*key): sum(run.side == side for run in group) for key, group in grouped(runs).items()}
        return ", ".join(f"{count} of {name}" for name, count in counts.items() if count)

    lines = [f"- {side} ({origin}). Runs: {counted(side)}." for side, origin in origins(runs).items()]
    scenarios, has_argo = {run.scenario for run in runs}, any(run.side == ARGO for run in runs)
    tuning = " ".join([*(f"{key}={value}" for key, value in ARGO_TUNING.items()), *ARGO_FLAGS])
    notes = {
        f"Argo is tuned: `{tuning}`.": has_argo,
        "Argo's figures end with the last workflow, and Argosy's once every pod is labelled too.": has_argo,
        "A figure is the median of its runs. Where they differ, the least and the most follow in brackets.": True,
        "CPU is counted in steps of 10 ms. It includes the controller's start, which CPU per pod leaves out.": True,
        "Memory is the controller's peak anonymous memory, which leaves out the pages of its program.": True,
        "Writes and bytes include the harness's, which plays the kubelet and the executor.": True,
        "A bare pod, or hand-off, is one that no controller takes part in.": scenarios & {"steps", "pressure"},
        "Sizes below 1 are not judged: fixed costs outweigh the work there.": any(run.scale < 1 for run in runs),
    }
    lines += [f"- {note}" for note, applies in notes.items() if applies]
    return "\n".join(lines)


def describe(runs: list[Run], rows: list[Row]) -> list[str]:
    return [method(runs), figures(rows), traffic(runs)]
