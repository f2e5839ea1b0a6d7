"""GNU Radio's side of the comparison. The system's Python runs this: CHAIN INPUT OUTPUT SETTINGS."""

import json
import math
import sys
import time

from gnuradio.filter import firdes

from gnuradio import analog, blocks, digital, filter, gr


def nlms(taps):
    """Decision-directed NLMS at one sample a symbol, which is how its equalizer runs without a reference."""
    algorithm = digital.adaptive_algorithm_nlms(digital.constellation_qpsk().base(), 0.1).base()
    return [digital.linear_equalizer(taps, 1, algorithm, True, [], "")]


def receiver(constellation, step, bandwidth, clock_bandwidth=0.01):
    """Gain control, polyphase timing recovery, a fractionally spaced CMA equalizer, and a carrier loop.

    With a step of zero there is no equalizer, which is better on a channel without echoes.
    """
    points = (digital.constellation_qpsk() if constellation == "qpsk" else digital.constellation_16qam()).base()
    bank = firdes.root_raised_cosine(32, 32 * 4, 1.0, 0.35, 11 * 4 * 32)
    equalizer = digital.linear_equalizer(31, 2, digital.adaptive_algorithm_cma(points, step, 1).base(), True, [], "")
    return [
        analog.agc_cc(1e-4, 1.0, 1.0),
        digital.pfb_clock_sync_ccf(4, clock_bandwidth, bank, 32, 16, 1.5, 2 if step else 1),
        *([equalizer] if step else []),
        digital.costas_loop_cc(bandwidth, 4),
    ]


def narrow(rate, baud, offset):
    """A translating filter down to about 4 samples a symbol, gain control, timing recovery and a carrier loop."""
    decimation = int(rate / baud / 4)
    low_pass, per_symbol = firdes.low_pass(1, rate, 1.5 * baud, baud), rate / decimation / baud
    bank = firdes.root_raised_cosine(32, 32 * per_symbol, 1.0, 0.35, int(11 * per_symbol) * 32)
    return [
        filter.freq_xlating_fir_filter_ccf(decimation, low_pass, offset, rate),
        analog.agc_cc(1e-3, 1.0, 1.0),
        digital.pfb_clock_sync_ccf(per_symbol, 0.01, bank, 32, 16, 1.5, 1),
        digital.costas_loop_cc(0.02, 2),
    ]


def _bits_as_samples():
    return [blocks.char_to_float(), blocks.float_to_complex()]


def _symbol_sync(make, samples_per_symbol):
    return make(digital.TED_GARDNER, samples_per_symbol, 0.02, 1.0, 1.0, 1.5, 1)


def oqpsk(samples_per_symbol):
    """It has no block for OQPSK. The usual chain finds the carrier first, and then delays I by half a symbol."""
    rails = gr.hier_block2("rails", *[gr.io_signature(1, 1, gr.sizeof_gr_complex)] * 2)
    apart, late, together = (
        blocks.complex_to_float(),
        blocks.delay(gr.sizeof_float, samples_per_symbol // 2),
        blocks.float_to_complex(),
    )
    rails.connect(rails, apart, late, together, rails)
    rails.connect((apart, 1), (together, 1))
    pulse = firdes.root_raised_cosine(1, samples_per_symbol, 1.0, 0.35, 11 * samples_per_symbol)
    return [
        analog.agc_cc(1e-4, 1.0, 1.0),
        filter.fir_filter_ccf(1, pulse),
        digital.costas_loop_cc(0.01, 4),
        rails,
        _symbol_sync(digital.symbol_sync_cc, samples_per_symbol),
    ]


def gmsk(samples_per_symbol):
    """Its own demodulator alone: a discriminator, a symbol synchronizer and a slicer, without a channel filter."""
    return [digital.gmsk_demod(samples_per_symbol), *_bits_as_samples()]


def fsk(samples_per_symbol, index):
    """The same for FSK. It is told the index."""
    return [digital.gfsk_demod(samples_per_symbol, math.pi * index / samples_per_symbol), *_bits_as_samples()]


def nrz(samples_per_symbol):
    """A low-pass filter, a DC blocker and a symbol synchronizer, as for packet radio."""
    return [
        blocks.complex_to_real(),
        filter.fir_filter_fff(1, [1 / samples_per_symbol] * samples_per_symbol),
        filter.dc_blocker_ff(32 * samples_per_symbol, True),
        _symbol_sync(digital.symbol_sync_ff, samples_per_symbol),
        blocks.float_to_complex(),
    ]


def run(chain, source, sink):
    graph = gr.top_block()
    graph.connect(blocks.file_source(gr.sizeof_gr_complex, source), *chain, sink)
    started = time.perf_counter()
    graph.run()
    return time.perf_counter() - started


def main(name, source, destination, settings):
    def chain():
        chains = (nlms, receiver, narrow, oqpsk, gmsk, fsk, nrz)
        return {each.__name__: each for each in chains}[name](**json.loads(settings))

    sink = blocks.file_sink(gr.sizeof_gr_complex, destination)
    seconds = run(chain(), source, sink)
    sink.close()
    if name != "receiver":
        # Timed without the cost of writing, which our side does not pay either.
        seconds = min(run(chain(), source, blocks.null_sink(gr.sizeof_gr_complex)) for _ in range(3))
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
