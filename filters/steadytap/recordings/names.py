"""What a file's name says: its format, its sample rate, and the other files that belong to it."""

import re
from pathlib import Path

from steadytap.protocol.formats import ENCODINGS

SIGMF_META, SIGMF_DATA = ".sigmf-meta", ".sigmf-data"
FORMATS = (*ENCODINGS, "wav", "sigmf", "npy", "npz", "mat", "csv")
#: The formats that have columns to choose from.
TABULAR = ("npy", "npz", "mat", "csv")
# Universal Radio Hacker's `complex16s` and the like count the bits of I and Q together.
_OTHER_EXTENSIONS = {
    "cu8": ["complex16u"],
    "cs8": ["complex16s", "sc8", "ci8"],
    "cu16": ["complex32u"],
    "cs16": ["complex32s", "sc16", "ci16"],
    "cs32": ["sc32", "ci32"],
    "cf32": ["cfile", "complex", "fc32", "complex64"],
    "cf64": ["fc64", "complex128"],
    "wav": ["rf64"],
    "sigmf": ["sigmf-meta", "sigmf-data"],
    "csv": ["tsv", "txt"],
}
_EXTENSIONS = {extension: format for format in FORMATS for extension in (format, *_OTHER_EXTENSIONS.get(format, ()))}
_SIGMF_ARCHIVE = re.compile(r"\.sigmf(\.tar)?(\.gz|\.xz|\.bz2|\.zip)?$")

_GQRX = r"^gqrx_\d{8}_\d{6}_\d+_(?P<number>\d+)_fc\.raw$"
_SIGDIGGER = r"^sigdigger_(?:\d{8}_\d{6}z_)?(?P<number>\d+)_\d+_float32_iq\.raw$"
# In the order in which they are tried, on the name in lower case.
_RATE_CONVENTIONS = (
    _GQRX,
    _SIGDIGGER,
    # rtl_433: g001_433.92M_250k.cu8
    r"_[\d.]+m(?:hz)?_(?P<number>\d+(?:\.\d+)?)(?P<prefix>k)\.[a-z]",
    # osmocom_fft: name-f4.339200e+08-s2.000000e+06-t20240101120000.cfile
    r"-f[\d.e+]+-s(?P<number>\d\.\d+e\+\d\d)-t\d",
    # Universal Radio Hacker, whose decimal point is an underscore: RTL-SDR-433_92MHz-2_048MSps-2MHz.complex16s
    r"hz-(?P<number>\d+(?:_\d+)?)(?P<prefix>[kmg]?)sps",
    # SatDump, and people: 2024-01-01_12-00-00_6000000SPS_1701300000Hz.cs16, pass_2.4Msps.cu8
    r"(?:^|[-_ ])(?P<doubt>\d{1,3}[_,](?=\d+[kmg]))?(?P<number>\d+(?:\.\d+)?) ?(?P<prefix>[kmg]?)sps(?![a-z])",
)
_PREFIXES = {"k": "e3", "m": "e6", "g": "e9"}
# `qpsk_8sps` counts samples a symbol.
_LOWEST_RATE = 1000


def format_of(name: str) -> str | None:
    """The format that a file's name promises, if any."""
    name = Path(name).name.lower()
    if re.search(_GQRX, name) or re.search(_SIGDIGGER, name):
        return "cf32"
    return "sigmf" if _SIGMF_ARCHIVE.search(name) else _EXTENSIONS.get(Path(name).suffix.removeprefix("."))


def rate_in(name: str) -> float | None:
    """The sample rate, if the name states just one beyond doubt. `run_2_4Msps` could mean 2.4 or 4."""
    for convention in _RATE_CONVENTIONS:
        if found := [match.groupdict() for match in re.finditer(convention, Path(name).name.lower())]:
            rates = {float(it["number"].replace("_", ".") + _PREFIXES.get(it.get("prefix", ""), "")) for it in found}
            rates = {rate for rate in rates if rate >= _LOWEST_RATE}
            return rates.pop() if len(rates) == 1 and not any(it.get("doubt") for it in found) else None
    return None


def split_variable(location: str) -> tuple[str, str | None]:
    """`capture.mat:rx` is the variable `rx` of a MATLAB file, and likewise for `.npz`."""
    path, _, variable = location.rpartition(":")
    return (path, variable) if path.lower().endswith((".mat", ".npz")) else (location, None)


def sigmf_pair(path: Path) -> tuple[Path, Path] | None:
    """The metadata and the data, if this names either of them."""
    given = path.suffix.lower()
    if given not in (SIGMF_META, SIGMF_DATA):
        return None
    meta, data = (path if given == suffix else path.with_suffix(suffix) for suffix in (SIGMF_META, SIGMF_DATA))
    return meta, data


def detached_header(path: Path) -> Path:
    """Where GNU Radio's File Meta Sink keeps its headers, when it keeps them apart from the samples."""
    return path.parent / f"{path.name}.hdr"
