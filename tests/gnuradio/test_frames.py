"""docs/frames.md, run as it stands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "frames.md").read_text()


def blocks_in(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


@pytest.mark.skipif(not shutil.which("gr_satellites"), reason="needs Debian's gr-satellites package")
def test_from_the_recording_to_its_frames(recordings, server, tmp_path):
    (tmp_path / "picsat_9k6.wav").symlink_to(recordings / "satellite" / "picsat_9k6.wav")
    (tmp_path / "deframe.py").write_text(blocks_in("py"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    environment = {"PATH": path, "HOME": str(tmp_path), "STEADYTAP_URL": server.url}
    subprocess.run(["sh", "-ec", blocks_in("shell")], cwd=tmp_path, env=environment, check=True, timeout=120)
    frames = [bytes.fromhex(line) for line in (tmp_path / "frames.txt").read_text().split()]
    assert len(frames) == int(re.search(r"(\d+) in all", PAGE)[1])
    # An AX.25 address is ASCII, shifted up by one bit.
    assert {bytes(byte >> 1 for byte in frame[:6]) for frame in frames} == {b"PICSAT"}
