"""The report of a survey: the spectrogram with each signal marked, under the spectrum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from steadytap_cli.reports.sheet import ALARM, SECOND, SIGNAL, Sheet

# The colours span at most this, so that an audio file's empty stopband does not take them all.
_RANGE_DB = 60


def write_survey_report(name: str, source: str, summary: Sequence[tuple[str, str]], result: dict[str, Any]) -> None:
    view, sheet, across = result["spectrogram"], Sheet(rows=2), slice(None)
    hertz, seconds = ("Hz", "s") if result["sample_rate"] else ("cycles/sample", "samples")
    levels = np.array(view["db"])
    edges = np.linspace(view["low"], view["high"], levels.shape[1] + 1)

    spectrum = sheet.add("Spectrum", f"Frequency ({hertz})", "Power (dB)", (slice(0, 1), across))
    spectrum.stairs(levels.max(axis=0), edges, baseline=None, color=SECOND, label="peak")
    spectrum.stairs(
        10 * np.log10(np.mean(10 ** (levels / 10), axis=0)), edges, baseline=None, color=SIGNAL, label="mean"
    )
    spectrum.legend()

    axes = sheet.add("Spectrogram", f"Frequency ({hertz})", f"Time ({seconds})", (slice(1, 2), across))
    axes.grid(False)
    lowest = max(float(np.quantile(levels, 0.05)), float(levels.max()) - _RANGE_DB)
    mesh = axes.pcolormesh(edges, [*view["times"], view["duration"]], levels, vmin=lowest, rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="Power (dB)", pad=0.01)
    for number, signal in enumerate(result["signals"], 1):
        width = signal["bandwidth"] + abs(signal["drift"])
        starts, stops = np.array(signal["times"]).T
        axes.bar(signal["frequency_offset"], stops - starts, width, starts, fill=False, edgecolor=ALARM)
        label = f"{number}: {signal['constellation'] or 'unknown'}"
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0}
        axes.annotate(
            label,
            (signal["frequency_offset"], starts[0]),
            (0, -6),
            textcoords="offset points",
            ha="center",
            va="top",
            bbox=box,
        )
    axes.set_ylim(view["duration"], 0)
    for each in (spectrum, axes):
        each.set_xlim(view["low"], view["high"])
        if result["sample_rate"]:
            each.xaxis.set_major_formatter(EngFormatter())
    sheet.save(name, f"Steadytap: {source}", summary)
