"""Draws docs/performance.svg from the tables of speed-ups in docs/performance.md.

Whole networks come first: every row of the tables that are headed `Network` or `Work` and end in
`Speed-up`, in the section `## Networks`. Below them are the convolutions W1 to W9.
"""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
_PASSES = "Forward", "Data gradient", "Filter gradient"
_ROW_INCHES, _LAYER_INCHES = 0.24, 2.8


def network_speedups(page: str) -> list[tuple[str, float]]:
    section = re.split(r"(?m)^## Networks\b", page)[1].partition("\n## ")[0]
    found = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", section):
        header, _, *rows = (
            [cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        is_race = header[0] in ("Network", "Work") and header[-1] == "Speed-up"
        if is_race and "By hand, ms" not in header:
            for row in rows:
                if not row[0].startswith("Geometric mean"):
                    batch = f", batch {row[1]}" if header[1] == "Batch" else ""
                    found.append((row[0] + batch, float(row[-1].removesuffix("x"))))
    return found


def _draw_networks(panel: Axes, networks: list[tuple[str, float]]) -> None:
    names, speedups = [name for name, _ in networks], np.array([each for _, each in networks])
    colours = ["tab:blue" if each >= 1 else "tab:red" for each in speedups]
    # Bars start at 1, so that a loss points the other way.
    bars = panel.barh(range(len(names)), speedups - 1, 0.7, left=1, color=colours)
    panel.bar_label(bars, [f"{each:.2f}x" for each in speedups], padding=3)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set(title="Whole networks in f32: speed-up over the fastest peer", xscale="log")
    ticks = [0.125, 0.25, 0.5, 1, 2, 4, 8]
    panel.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    panel.set_yticks(range(len(names)), names)
    panel.set_xlim(min(0.5, speedups.min() / 1.25), max(2, speedups.max() * 1.25))
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.minorticks_off()


def _draw_layers(panels: list[Axes], page: str) -> None:
    rows = re.findall(r"(?m)^\| (W\d) ((?:\| [\d.]+x ){6})\|$", page)
    names = [name for name, _ in rows]
    speedups = np.array([re.findall(r"[\d.]+", cells) for _, cells in rows], float)
    for first, (panel, value_type) in enumerate(zip(panels, ("f32", "f64"), strict=True)):
        for nth, label in enumerate(_PASSES):
            places = np.arange(len(names)) + 0.27 * (nth - 1)
            panel.bar(places, speedups[:, 3 * first + nth] - 1, 0.27, bottom=1, label=label)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=f"Single convolutions in {value_type}", yscale="log", ylim=(0.5, 64))
        panel.set_xticks(range(len(names)), names)
        ticks = [0.5, 1, 2, 4, 8, 16, 32]
        panel.set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
        panel.minorticks_off()
    panels[0].set_ylabel("Speed-up over PyTorch")
    panels[0].legend(frameon=False)


def draw(page: str) -> Figure:
    networks = network_speedups(page)
    heights = 0.8 + _ROW_INCHES * len(networks), _LAYER_INCHES
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=heights)
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    _draw_networks(above.subplots(), networks)
    _draw_layers(list(below.subplots(1, 2, sharey=True)), page)
    return figure


def main() -> None:
    figure = draw((DOCS / "performance.md").read_text("utf-8"))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daphpy"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
