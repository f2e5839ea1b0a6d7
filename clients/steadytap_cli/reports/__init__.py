"""`--report`: plots as a self-contained HTML page or a PNG. Matplotlib loads only when one is written."""

from pathlib import Path


def check_report_name(name: str | None) -> None:
    """Refuse a report that could not be written, before the work and not after it."""
    if name is not None and Path(name).suffix.lower() not in (".html", ".htm", ".png"):
        raise ValueError(f"a report is an .html or a .png file, not {name}")
