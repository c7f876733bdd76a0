"""Draws a report's ratios as an SVG chart: `python -m bench.chart REPORT.json > CHART.svg`."""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

PANELS = {"run": "Runs", "compile": "Compiles"}
PLATFORM_NAMES = {"trivet": "Trivet", "cpu": "XLA:CPU", "cuda": "XLA:CUDA"}
LABEL_MARGIN, LETTER_WIDTH, PANEL_WIDTH, VALUE_WIDTH = 24, 7, 340, 44
HEADING_HEIGHT, ROW_HEIGHT = 64, 17
MOST_TICKS = 8
STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title { font-weight: bold } .tick { fill: #656d76; font-size: 10px }
.grid { stroke: #d8dee4 } .level { stroke: #656d76 }
.better { fill: #2f81c7 } .worse { fill: #d9822b }
"""


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{style}">{escape(words)}</text>'


def in_short(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}"


def row_top(row: int) -> int:
    return HEADING_HEIGHT + row * ROW_HEIGHT


def panel(left: int, ratios: list[float]) -> Iterator[str]:
    """Bars from 1 to each ratio, on a logarithmic axis."""
    lowest = math.floor(math.log2(min(*ratios, 1)))
    highest = math.ceil(math.log2(max(*ratios, 2)))

    def place(ratio: float) -> float:
        return left + (math.log2(ratio) - lowest) / (highest - lowest) * (PANEL_WIDTH - VALUE_WIDTH)

    step = math.ceil((highest - lowest) / MOST_TICKS)
    for power in range(-(-lowest // step) * step, highest + 1, step):
        x, style = place(2**power), "grid" if power else "level"
        yield f'<path d="M{x:.1f} {row_top(0) - 3}V{row_top(len(ratios))}" class="{style}"/>'
        yield text(x, row_top(0) - 7, f"{2**power}" if power >= 0 else f"1/{2**-power}", "middle", "tick")
    for row, ratio in enumerate(ratios):
        start, end = sorted([place(1), place(ratio)])
        style = "better" if ratio >= 1 else "worse"
        yield f'<path d="M{start:.1f} {row_top(row)}H{end:.1f}v12H{start:.1f}z" class="{style}"/>'
        yield text(end + 4, row_top(row) + 10, in_short(ratio))


def draw_ratios(title: str, panels: dict[str, dict[str, float]]) -> str:
    """Each panel has a verb, and a ratio for each name. The first one orders the rows."""
    first = next(iter(panels.values()))
    names = sorted(first, key=lambda name: -first[name])
    label_width = LABEL_MARGIN + LETTER_WIDTH * max(map(len, names))
    width, height = label_width + len(panels) * PANEL_WIDTH, row_top(len(names)) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        text(8, 18, title, style="title"),
        *(text(label_width - 12, row_top(row) + 10, name, "end") for row, name in enumerate(names)),
    ]
    for index, (verb, ratios) in enumerate(panels.items()):
        left, mean = label_width + index * PANEL_WIDTH, statistics.geometric_mean(ratios.values())
        parts.append(text(left, 40, f"{verb} {in_short(mean)} times as fast (geometric mean)"))
        parts += panel(left, [ratios[name] for name in names])
    return "\n".join([*parts, "</svg>\n"])


def draw(report: dict[str, Any], family: str | None = None) -> str:
    results = {
        name: result for name, result in report["results"].items() if family in (None, result["family"])
    }
    platform, baseline = (PLATFORM_NAMES.get(report[side], report[side]) for side in ("platform", "baseline"))
    panels = {
        verb: {name: result["ratios"][cost] for name, result in results.items()}
        for cost, verb in PANELS.items()
    }
    return draw_ratios(f"{platform} beside {baseline}, on {report['devices']['platform']}", panels)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("report", type=Path, help="what `python -m bench --json` wrote")
    parser.add_argument("--family", help="draw only these programs, such as libraries")
    options = parser.parse_args()
    path = options.report
    try:
        print(draw(json.loads(path.read_text()), options.family), end="")
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{path} is not a report with results ({error!r}); `python -m bench --json` writes one")


if __name__ == "__main__":
    main()
