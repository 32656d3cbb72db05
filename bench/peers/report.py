"""Prints a race's results as a Markdown table, and draws hostattn's lead as an SVG chart. It needs only Python.

python3 bench/peers/report.py results.jsonl --svg docs/performance.svg --subtitle "CPU, threads, compiler"
"""

import argparse
import math
from html import escape
from pathlib import Path

from results import Cases, axes, cases, read_rows, summary_table

COLOURS = {"f32": "#0072b2", "f16": "#e69f00", "bf16": "#009e73"}  # told apart by colour-blind readers too
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 120, 130, 78, 32
BAR, GAP = 12, 12


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(found: Cases, subtitle: str) -> str:
    """A bar for each workload and type, from zero, with a line where the fastest peer stands."""
    workloads, dtypes = axes(found)
    pitch = BAR * len(dtypes) + GAP
    height = TOP + pitch * len(workloads) + BOTTOM
    largest = math.ceil(max(1.0, *(case.lead or 0 for case in found.values())))
    unit = (WIDTH - LEFT - RIGHT) / largest

    parts = [box(0, 0, WIDTH, height, "#fff")]
    parts += [text(16, 24, "hostattn's speed over the fastest peer's", size=16), text(16, 44, subtitle)]
    for index, dtype in enumerate(dtypes):
        parts += [box(LEFT + 64 * index, 56, 10, 10, COLOURS[dtype]), text(LEFT + 64 * index + 14, 65, dtype)]
    for tick in range(largest + 1):
        parts.append(box(LEFT + tick * unit, TOP - 4, 1, height - TOP - BOTTOM + 4, "#eee"))
        parts.append(text(LEFT + tick * unit, height - 14, "1: the fastest peer" if tick == 1 else str(tick), "middle"))
    for row, name in enumerate(workloads):
        top = TOP + row * pitch
        parts.append(text(LEFT - 8, top + (pitch - GAP) / 2 + 4, name, "end"))
        for index, dtype in enumerate(dtypes):
            if (case := found.get((name, dtype))) and case.lead:
                y = top + index * BAR
                parts.append(box(LEFT, y, case.lead * unit, BAR - 2, COLOURS[dtype]))
                parts.append(text(LEFT + max(case.lead, 1) * unit + 5, y + 9, f"{case.lead:.2f} {case.peer}", size=10))
    parts.append(box(LEFT + unit, TOP - 4, 1, height - TOP - BOTTOM + 4, "#222"))

    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" fill="#222">', *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=read_rows, help="the --json file of `./dev bench peers`")
    parser.add_argument("--svg", type=Path, help="where to write the chart")
    parser.add_argument("--subtitle", default="", help="the chart's second line")
    args = parser.parse_args()
    found = cases(args.rows)
    if not found:
        parser.error("the file has no row for hostattn")
    print(summary_table(found))
    if args.svg:
        args.svg.write_text(chart(found, args.subtitle))


if __name__ == "__main__":
    main()
