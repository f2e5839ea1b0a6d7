"""`--report`: plots as a self-contained HTML page or a PNG. Matplotlib loads only when one is written."""

from pathlib import Path


def check_report_name(name: str | None) -> None:
    """Refuse a report that could not be written, before the work and not after it."""
    if name is None:
        return
    if Path(name).suffix.lower() not in (".html", ".htm", ".png"):
        raise ValueError(f"a report is an .html or a .png file, not {name}")
    if not Path(name).parent.is_dir():
        raise ValueError(f"there is no folder {Path(name).parent} for the report")
