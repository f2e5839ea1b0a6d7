"""A simulated signal for the page: two sessions get the same samples for as long as the socket is open."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, WebSocket
from pydantic import BaseModel, ConfigDict

from steadytap import Filter, simulation
from steadytap.arrays import Complexes
from steadytap.config.problems import explain
from steadytap.config.ranges import within
from steadytap.protocol.wire import Block, encode_text
from steadytap_service.context import Sessions
from steadytap_service.errors import Refusal
from steadytap_service.routes.sockets import GONE, accept, refuse, until_first
from steadytap_service.sessions.registry import Registry
from steadytap_service.sessions.session import Session

router = APIRouter()

_BLOCK, _BLOCKS_A_SECOND, _PERIOD_BLOCKS = 2000, 20, 40
# Far more than any conditions take. What is cut off here is no JSON, and is refused.
_MESSAGE_CHARACTERS = 4096
_RECEIVER = {
    "constellation": "16qam",
    "sample_rate": _BLOCK * _BLOCKS_A_SECOND,
    "symbol_rate": _BLOCK * _BLOCKS_A_SECOND / 4,
}
_CONTENDERS: dict[str, dict[str, dict[str, Any]]] = {
    "link": {
        "MCCC-CVKW, the default": {"receiver": _RECEIVER},
        # Both have the blanker, so the difference is correntropy's.
        "NLMS": {"algorithm": "nlms", "receiver": _RECEIVER},
    },
    # Without a step it would not be NLMS. A smaller one would take more than a few seconds to converge.
    "channel": {"MCCC-CVKW, the default": {}, "NLMS, step 0.001": {"algorithm": "nlms", "step_size": 0.001}},
}


class Conditions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    snr_db: Annotated[float, *within(-10.0, 60.0)] = 25.0
    impulse_rate: Annotated[float, *within(0.0, 0.2)] = 0.0025
    impulse_db: Annotated[float, *within(0.0, 60.0)] = 26.0


@cache
def _clean_period(signal: str) -> tuple[Complexes, Complexes]:
    """Input and output over one period: the middle one of three, which joins itself without a seam."""
    rng, count = np.random.default_rng(0), _BLOCK * _PERIOD_BLOCKS
    if signal == "link":
        symbols = np.tile(simulation.random_symbols(rng, count // 4, "16qam"), 3)
        x = clean = simulation.link(symbols, snr_db=300, clock_ppm=0).astype(np.complex128)
    else:
        x = np.tile(simulation.random_symbols(rng, count, "16qam"), 3)
        clean = simulation.through(x, simulation.CHANNEL)
    return x[count : 2 * count].copy(), clean[count : 2 * count].copy()


class _Simulation:
    client: str | None = None
    is_jammed = False

    def __init__(self, socket: WebSocket, signal: Literal["link", "channel"]) -> None:
        self._socket, self._signal, self._conditions = socket, signal, Conditions()

    def notify(self, **message: Any) -> None:
        """The page watches the sessions, and needs no notices."""

    def dismiss(self, reason: Refusal) -> None:
        """The next block meets the same refusal."""

    async def listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            self._conditions = Conditions.model_validate_json((message.pop("text", None) or "")[:_MESSAGE_CHARACTERS])

    async def feed(self, sessions: list[Session]) -> None:
        x, clean = await asyncio.to_thread(_clean_period, self._signal)
        rng, start, is_link = np.random.default_rng(), 0, self._signal == "link"
        kind: simulation.Impulses = "ringing" if is_link else "spikes"
        # The first use loads a filter design, which would hold up the other streams.
        await asyncio.to_thread(simulation.impulse_noise, rng, 1, kind)
        while True:
            now, part = self._conditions, slice(start, start + _BLOCK)
            noise = simulation.gaussian(rng, _BLOCK, (2 if is_link else 1) * 10 ** (-now.snr_db / 20))
            noise += simulation.impulse_noise(rng, _BLOCK, kind, rate=now.impulse_rate, level_db=now.impulse_db)
            noisy = (clean[part] + noise).astype(np.complex64)
            for session in sessions:
                await session.process(self, Block(noisy) if is_link else Block(x[part].astype(np.complex64), noisy))
            start = (start + _BLOCK) % len(clean)
            await asyncio.sleep(1 / _BLOCKS_A_SECOND)


async def _remove(registry: Registry, session: Session) -> None:
    with suppress(Refusal):
        await asyncio.shield(registry.delete(session))


@router.websocket("/v1/simulation")
async def simulate(socket: WebSocket, registry: Sessions, signal: Literal["link", "channel"] = "link") -> None:
    await accept(socket)
    writer, sessions = _Simulation(socket, signal), []
    try:
        async with AsyncExitStack() as cleanup:
            for label, settings in _CONTENDERS[signal].items():
                created = await registry.create(Filter(**settings), name=f"{label} (simulated)", temporary=True)
                sessions.append(await registry.get(created["id"]))
                cleanup.push_async_callback(_remove, registry, sessions[-1])
                await sessions[-1].attach(writer, None)
            await socket.send_text(
                encode_text(type="ready", sessions=[{"id": session.id, "name": session.name} for session in sessions])
            )
            await until_first(writer.listen(), writer.feed(sessions))
    except (Refusal, ValueError) as error:
        await refuse(socket, error if isinstance(error, Refusal) else Refusal(422, explain(error)))
    except GONE:
        pass
