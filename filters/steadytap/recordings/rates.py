"""The sample rate that a file states among its settings, or through a column of times."""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

# Names in lower case, without spaces and punctuation.
_RATE = re.compile(r"(ch\d)?(fs|clock|rate|srate|samp(le|ling)?(rate|freq|frequency))")
_INTERVAL = re.compile(r"xdelta|deltax|x?increment|tinc|dt|hresolution|sampl(e|ing)(interval|period)")
_KEY = re.compile(r"(.*?)(?:[(\[_ ] *([kmgnup]?(?:hz|sps|sa?/s)|[mnup]?s) *[)\]]?)?[\s:=]*", re.IGNORECASE)
_VALUE = re.compile(r"\s*\+?(\d+(?:[.,]\d*)?|\.\d+)(e[-+]?\d{1,3})?\s*([a-z/]*)[\s,;]*", re.IGNORECASE)
_HERTZ = {p + unit: 10**n for p, n in (("", 0), ("k", 3), ("m", 6), ("g", 9)) for unit in ("hz", "sps", "s/s", "sa/s")}
_SECONDS = {"s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
# Of one step: how far times may lie from an even grid.
_UNEVENNESS = 1e-3


def _split_key(key: str) -> tuple[str, str]:
    found = _KEY.fullmatch(key.strip()[:80])
    return (re.sub(r"[\W_]", "", found[1].lower()), found[2] or "") if found else ("", "")


def is_rate_key(key: str) -> bool:
    return any(pattern.fullmatch(_split_key(key)[0]) for pattern in (_RATE, _INTERVAL))


def _roundest(rate: float, tolerance: float) -> float:
    """An interval of 3.333333e-7 s stands for 3 MHz."""
    rounded = (float(f"{rate:.{digits}e}") for digits in range(17))
    return next(near for near in rounded if math.isclose(near, rate, rel_tol=tolerance))


def _rate_in(key: str, text: str) -> float | None:
    name, key_unit = _split_key(key)
    found = _VALUE.fullmatch(text.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))
    # The comma in 48,000 may mark thousands or decimals.
    if not found or re.fullmatch(r"[1-9]\d{0,2},\d{3}", found[1]) or not is_rate_key(key):
        return None
    value, unit = float(found[1].replace(",", ".") + (found[2] or "")), (found[3] or key_unit).lower()
    if _RATE.fullmatch(name):
        rate = value * _HERTZ.get(unit or "hz", 0)
    else:
        rate = 1 / seconds if (seconds := value * _SECONDS.get(unit or "s", 0)) else 0
    if not 0 < rate < math.inf:
        return None
    digits = len(re.sub(r"\D", "", found[1]).lstrip("0"))
    return _roundest(rate, 5 * 10.0 ** -min(max(digits, 6), 14) if _INTERVAL.fullmatch(name) else 1e-14)


def stated_rate(details: Iterable[tuple[str, str]]) -> float | None:
    """From settings such as `Sample Rate, 2.5 MHz` and `XDelta, 4e-7`. Nothing, if they disagree."""
    rates = sorted((bool(_INTERVAL.fullmatch(_split_key(key)[0])), _rate_in(key, text) or 0) for key, text in details)
    stated = [rate for _, rate in rates if rate]
    return stated[0] if stated and math.isclose(min(stated), max(stated), rel_tol=1e-3) else None


def rate_of_times(seconds: NDArray[np.floating]) -> float | None:
    """Nothing, unless the times are even and have enough digits to show it."""
    if len(seconds) < 3 or not np.isfinite(seconds).all() or not 1e-300 < (span := seconds[-1] - seconds[0]) < 1e300:
        return None
    error = np.abs(seconds - np.linspace(seconds[0], seconds[-1], len(seconds))).max()
    rate = float((len(seconds) - 1) / span)
    return _roundest(rate, float(2 * error / span) + 1e-12) if error * rate < _UNEVENNESS else None
