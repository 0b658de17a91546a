"""Draws docs/performance.svg from the table of speed-ups in docs/performance.md."""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
_PASSES = "Forward", "Data gradient", "Filter gradient"


def main() -> None:
    page = (DOCS / "performance.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (W\d) ((?:\| [\d.]+x ){6})\|$", page)
    names = [name for name, _ in rows]
    speedups = np.array([re.findall(r"[\d.]+", cells) for _, cells in rows], float)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for first, (panel, value_type) in enumerate(zip(panels, ("f32", "f64"), strict=True)):
        for nth, label in enumerate(_PASSES):
            places = np.arange(len(names)) + 0.27 * (nth - 1)
            # Bars start at 1, so that a loss points down.
            panel.bar(places, speedups[:, 3 * first + nth] - 1, 0.27, bottom=1, label=label)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(title=value_type, yscale="log", ylim=(0.5, 64))
        panel.set_xticks(range(len(names)), names)
        ticks = [0.5, 1, 2, 4, 8, 16, 32]
        panel.set_yticks(ticks, [f"{tick:g}x" for tick in ticks])
        panel.minorticks_off()
    panels[0].set_ylabel("Speed-up over PyTorch")
    panels[0].legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "daphpy"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
