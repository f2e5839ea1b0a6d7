"""The running figures of `steadytap stream`, and its summary."""

import time
from collections import deque
from typing import Any

import numpy as np

from steadytap.analysis.scoring import power_db
from steadytap.output import Output
from steadytap_cli.display import in_db, table

_MOST_EVENTS = 1000
# Lock is given up at most about this many symbols after the signal has gone.
_UNLOCK_LAG = 384


def _error_figures(output: Output) -> tuple[float | None, float | None]:
    """MSE and NMSE over the outputs that had a reference."""
    known = np.isfinite(output.error)
    if not known.any():
        return None, None
    mse = power_db(output.error[known])
    return mse, mse - power_db(output.error[known] + output.prediction[known])


class _Tail:
    """The last outputs, in bounded memory."""

    def __init__(self, length: int) -> None:
        self._length, self._count = length, 0
        self.pieces: deque[Output] = deque()

    def append(self, output: Output) -> None:
        if len(output):
            self.pieces.append(output)
            self._count += len(output)
            while self._count - len(self.pieces[0]) >= self._length + _UNLOCK_LAG:
                self._count -= len(self.pieces.popleft())

    def drop_last(self, count: int) -> None:
        while count and self.pieces:
            last = self.pieces.pop()
            dropped = min(count, len(last))
            count, self._count = count - dropped, self._count - len(last)
            self.append(Output(last.records[: len(last) - dropped]))

    def joined(self) -> Output:
        return Output(Output.concatenate(self.pieces).records[-self._length :])


class Tally:
    def __init__(self, is_receiver: bool, tail: int, session: dict[str, Any]) -> None:
        self._is_receiver = is_receiver
        self.samples = self.outputs = self.dropped = self._locked_outputs = 0
        self.locked: bool = session["status"] == "locked"
        self._first_output = self._lock_began = session["outputs"]
        self._events: list[dict[str, Any]] = []
        # For a receiver, only the outputs while it was locked: a recording usually ends in noise.
        self._tail = _Tail(tail)
        self._started = time.monotonic()

    def add(self, output: Output) -> None:
        first, done = self._first_output + self.outputs, 0
        self.outputs += len(output)
        for event in output.events:
            if len(self._events) < _MOST_EVENTS:
                place = {"input_index": event.input_index, "output_index": event.output_index}
                self._events.append({"type": event.type} | place | event.details)
            if event.type == ("unlock" if self.locked else "lock"):
                at = max(event.output_index - first, done)
                self._keep(Output(output.records[done:at]))
                self._change_lock(event.output_index)
                done = at
        self._keep(Output(output.records[done:]))

    def _keep(self, output: Output) -> None:
        if self.locked:
            self._locked_outputs += len(output)
        if self.locked or not self._is_receiver:
            self._tail.append(output)

    def _change_lock(self, output_index: int) -> None:
        if self.locked:
            self._tail.drop_last(min(_UNLOCK_LAG, output_index - self._lock_began))
        self.locked, self._lock_began = not self.locked, output_index

    @property
    def tail(self) -> Output:
        return self._tail.joined()

    def live_text(self) -> str:
        mse, nmse = _error_figures(self._tail.pieces[-1]) if self._tail.pieces else (None, None)
        quality = f"NMSE {in_db(nmse)}"
        if self._is_receiver:
            quality = f"locked, MER {in_db(mse and -mse)}" if self.locked else "searching"
        return f"{quality}, dropped {self.dropped}"

    def summary(self, session: dict[str, Any], sample_rate: float | None, failure: Exception | None) -> dict[str, Any]:
        seconds, (mse, nmse) = time.monotonic() - self._started, _error_figures(self.tail)
        quality = (
            {"mer_db": mse and -mse, "locked_outputs": self._locked_outputs}
            if self._is_receiver
            else {"mse_db": mse, "nmse_db": nmse}
        )
        return {
            "session": session["id"],
            "status": session["status"],
            "failure": failure and str(failure),
            "samples": self.samples,
            "outputs": self.outputs,
            "dropped": self.dropped,
            "sample_rate": sample_rate,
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
        ("Session", f"{summary['session'] or 'none, in this process'} ({summary['status']})"),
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
        rows += _alignment_rows(metrics, summary["sample_rate"])
    counts = {"blanked": "Blanked samples", "rejected": "Rejected errors", "invalid": "Invalid samples"}
    rows += [(label, f"{metrics[name]:,}") for name, label in counts.items() if metrics.get(name)]
    return [*rows, ("Diagnosis", metrics["diagnosis"])] if metrics.get("diagnosis") else rows


def _alignment_rows(metrics: dict[str, Any], sample_rate: float | None) -> list[tuple[str, str]]:
    """How `d` lies against `x`. What is zero, or cannot be told, is left out."""
    rows = []
    if (delay := metrics.get("delay", 0)) != 0:
        rows.append(("Delay", "not found" if delay is None else f"{delay:,} samples"))
    if held := metrics.get("held"):
        rows.append(("Held back", f"{held:,} samples: the error comes that much later than d"))
    if carrier := metrics.get("carrier_offset"):
        offset = f"{carrier * sample_rate:.6g} Hz" if sample_rate else f"{carrier:.4g} cycles a sample"
        rows.append(("Carrier offset", offset))
    if clock := metrics.get("clock_offset_ppm"):
        rows.append(("Clock offset", f"{clock:.3g} ppm"))
    return rows


def alarm_of(summary: dict[str, Any]) -> str | None:
    """What a report must say before all else."""
    if summary["failure"]:
        return f"The stream failed: {summary['failure']}"
    return "The receiver never locked, so its output is not symbols." if summary.get("locked_outputs") == 0 else None


def summary_text(summary: dict[str, Any]) -> str:
    return table(summary_rows(summary))
