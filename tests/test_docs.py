"""Every `python` and `sh` block of the docs runs, in order, against a real server. `shell` blocks cannot run here."""

import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

from steadytap import FilterConfig, IdentifySettings, ReceiverConfig
from steadytap_service.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Python blocks are one program, since later ones use the names of earlier ones. It runs last."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    by_language = groupby(sorted(blocks, key=lambda block: block[0] == "python"), key=lambda block: block[0])
    return {language: "".join(code for _, code in group) for language, group in by_language}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, server, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"STEADYTAP_URL": server.url, "PATH": path}
    for language, code in examples(page).items():
        command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("model", "page"),
    [
        (FilterConfig, "algorithms"),
        (ReceiverConfig, "receiver"),
        (IdentifySettings, "identification"),
        (Settings, "deployment"),
    ],
)
def test_every_setting_is_documented(model, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in model.model_fields if f"`{name}`" not in text] == []
