#!/usr/bin/env python3
"""Draws the JSON lines of peers.py: a panel for each layer, with each contender's speed-up over bf16 against M."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from harness.contenders import CONTENDERS
from harness.problems import label
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BASELINES = ("cublas", "grouped_mm")
STYLES: dict[str, dict[str, Any]] = {  # told apart by colour-blind readers, and by shape alone
    "tilejit": {"color": "#0072b2", "marker": "o", "linewidth": 2.6, "zorder": 3},
    "humming": {"color": "#e69f00", "marker": "s"},
    "dot_scaled": {"color": "#009e73", "marker": "^"},
    "scaled_mm": {"color": "#cc79a7", "marker": "D"},
}
COLUMNS = 3

Panel = dict[int, dict[str, float]]  # speed-ups by M, then by contender


def read_panels(path: Path) -> tuple[str, dict[str, Panel]]:
    """Of lines for the same problem, the last counts."""
    gpus, panels = set(), dict[str, Panel]()
    for number, text in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
            times = {name: result["us"] for name, result in line["results"].items() if "us" in result}
            if baseline := next((times[name] for name in BASELINES if name in times), None):
                gpus.add(line["gpu"])
                speedups = {name: baseline / us for name, us in times.items()}
                panels.setdefault(label(line["problem"]), {})[line["problem"]["m"]] = speedups
        except (ValueError, KeyError, TypeError):
            sys.exit(f"plot.py: {path}:{number}: this is not a line from peers.py -o")
    if not gpus:
        sys.exit(f"plot.py: {path}: no problem has a bf16 time to compare with")
    if len(gpus) > 1:
        sys.exit(f"plot.py: {path}: it has times from {' and '.join(sorted(gpus))}. Plot one GPU at a time.")
    return gpus.pop(), panels


def draw_panel(axes: Axes, title: str, panel: Panel) -> None:
    sizes = sorted(panel)
    for name, style in STYLES.items():
        speedups = [panel[m].get(name, math.nan) for m in sizes]
        if not all(map(math.isnan, speedups)):
            axes.plot(sizes, speedups, markersize=5, label=CONTENDERS[name].title, **style)
    axes.axhline(1, color="#666666", linestyle="--", linewidth=1, label="bf16: cuBLAS, torch._grouped_mm")
    words = title.split(", ")
    axes.set_title("\n".join(filter(None, (", ".join(words[:2]), ", ".join(words[2:])))), fontsize=10)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [str(m) for m in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="y", color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)


def draw(gpu: str, panels: dict[str, Panel]) -> Figure:
    columns, rows = min(COLUMNS, len(panels)), math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(3.3 * COLUMNS, 2.4 * rows + 1), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw={"hspace": 0.1}).flatten()
    legend: dict[str, Any] = {}
    for axes, (title, panel) in zip(grid, panels.items(), strict=False):
        draw_panel(axes, title, panel)
        legend |= {line.get_label(): line for line in axes.lines}
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes in grid[: len(panels)][-columns:]:
        axes.set_xlabel("tokens (M)")
    grid[0].set_ylim(bottom=0)
    figure.suptitle(f"Speed-up over bf16 on {gpu}, by activations × weights and N × K. Higher is faster.")
    titles = sorted(legend, key=lambda title: title.startswith("bf16"))
    figure.legend([legend[title] for title in titles], titles, loc="outside lower center", ncols=5, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path, help="the file that peers.py -o wrote")
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="FILE", help="such as peers.svg")
    options = parser.parse_args()
    try:
        figure = draw(*read_panels(options.lines))
        # The same lines give the same file, in which text stays text.
        with matplotlib.rc_context({"svg.hashsalt": "tilejit", "svg.fonttype": "none"}):
            figure.savefig(options.output, metadata={"Date": None})
    except (OSError, ValueError) as error:
        sys.exit(f"plot.py: {error}")


if __name__ == "__main__":
    main()
