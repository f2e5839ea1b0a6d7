"""The running figures of `steadytap stream`, and its summary."""

import time
from collections import deque
from typing import Any

import numpy as np

from steadytap.output import Output
from steadytap.scoring import power_db
from steadytap_client.commands.display import in_db, table

_MOST_EVENTS = 1000


def _error_figures(output: Output) -> tuple[float | None, float | None]:
    """MSE and NMSE over the outputs that had a reference."""
    known = np.isfinite(output.error)
    if not known.any():
        return None, None
    mse = power_db(output.error[known])
    return mse, mse - power_db(output.error[known] + output.prediction[known])


class Tally:
    def __init__(self, is_receiver: bool, tail: int) -> None:
        self._is_receiver, self._tail_length = is_receiver, tail
        self.samples = self.outputs = self.dropped = 0
        self.locked = False
        self._first_output = self._locked_outputs = self._lock_began = 0
        self._events: list[dict[str, Any]] = []
        # For a receiver, the last outputs while it was locked: a recording usually ends in noise.
        self._tail: deque[Output] = deque()
        self._tail_outputs = 0
        self._started = time.monotonic()

    def begin(self, outputs: int, locked: bool) -> None:
        self._first_output = self._lock_began = outputs
        self.locked, self._started = locked, time.monotonic()

    def add(self, output: Output) -> None:
        first, kept = (
            self._first_output + self.outputs,
            output if self.locked or not self._is_receiver else None,
        )
        self.outputs += len(output)
        for event in output.events:
            if len(self._events) < _MOST_EVENTS:
                self._events.append(
                    {"type": event.type, "input_index": event.input_index, "output_index": event.output_index}
                    | event.details
                )
            if event.type == "lock":
                self.locked, self._lock_began = True, event.output_index
                kept = Output(output.records[max(event.output_index - first, 0) :])
            elif event.type == "unlock" and self.locked:
                self.locked = False
                self._locked_outputs += event.output_index - self._lock_began
                # Lock is given up some 300 symbols after the signal has gone.
                start = max(self._lock_began - first, 0)
                kept = Output(output.records[start : max(event.output_index - first - 384, start)])
        if kept:
            self._tail.append(kept)
            self._tail_outputs += len(kept)
            while self._tail_outputs - len(self._tail[0]) >= self._tail_length:
                self._tail_outputs -= len(self._tail.popleft())

    @property
    def tail(self) -> Output:
        return Output(Output.concatenate(self._tail).records[-self._tail_length :])

    def live_text(self) -> str:
        mse, nmse = _error_figures(self._tail[-1]) if self._tail else (None, None)
        quality = f"NMSE {in_db(nmse)}"
        if self._is_receiver:
            quality = f"locked, MER {in_db(mse and -mse)}" if self.locked else "searching"
        return f"{quality}, dropped {self.dropped}"

    def summary(self, session: dict[str, Any]) -> dict[str, Any]:
        seconds, (mse, nmse) = time.monotonic() - self._started, _error_figures(self.tail)
        locked = self._locked_outputs + (self._first_output + self.outputs - self._lock_began if self.locked else 0)
        quality = (
            {"mer_db": mse and -mse, "locked_outputs": locked}
            if self._is_receiver
            else {"mse_db": mse, "nmse_db": nmse}
        )
        return {
            "session": session["id"],
            "status": session["status"],
            "samples": self.samples,
            "outputs": self.outputs,
            "dropped": self.dropped,
            "seconds": seconds,
            "samples_per_second": self.samples / seconds,
            "tail": len(self.tail),
            **quality,
            "metrics": session["metrics"],
            "events": self._events,
        }


def summary_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    metrics = summary["metrics"]
    rows = [
        ("Session", f"{summary['session']} ({summary['status']})"),
        (
            "Samples",
            f"{summary['samples']:,} in {summary['seconds']:.2f} s ({summary['samples_per_second'] / 1e6:.2f} MS/s)",
        ),
        ("Dropped", f"{summary['dropped']:,}"),
    ]
    if "mer_db" in summary:
        rows += [
            ("Symbols", f"{summary['outputs']:,}, of which {summary['locked_outputs']:,} in lock"),
            ("MER", f"{in_db(summary['mer_db'])} over the last {summary['tail']:,} symbols in lock"),
        ]
        if metrics and summary["locked_outputs"]:
            rows += [
                ("Carrier offset", f"{metrics['carrier_offset_hz']:.6g} Hz"),
                ("Clock offset", f"{metrics['clock_offset_ppm']:.1f} ppm"),
                ("Phase ambiguity", f"{metrics['phase_ambiguity_degrees']:g} degrees"),
            ]
    else:
        rows += [
            (name.upper(), f"{in_db(summary[f'{name}_db'])} over the last {summary['tail']:,} samples")
            for name in ("nmse", "mse")
        ]
    counts = {"blanked": "Blanked samples", "rejected": "Rejected errors", "invalid": "Invalid samples"}
    return rows + [(label, f"{metrics[name]:,}") for name, label in counts.items() if metrics.get(name)]


def summary_text(summary: dict[str, Any]) -> str:
    return table(summary_rows(summary))
