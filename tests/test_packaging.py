"""Installed outside the checkout, the demo runs. This needs a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_installation(origin, tmp_path):
    if origin == "wheel":
        pytest.importorskip("build")
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", package], env=environment, check=True)
    printed = subprocess.check_output([programs / "steadytap", "demo"], cwd=tmp_path, env=environment, text=True)
    assert all(name in printed for name in ("MCCC-CVKW", "RGKLMS", "NLMS", "kernel width"))
    (installed,) = programs.parent.glob("lib/*/site-packages")
    assert (installed / "steadytap_service" / "page" / "index.html").exists()
    assert (installed / "steadytap_gnuradio.py").exists()
    assert not any((installed / name).exists() for name in ("filters", "service", "clients"))
