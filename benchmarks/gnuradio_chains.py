"""GNU Radio's side of the comparison. The system's Python runs this: CHAIN INPUT OUTPUT SETTINGS."""

import json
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


def run(chain, source, sink):
    graph = gr.top_block()
    graph.connect(blocks.file_source(gr.sizeof_gr_complex, source), *chain, sink)
    started = time.perf_counter()
    graph.run()
    return time.perf_counter() - started


def main(name, source, destination, settings):
    def chain():
        return {"nlms": nlms, "receiver": receiver, "narrow": narrow}[name](**json.loads(settings))

    sink = blocks.file_sink(gr.sizeof_gr_complex, destination)
    seconds = run(chain(), source, sink)
    sink.close()
    if name != "receiver":
        # Timed without the cost of writing, which our side does not pay either.
        seconds = min(run(chain(), source, blocks.null_sink(gr.sizeof_gr_complex)) for _ in range(3))
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
