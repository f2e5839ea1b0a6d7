"""When a stream waits, reconnects and gives up, against a scripted link and clock."""

import asyncio

import pytest

from steadytap_client import SteadytapError
from steadytap_client.flow import Flow
from tests.client.test_conversation import SAVE, message, ready, reply
from tests.service.plain import refused

SAVED = '{"type": "saved", "messages": 1}'
AWAY, FULL = (f'{{"type": "error", "status": {status}, "message": "no store"}}' for status in (503, 507))


class Script:
    def __init__(self, frames):
        self.frames, self.sent, self.now = list(frames), [], 1.0

    async def connect(self, url, patience):
        self.now += 1

    async def send(self, frame):
        self.sent.append(frame)

    async def receive(self, patience):
        if not patience:
            return None
        if isinstance(frame := self.frames.pop(0), Exception):
            raise frame
        return frame

    async def sleep(self, seconds):
        self.now += seconds

    async def close(self):
        pass

    def abort(self):
        pass


@pytest.fixture
def after_one_sample(monkeypatch):
    def make(*frames):
        link = Script([ready(0), reply(1), *frames])
        monkeypatch.setattr("steadytap_client.flow.time", type("Clock", (), {"monotonic": lambda: link.now}))
        flow = Flow(link, "ws://server", reconnect_seconds=5)
        asyncio.run(flow.open())
        asyncio.run(flow.process([1]))
        link.sent.clear()
        return flow, link

    return make


def test_close_sends_again_what_a_restarted_server_has_lost(after_one_sample):
    flow, link = after_one_sample(ConnectionError(), ready(0), reply(1), SAVED)
    asyncio.run(flow.close())
    assert (link.sent, link.frames) == ([SAVE, message(1), SAVE], [])


def test_close_gives_up_on_a_store_that_stays_away_and_can_be_tried_again(after_one_sample):
    flow, link = after_one_sample(*[AWAY, ready(1)] * 20)
    with refused(503, "no store (0 of the 1 samples sent"):
        asyncio.run(flow.close())
    assert 5 <= link.now - 2 < 7
    link.frames = [ready(1), SAVED]
    asyncio.run(flow.close())
    assert flow.conversation.saved_samples == 1


def test_an_outage_that_ended_while_idle_does_not_count_against_the_next(after_one_sample):
    flow, link = after_one_sample(ConnectionError(), ready(1), reply(2), ConnectionError(), ready(2), reply(3))
    for sample in (2, 3):
        assert asyncio.run(flow.process([sample])).kernel_width.tolist() == [sample]
        link.now += 3600


def test_a_block_that_fails_still_saves_and_keeps_its_own_exception(after_one_sample):
    flow, link = after_one_sample(SAVED)
    asyncio.run(flow.leave(KeyError()))
    assert (link.sent, flow.conversation.is_saved) == ([SAVE], True)
    flow, _ = after_one_sample(FULL)
    asyncio.run(flow.leave(error := KeyError()))
    assert "no store (0 of the 1 samples" in error.__notes__[0]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, asyncio.CancelledError])
def test_an_interrupt_does_not_wait_and_says_what_is_saved(after_one_sample, kind):
    flow, link = after_one_sample()
    asyncio.run(flow.leave(error := kind()))
    assert (link.sent, "0 of the 1 samples" in error.__notes__[0]) == ([], True)


def test_an_exit_does_not_pass_for_success_when_the_save_fails(after_one_sample):
    flow, _ = after_one_sample(FULL)
    with pytest.raises(SteadytapError) as caught:
        asyncio.run(flow.leave(SystemExit(0)))
    assert (caught.value.status, caught.value.saved) == (507, 0)
