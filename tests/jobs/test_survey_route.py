"""POST /v1/survey."""

import json

import httpx
import pytest

from steadytap.protocol.json_arrays import to_json
from steadytap_client import SteadytapError
from tests.commands.running import LINK


def test_an_upload_gives_settings_that_start_a_session(client):
    result = client.survey(LINK, 2e6)
    (signal,) = result["signals"]
    assert (signal["constellation"], signal["symbol_rate"]) == ("qpsk", pytest.approx(5e5, rel=1e-3))
    assert len(result["spectrogram"]["db"]) == len(result["spectrogram"]["times"])
    assert client.create_session(receiver=signal["receiver"])["status"] == "searching"


def test_json_with_progress(server):
    headers = {"content-type": "application/json", "accept": "application/x-ndjson"}
    answer = httpx.post(f"{server.url}/v1/survey", content=to_json({"x": LINK[:4000]}), headers=headers, timeout=120)
    first, *_, last = map(json.loads, answer.text.splitlines())
    assert first == {"stage": "reading"}
    assert last["result"]["signals"][0]["symbol_rate"] == pytest.approx(0.25, rel=1e-3)


def test_the_command_names_the_upload_and_damage_is_told(client, tmp_path):
    (path := tmp_path / "my pass.bin").write_bytes(LINK.tobytes() + b"\0")
    result = client.survey(path, 2e6, format="cf32")
    assert result["signals"][0]["command"].startswith("steadytap stream 'my pass.bin' --format cf32 --constellation")
    assert "my pass.bin is truncated" in result["notes"][0]
    with pytest.raises(SteadytapError, match="does not say what the file holds"):
        client.survey(path)
    with pytest.raises(SteadytapError, match="sample_rate"):
        client.survey(LINK, -1)
