"""One thing that a result has to say, and what was corrected."""

from typing import Any

import numpy as np

from steadytap.identification.bench.correction import Correction
from steadytap.identification.settings import IdentifySettings

#: A `kind` for programs and a `text` for people. Some kinds have figures too.
Finding = dict[str, Any]

# Beyond this many of a kind, the text gives only their number.
_NAMED = 3


def finding(kind: str, text: str, **figures: Any) -> Finding:
    return {"kind": kind, "text": text, **figures}


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return "; ".join(items[:_NAMED]) + more


def _slips(correction: Correction) -> list[Finding]:
    slips = [
        {"at": (earlier.rows.stop + later.rows.start - max(jump, 0)) // 2, "samples": jump}
        for earlier, later in zip(correction.segments, correction.segments[1:], strict=False)
        if (jump := round(later.offset - earlier.offset))
    ]
    each = [
        f"near sample {slip['at']:,}, d lost {-slip['samples']:,} (or x repeated them)"
        if slip["samples"] < 0
        else f"near sample {slip['at']:,}, d has {slip['samples']:,} too many (or x lost them)"
        for slip in slips
    ]
    text = f"Samples were lost or repeated, and the recordings were lined up again: {_listed(each)}."
    return [finding("lost_samples", text, slips=slips)] if slips else []


def _omissions(correction: Correction, kind: str, why: str) -> list[Finding]:
    stretches: list[list[int]] = []
    own = (omission.rows for omission in correction.omissions if (omission.cause == "idle") == (kind == "idle"))
    for rows in sorted(own, key=lambda rows: rows.start):
        if stretches and rows.start <= stretches[-1][1]:
            stretches[-1][1] = max(stretches[-1][1], rows.stop)
        else:
            stretches.append([rows.start, rows.stop])
    total, places = sum(stop - start for start, stop in stretches), [f"{a:,} to {b:,}" for a, b in stretches]
    text = f"{total:,} samples of d were left out, because {why}: {_listed(places)}."
    return [finding(kind, text, stretches=stretches)] if stretches else []


def corrections_made(correction: Correction, settings: IdentifySettings, *, mirrored: bool) -> list[Finding]:
    made, rate = [], settings.sample_rate
    if settings.rate_ratio != 1:
        text = f"d was resampled from {settings.d_sample_rate:.10g} to {rate:.10g} samples a second, the rate of x."
        made.append(finding("sample_rate", text))
    if mirrored:
        text = "I and Q are swapped in one recording, or one of them is inverted. The fit is to the conjugate of d."
        made.append(finding("swapped_iq", text))
    if ppm := 1e6 * correction.clock:
        text = f"The sample clock of d is {abs(ppm):.3g} ppm {'faster' if ppm > 0 else 'slower'} than that of x."
        made.append(finding("clock_offset", f"{text} The model includes this.", ppm=ppm))
    if carrier := correction.carrier:
        size = f"{carrier * rate:.6g} Hz" if rate else f"{carrier:.6g} cycles a sample"
        made.append(finding("carrier_offset", f"The carrier of d is off by {size}. The model includes this."))
    made += _slips(correction)
    if curves := [s.phases - s.phases.mean() for s in correction.segments if len(s.phases) > 1]:
        degrees = float(np.degrees(np.concatenate(curves).std()))
        text = f"The phase of d wanders by {degrees:.2g} degrees rms, which was taken out. No model can predict it."
        made.append(finding("phase_wander", text, rms_degrees=degrees))
    return (
        made
        + _omissions(correction, "idle", "x is idle there")
        + _omissions(correction, "disturbed", "they are disturbed")
    )
