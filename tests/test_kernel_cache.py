"""Kernels run without a cache folder, and never load from one that another user could have written."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
from steadytap.compiler.jit import kernel, routine

@routine
def add(left: float, right: float) -> float:
    return left + right

@kernel
def twice(value: float) -> float:
    return add(value, value)

print(twice(21.0))
"""


def run(folder, cache):
    """Files stand where numba would make its usual folders, which stops even root."""
    (folder / "program.py").write_text(PROGRAM)
    (folder / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(folder / "program.py"))
    environment = os.environ | blocked | {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1"}
    result = subprocess.run([sys.executable, folder / "program.py"], env=environment, capture_output=True, text=True)
    assert result.stdout.endswith("42.0\n"), result.stderr
    return result.stdout + result.stderr


def test_no_folder_can_be_written(tmp_path):
    assert "Set NUMBA_CACHE_DIR" in run(tmp_path, "")


def test_only_the_first_start_says_that_it_compiles(tmp_path):
    assert run(tmp_path, tmp_path / "cache").count("is compiling") == 1
    assert "is compiling" not in run(tmp_path, tmp_path / "cache")


@pytest.mark.parametrize("fault", ["open", "open above", "another's"])
def test_only_a_private_cache_is_loaded(tmp_path, fault):
    cache = tmp_path / "cache"
    assert "data saved" in run(tmp_path, cache)
    assert "data loaded" in run(tmp_path, cache)
    if fault != "another's":
        (cache if fault == "open above" else next(cache.iterdir())).chmod(0o777)
    elif os.geteuid():
        pytest.skip("only root can give a folder away")
    else:
        os.chown(cache, 12345, -1)
    printed = run(tmp_path, cache)
    assert "another user can write" in printed
    assert "[cache]" not in printed
