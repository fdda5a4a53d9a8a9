#!/usr/bin/env python3
"""Draws each server's throughput on each workload as an SVG, from what measure.py recorded."""

import argparse
import json
import sys
from html import escape
from pathlib import Path

from servers import Json
from targets import PEERS, rate

SERVERS = {"throughput": "Loraloom bf16", "int8": "Loraloom int8", **PEERS}
WORKLOADS = {
    "distinct": "32 clients, an adapter each",
    "skewed": "32 clients, some adapters more popular",
    "identical": "32 clients, one adapter",
    "base": "32 clients, no adapter",
    "single": "one client, one adapter",
}
WIDTH, MARGIN, BARS_LEFT, LONGEST_BAR, LINE = 720, 20, 130, 510, 22

# The picture has its own background, so it stays legible on a page whose theme is not the system's.
STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --faint: #59636e; --bf16: #0969da; --int8: #54aeff; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --bf16: #388bfd; --int8: #a5d6ff; }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); }
.title { font-size: 16px; font-weight: 600; }
.workload { font-weight: 600; }
.note { fill: var(--faint); font-weight: 400; }
.paper { fill: var(--paper); }
.throughput { fill: var(--bf16); }
.int8 { fill: var(--int8); }
.peer { fill: #8c959f; }
.limit { fill: none; stroke: var(--faint); stroke-dasharray: 4 3; }
"""

# A label, a class of the style, and tokens a second.
Bar = tuple[str, str, float]


def bars(rows: Json, workload: str) -> list[Bar]:
    found = [
        (label, "peer" if name in PEERS else name, measured)
        for name, label in SERVERS.items()
        if (measured := rate(rows.get(name, {}), workload))
    ]
    limit = rows["throughput"]["limit"]["single" if workload == "single" else "batched"]
    return [*found, ("Limit for bf16", "limit", limit)] if found else []


def draw(results: Json) -> str:
    rows = results["rows"]
    groups = {workload: found for workload in WORKLOADS if (found := bars(rows, workload))}
    scale = LONGEST_BAR / max(value for group in groups.values() for _, _, value in group)
    title = escape(f"Output tokens per second, {results['model'].rstrip('/').split('/')[-1]}")
    device, y = escape(rows["throughput"]["limit"]["device"]), 52
    shapes = [
        f'<text class="title" x="{MARGIN}" y="32">{title}</text>',
        f'<text class="note" x="{MARGIN}" y="{y}">{device}</text>',
    ]
    for workload, group in groups.items():
        y += LINE + 12
        note = f'<tspan class="note" dx="8">{WORKLOADS[workload]}</tspan>'
        shapes.append(f'<text class="workload" x="{MARGIN}" y="{y}">{workload}{note}</text>')
        for label, kind, value in group:
            y, length = y + LINE, value * scale
            figure = f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
            shapes += [
                f'<text x="{BARS_LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect class="{kind}" x="{BARS_LEFT}" y="{y - 12}" width="{length:.1f}"'
                ' height="15" rx="2"/>',
                f'<text x="{BARS_LEFT + length + 6:.1f}" y="{y}">{figure}</text>',
            ]
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y + MARGIN}">',
            f"<title>{title}</title>\n<style>{STYLE}</style>",
            f'<rect class="paper" {size} rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file that measure.py wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    if "throughput" not in results["rows"]:
        sys.exit(f"{args.results} has no row `throughput`; measure that first")
    args.chart.write_text(draw(results))


if __name__ == "__main__":
    main()
