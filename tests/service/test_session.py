"""What only a session's own process can bring about."""

import asyncio

import pytest

from steadytap import Filter
from steadytap.protocol.wire import Block
from steadytap_service.errors import Refusal
from steadytap_service.sessions.registry import Registry
from steadytap_service.settings import Settings
from steadytap_service.storage.store import Store
from tests.service.signals import HEAVY, pair


class SilentWriter:
    client = None

    def notify(self, **message):
        pass

    def dismiss(self, reason):
        pass


async def open_session(folder, adaptive):
    registry, writer = Registry(Settings(), Store(None, folder), ""), SilentWriter()
    await registry.create(adaptive, "one")
    session = await registry.get("one")
    await session.attach(writer, None)
    return registry, session, writer


def test_a_cancelled_message_is_saved_whole_or_not_at_all(tmp_path):
    async def cancel_and_save():
        registry, session, writer = await open_session(tmp_path, Filter(**HEAVY))
        work = asyncio.create_task(session.process(writer, Block(*pair())))
        await asyncio.sleep(0.01)
        work.cancel()
        await session.detach(writer)
        await registry.close()
        registry = Registry(Settings(), Store(None, tmp_path), "")
        saved = await registry.get("one")
        await registry.close()
        return saved

    saved, twin = asyncio.run(cancel_and_save()), Filter(**HEAVY)
    for _ in range(saved.position.messages):
        twin.process(*pair())
    assert saved.filter.snapshot() == twin.snapshot()


def test_a_filter_that_fails_goes_back_to_its_checkpoint(tmp_path):
    async def fail():
        registry, session, writer = await open_session(tmp_path, Filter())
        x, d = pair()
        with pytest.raises(Refusal, match="back at its last checkpoint"):
            await session.process(writer, Block(x, d[:1]), lost=5)
        await session.detach(writer)
        reloaded = await registry.get("one")
        await registry.close()
        return reloaded

    assert asyncio.run(fail()).filter.snapshot() == Filter().snapshot()
