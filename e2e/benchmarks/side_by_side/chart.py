"""Draws memory, a step's time and each measure that has a target as two bars, with Argo's at full length."""

from xml.sax.saxutils import escape

from ..report import number
from .model import ARGO, MEASURES, OURS
from .summary import Row

WIDTH, LEFT, LONGEST, TOP, PITCH, THICKNESS = 760, 230, 400, 48, 44, 14
COLOURS = {OURS: "#0b6fb8", ARGO: "#b4bcc4"}
INK = "#1f2328"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height:.0f}" fill="{colour}"/>'


def svg(rows: list[Row]) -> str:
    pairs = [
        (row, {OURS: row.ours.median, ARGO: row.argo.median})
        for row in rows
        if row.ours and row.argo and row.scale == 1 and (row.target or row.measure in ("memory", "step"))
    ]
    if not pairs:
        raise SystemExit("a chart needs runs of both sides, at the full size")
    height = TOP + PITCH * len(pairs)
    parts = [box(0, 0, WIDTH, height, "#fff"), text(LEFT + 200, 26, "Shorter is better.")]
    for index, (side, colour) in enumerate(COLOURS.items()):
        parts += [box(LEFT + 100 * index, 14, THICKNESS, THICKNESS, colour), text(LEFT + 100 * index + 20, 26, side)]
    for index, (row, values) in enumerate(pairs):
        measure, top = MEASURES[row.measure], TOP + PITCH * index
        parts.append(text(LEFT - 12, top + THICKNESS + 5, f"{row.scenario}: {measure.label}", "end"))
        for place, (side, value) in enumerate(values.items()):
            length, y = max(LONGEST * value / max(values.values()), 1), top + place * (THICKNESS + 2)
            parts.append(box(LEFT, y, length, THICKNESS, COLOURS[side]))
            parts.append(text(LEFT + length + 6, y + THICKNESS - 2, f"{number(value)} {measure.unit}"))
    size = f'viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, f"<title>{OURS} and a tuned {ARGO}, side by side</title>", *parts, "</svg>\n"])
