"""The command, run in the test's process, and the signal that most tests give it."""

import json

import numpy as np
from click.testing import CliRunner

from steadytap import Filter, simulation
from steadytap_cli.main import main

RECEIVER = ["--constellation", "qpsk", "--sample-rate", "2e6", "--symbol-rate", "5e5"]
LINK = simulation.link(simulation.random_symbols(np.random.default_rng(0), 5000, "qpsk"))


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def stream(server, *arguments):
    return run("stream", "--server", server.url, "--json", *arguments)


def summary(result, exit_code=0):
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


def assert_symbols_of(x, symbols, rounding=0):
    receiver = Filter(receiver={"constellation": "qpsk", "sample_rate": 2e6, "symbol_rate": 5e5})
    expected = np.concatenate([receiver.process(x).prediction, receiver.flush().prediction])
    np.testing.assert_allclose(np.frombuffer(symbols, np.complex64), expected, rtol=0, atol=rounding)
