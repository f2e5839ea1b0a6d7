"""A sheet of plots with a summary, and the plots that both kinds of report have."""

import html
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from steadytap.arrays import Floats, Samples
from steadytap.recordings.writers.replacing import replace_file

SIGNAL, SECOND, ALARM = "#1769aa", "#c77700", "#c62828"
_COLUMNS = 3
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>body {{font: 15px system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem}}
th {{text-align: left; padding-right: 2rem}} img {{width: 100%; margin-top: 1.5rem}}
[role=alert] {{padding: 1rem; font-weight: bold; color: white; background: #c62828}}</style>
{alarm}<h1>{title}</h1><table>{rows}</table><img alt="{contents}" src="data:image/png;base64,{picture}"></html>
"""


class Sheet:
    def __init__(self, rows: int) -> None:
        self._figure = Figure(figsize=(14, 4 * rows), layout="constrained")
        self._grid = self._figure.add_gridspec(rows, _COLUMNS)

    def add(self, title: str, x_label: str, y_label: str, place: tuple[slice, slice] | None = None) -> Axes:
        """In the next cell, or in the rows and columns of `place`."""
        axes = self._figure.add_subplot(self._grid[place or divmod(len(self._figure.axes), _COLUMNS)])
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        return axes

    def constellation(self, title: str, points: Samples, unit: str) -> None:
        axes = self.add(title, f"I ({unit})", f"Q ({unit})")
        axes.plot(points.real, points.imag, ".", color=SIGNAL, markersize=2, alpha=0.6)
        reach = 1.3 * float(np.quantile(np.abs(points), 0.98)) if points.any() else 1.0
        axes.set(xlim=(-reach or -1, reach or 1), ylim=(-reach or -1, reach or 1), aspect="equal")

    def taps(self, magnitudes: Floats, unit: str, first: int = 0, title: str = "Taps") -> None:
        axes = self.add(title, f"Delay ({unit})", "Magnitude (linear gain)")
        axes.stem(first + np.arange(len(magnitudes)), magnitudes, basefmt=" ", markerfmt=".")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))

    def spectra(self, title: str, y_label: str, curves: dict[str, dict[str, Any]]) -> None:
        unit = next(iter(curves.values()))["unit"]
        axes = self.add(title, f"Frequency ({unit})", y_label)
        for (label, curve), colour in zip(curves.items(), (SIGNAL, SECOND, ALARM), strict=False):
            axes.plot(
                np.linspace(-0.5, 0.5, len(curve["db"]), endpoint=False) * curve["span"],
                curve["db"],
                color=colour,
                label=label,
            )
        if unit == "Hz":
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter())
        if len(curves) > 1:
            axes.legend()

    def errors(self, points: Sequence[dict[str, Any]], counted: str) -> None:
        axes, times = (
            self.add("Error and kernel width", f"Time ({counted})", "Level (dB)"),
            [point["at"] for point in points],
        )
        for name, label, colour in (("error_db", "error", SIGNAL), ("width_db", "kernel width", SECOND)):
            axes.plot(
                times,
                np.array([point[name] for point in points], float),
                color=colour,
                label=label,
                linewidth=1,
            )
        rejected = [(point["at"], size) for point in points for size in point["rejected_db"]]
        if rejected:
            axes.plot(*zip(*rejected, strict=True), "x", color=ALARM, markersize=3, label="rejected")
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.legend()

    def save(self, name: str, title: str, summary: Sequence[tuple[str, str]], alarm: str | None = None) -> None:
        """An `alarm` stands above all else, in red."""
        picture = BytesIO()
        if name.lower().endswith(".png"):
            lines = [*filter(None, [alarm]), title, *(f"{label}: {value}" for label, value in summary)]
            self._figure.set_figheight(self._figure.get_figheight() + 0.2 * len(lines))
            colour = ALARM if alarm else "black"
            self._figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10, color=colour, parse_math=False)
            self._figure.savefig(picture, dpi=100)
            replace_file(Path(name), picture.getvalue())
            return
        self._figure.savefig(picture, dpi=110)
        rows = "".join(
            f"<tr><th>{html.escape(label)}</th><td>{html.escape(value)}</td></tr>" for label, value in summary
        )
        contents = html.escape(", ".join(axes.get_title() for axes in self._figure.axes if axes.get_title()))
        page = _PAGE.format(
            title=html.escape(title),
            alarm=f'<p role="alert">{html.escape(alarm)}</p>' if alarm else "",
            rows=rows,
            contents=contents,
            picture=b64encode(picture.getvalue()).decode(),
        )
        replace_file(Path(name), page.encode(errors="replace"))
