"""Draws docs/speed.png from the first rows that name its workloads in docs/performance.md.

Run `python -m benchmarks.chart` after pasting in new figures.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import workloads

_DOCS = Path(__file__).resolve().parents[1] / "docs"


def _times(page: str, workload: str) -> list[list[float]]:
    """Our forward and backward times, then torchvision's. A pass that it lacks is NaN."""
    row = next(
        line for line in page.splitlines() if line.startswith(f"| `{workload}` |") and " / " in line
    )
    cells = row.replace("-", "nan").split("|")[2:4]
    return [[float(time) for time in cell.split("/")] for cell in cells]


def main() -> None:
    page = (_DOCS / "performance.md").read_text()
    times = np.array([_times(page, name) for name in workloads.MAIN])
    speed_ups = times[:, 1] / times[:, 0]
    figure, axes = plt.subplots(figsize=(10, 3.6), layout="constrained")
    places = np.arange(len(speed_ups))
    for column, (label, color) in enumerate([("Forward", "#1f6feb"), ("Backward", "#e8912d")]):
        bars = axes.bar(
            places + 0.4 * column - 0.2, speed_ups[:, column], 0.38, label=label, color=color
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label="torchvision")
    axes.set_xticks(places, list(workloads.MAIN), rotation=25, ha="right")
    axes.set_ylabel("Times as fast")
    axes.set_title("Kernels on an H100 against torchvision, float32", loc="left")
    axes.margins(y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right", ncols=3)
    figure.savefig(_DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
