"""GNU Radio blocks that stream through a Steadytap server. They run on GNU Radio's own Python and NumPy."""

import json
import site
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import numpy as np
import pmt

from gnuradio import blocks, gr

_WORK_DONE = -1
# What the client needs in newer versions than a distribution may have. NumPy and the rest stay GNU Radio's.
_CLIENT_PACKAGES = {
    *("websockets", "httpx", "httpcore", "h11", "anyio", "orjson"),
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
}


class _OwnPackagesFirst:
    """Steadytap's environment is last on the path, so that its NumPy cannot break GNU Radio. These are exceptions."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _CLIENT_PACKAGES:
            return None
        system = {*site.getsitepackages([sys.base_prefix]), site.getusersitepackages()}
        return PathFinder.find_spec(name, [folder for folder in sys.path if folder not in system])

    @classmethod
    def install(cls) -> None:
        sys.meta_path.insert(0, cls)
        # Another block may have loaded the older version. It keeps the module that it has.
        for package in _CLIENT_PACKAGES & sys.modules.keys():
            if (own := cls.find_spec(package)) and own.origin != sys.modules[package].__file__:
                for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                    del sys.modules[name]


_OwnPackagesFirst.install()

from steadytap.arrays import Samples  # noqa: E402
from steadytap.output import Event, Output  # noqa: E402
from steadytap_client.client import Client, Stream  # noqa: E402
from steadytap_client.errors import SteadytapError  # noqa: E402


class _Session:
    """Opened by a block's `start`: GNU Radio Companion makes blocks while a flowgraph is only being edited.

    An exception from a block leaves GNU Radio hanging, deaf to Ctrl-C. So a failure is printed, and the block ends.
    """

    def __init__(self, server: str, session_id: str, settings: dict[str, Any], fields: list[str] | None = None) -> None:
        self._cleanup = ExitStack()
        self._stream: Stream | None = None
        self.first_output = 0
        with _failures_printed():
            client = self._cleanup.enter_context(Client(server or None))
            if not session_id:
                session_id = client.create_session(**{"name": "GNU Radio"} | settings)["id"]
                self._at_close(lambda: client.delete(session_id))
            self._stream = client.stream(session_id, fields=fields)
            # It fails unless the server has saved every sample.
            self._at_close(self._stream.close)
            self.first_output = self._stream.conversation.ready["outputs"]

    def _at_close(self, step: Callable[[], object]) -> None:
        """Each step prints its own failure, so that a later one does not hide it."""
        self._cleanup.callback(_failures_printed()(step))

    def process(self, *signals: Samples) -> Output | None:
        with _failures_printed():
            return self._stream.process(*signals) if self._stream else None
        return None

    def flush(self) -> Output | None:
        with _failures_printed():
            return self._stream.flush() if self._stream else None
        return None

    def close(self) -> None:
        self._cleanup.close()


@contextmanager
def _failures_printed() -> Iterator[None]:
    try:
        yield
    except (SteadytapError, ValueError, TypeError) as error:
        print(f"Steadytap: {error}", file=sys.stderr)


def _settings(given: str | dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(given or "{}") if isinstance(given, str) else given)


class Receiver(gr.hier_block2):  # type: ignore[misc]
    """Radio samples in; equalized symbols out, or soft bits as floats. Events become stream tags."""

    def __init__(
        self,
        constellation: str = "qpsk",
        sample_rate: float = 4e6,
        symbol_rate: float = 1e6,
        frequency_offset: float = 0.0,
        settings: str | dict[str, Any] = "",
        server: str = "",
        session: str = "",
        soft_bits: bool = False,
    ) -> None:
        kind = np.dtype(np.float32 if soft_bits else np.complex64)
        ports = (gr.io_signature(1, 1, size) for size in (gr.sizeof_gr_complex, kind.itemsize))
        super().__init__("Steadytap receiver", *ports)
        signal = {
            "constellation": constellation,
            "sample_rate": sample_rate,
            "symbol_rate": symbol_rate,
            "frequency_offset": frequency_offset,
            "soft_bits": soft_bits,
        }
        given = _settings(settings)
        arguments = (server, session, given | {"receiver": signal | given.get("receiver", {})})
        field = "soft_bits" if soft_bits else "prediction"
        self._receiver = _Receiving(
            blocks.copy(gr.sizeof_gr_complex), symbol_rate / sample_rate, arguments, field, kind
        )
        self.connect(self, self._receiver.feed, self._receiver, self)


class _Receiving(gr.basic_block):  # type: ignore[misc]
    """A Python block cannot see that its input has ended. It can see that the block which feeds it has."""

    def __init__(
        self, feed: Any, rate: float, arguments: tuple[str, str, dict[str, Any]], field: str, kind: np.dtype[Any]
    ) -> None:
        super().__init__(name="Steadytap receiver", in_sig=[np.complex64], out_sig=[kind.type])
        self.set_relative_rate(rate)
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self.feed, self._arguments, self._field = feed, arguments, field
        self._waiting = np.zeros(0, kind)

    def start(self) -> bool:
        self._session = _Session(*self._arguments, [self._field])
        self._first_item, self._flushed = self.nitems_written(0), False
        return True

    def stop(self) -> bool:
        self._session.close()
        return True

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        return [0 if len(self._waiting) or (self.feed.detail().done() and not self._flushed) else 1]

    def general_work(self, input_items: list[Samples], output_items: list[Samples]) -> int:
        if not len(self._waiting):
            # The receiver still holds its last symbols when the input ends.
            self._flushed = self.feed.detail().done() and self.feed.nitems_written(0) == self.nitems_read(0)
            if (output := self._session.flush() if self._flushed else self._session.process(input_items[0])) is None:
                return _WORK_DONE
            self.consume(0, len(input_items[0]))
            values = output.records[self._field]
            self._waiting = values.ravel()
            for event in output.events:
                self._tag(event, items_per_symbol=int(np.prod(values.shape[1:])))
        count = min(len(self._waiting), len(output_items[0]))
        output_items[0][:count], self._waiting = self._waiting[:count], self._waiting[count:]
        return count

    def _tag(self, event: Event, items_per_symbol: int) -> None:
        symbols = event.output_index - self._session.first_output
        offset = max(self._first_item + symbols * items_per_symbol, self.nitems_written(0))
        self.add_item_tag(0, offset, pmt.intern(event.type), pmt.to_pmt(event.details))


class Filter(gr.sync_block):  # type: ignore[misc]
    """Each `x` and then `d` in; the prediction, the error and the kernel width out. Events become stream tags."""

    def __init__(
        self,
        algorithm: str = "mccc-cvkw",
        taps: int = 16,
        settings: str | dict[str, Any] = "",
        server: str = "",
        session: str = "",
        inputs: int | None = None,
    ) -> None:
        given: dict[str, Any] = {"algorithm": algorithm, "taps": taps, "inputs": inputs or 1} | _settings(settings)
        if inputs not in (None, given["inputs"]):
            raise ValueError(f"the block has Inputs set to {inputs}, but its settings say inputs={given['inputs']}")
        super().__init__(
            name="Steadytap filter",
            in_sig=[np.complex64] * (given["inputs"] + 1),
            out_sig=[np.complex64, np.complex64, np.float32],
        )
        self._arguments = (server, session, given)

    def start(self) -> bool:
        self._session = _Session(*self._arguments)
        self._next_output = self._session.first_output
        return True

    def stop(self) -> bool:
        self._session.close()
        return True

    def work(self, input_items: list[Samples], output_items: list[Any]) -> int:
        *x, d = (signal[: len(output_items[0])] for signal in input_items)
        output = self._session.process(x[0] if len(x) == 1 else np.column_stack(x), d)
        if output is None:
            return _WORK_DONE
        for port, values in enumerate((output.prediction, output.error, output.kernel_width)):
            output_items[port][: len(output)] = values
            for event in output.events:
                offset = self.nitems_written(port) + max(event.output_index - self._next_output, 0)
                self.add_item_tag(port, offset, pmt.intern(event.type), pmt.to_pmt(event.details))
        self._next_output += len(output)
        return len(output)
