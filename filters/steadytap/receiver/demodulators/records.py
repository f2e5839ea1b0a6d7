"""A demodulator's row in the queue."""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.simd import c64
from steadytap.receiver.bits.evidence import DECISION, ERROR, PREDICTION, WIDTH
from steadytap.receiver.demodulators.state import NEAREST, REFERENCE, SYMBOL


@inline
def write_row(work: Floats, at: int, turn: complex, sign: float, width: float, row: Floats) -> tuple[complex, complex]:
    """Write one column of `work`, with its imaginary parts times `sign`, then turned. Returns the symbol and error."""
    symbol = c64(complex(work[SYMBOL, at], sign * work[SYMBOL + 1, at])) * turn
    error = c64(complex(work[REFERENCE, at], sign * work[REFERENCE + 1, at])) * turn - symbol
    row[PREDICTION], row[PREDICTION + 1], row[WIDTH] = symbol.real, symbol.imag, width
    row[ERROR], row[ERROR + 1] = error.real, error.imag
    if len(row) > DECISION:
        nearest = c64(complex(work[NEAREST, at], sign * work[NEAREST + 1, at])) * turn
        row[DECISION], row[DECISION + 1] = nearest.real, nearest.imag
    return symbol, error
