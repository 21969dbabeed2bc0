"""Line charts as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure


class Line(NamedTuple):
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None


def line_chart(title: str, x_title: str, lines: Mapping[str, Line]) -> bytes:
    # Names come from users, and a pair of dollar signs would be read as a formula.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "rayground"}):
        figure = Figure((5.4, 3.2), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=x_title)
        for name, line in lines.items():
            axes.plot(line.x, line.y, label=name, marker="o" if len(line.y) <= 30 else None, linewidth=1.4)
            if line.band:
                axes.fill_between(line.x, *line.band, alpha=0.15)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if len(lines) > 1:
            axes.legend(frameon=False)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
