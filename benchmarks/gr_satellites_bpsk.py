"""gr-satellites' BPSK demodulator on each of several signals, at each of several settings. Run by the system's Python.

Arguments: a folder with `copies.npy`, which gets the soft bits; the symbol rate; the carrier; the settings as JSON.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from satellites.components.demodulators import bpsk_demodulator

from gnuradio import blocks, gr

folder, symbol_rate, carrier = Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
parser = argparse.ArgumentParser()
bpsk_demodulator.add_options(parser)
for copy, x in enumerate(np.load(folder / "copies.npy")):
    x.tofile(folder / "input")
    for index, settings in enumerate(json.loads(sys.argv[4])):
        options = parser.parse_args([f"--{name}={value}" for name, value in settings.items()])
        demodulator = bpsk_demodulator(symbol_rate, 48_000, iq=False, f_offset=carrier, options=options)
        graph, sink = gr.top_block(), blocks.file_sink(gr.sizeof_float, str(folder / f"{index}-{copy}"))
        graph.connect(blocks.file_source(gr.sizeof_float, str(folder / "input")), demodulator, sink)
        graph.run()
        sink.close()
