"""What a demodulator tells the bit stage about each symbol: three columns of its row in the queue.

The evidence `(z, p)` says that the point `s` has the log-likelihood `2 Re(z conj(s)) - p |s|^2`. For a symbol `y` in
Gaussian noise, `p` is one over the noise's variance, and `z` is `p y`. Zeros say nothing. Where all points have
one size, `p` plays no part, so each rail may have a variance of its own, and the points -1 and 1 take `z = ratio / 4`.
"""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline

#: Columns of the queue. It ends before `DECISION` or before `EVIDENCE` if the settings need no more.
PREDICTION, ERROR, WIDTH, DECISION, EVIDENCE, PRECISION, COLUMNS = 0, 2, 4, 5, 7, 9, 10


@inline
def wants_evidence(queue: Floats) -> bool:
    return bool(queue.shape[1] > EVIDENCE)


@inline
def put_symbol(queue: Floats, row: int, symbol: complex, precision: float) -> None:
    """`symbol` is a point plus complex noise of the variance `1 / precision`."""
    queue[row, EVIDENCE], queue[row, EVIDENCE + 1] = precision * symbol.real, precision * symbol.imag
    queue[row, PRECISION] = precision
