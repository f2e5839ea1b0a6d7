"""Log-likelihood ratios of bits, for eight symbols at a time. They sum over all points, not only the nearest two."""

from math import log

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import dot, load_pair, splat_pair
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import LANES, Vector, c64, f32, fma, larger, load, splat, store
from steadytap.receiver.bits.evidence import ERROR, EVIDENCE, PRECISION, PREDICTION
from steadytap.receiver.bits.state import Bits

#: No ratio is larger than this.
SUREST = 64.0
# Single precision ends a little below `exp(-_FAINTEST)`.
_FAINTEST = 80.0


@inline
def _decayed(x: Vector) -> Vector:
    """`exp(x)` from -80 to 0, with an error in `x` of a part in a thousand: a series, squared eight times."""
    x = x * splat(f32(1 / 256))
    value = fma(x, fma(x, fma(x, splat(f32(1 / 6)), splat(f32(0.5))), splat(f32(1))), splat(f32(1)))
    for _ in range(8):
        value = value * value
    return value


@inline
def _evidence(bits: Bits, queue: Floats, index: int, part: int) -> tuple[complex, float]:
    """Of one part of a symbol, and zeros without a lock."""
    form, row = bits.form, index & (len(queue) - 1)
    if not bits.framing.since <= index < bits.framing.until:
        return c64(0), f32(0)
    value = c64(complex(queue[row, EVIDENCE], queue[row, EVIDENCE + 1]))
    value *= c64(complex(form.back_real, form.back_imag))
    return c64(complex(value.imag, f32(0))) if part else value, queue[row, PRECISION]


@inline
def _takes_odd_points(bits: Bits, queue: Floats, index: int) -> bool:
    row = queue[index & (len(queue) - 1)]
    point = complex(row[PREDICTION] + row[ERROR], row[PREDICTION + 1] + row[ERROR + 1])
    point *= complex(bits.form.back_real, bits.form.back_imag) * bits.points[0].conjugate()
    return bool(((point * point) * (point * point)).real < 0)


@routine
def weigh_points(bits: Bits, queue: Floats, index: int, part: int, first: int) -> Vector:
    """Write each point's log-likelihood to `weights`, from the row `first` on. Returns the largest."""
    lanes, top = bits.lanes, splat(f32(-3e38))
    for lane in range(LANES):
        value, lanes[2, lane] = _evidence(bits, queue, index + lane, part)
        lanes[0, lane], lanes[1, lane] = value.real, value.imag
        lanes[3, lane] = 1e30 * (1 - 2 * _takes_odd_points(bits, queue, index + lane)) if bits.form.alternates else 0
    values, precisions, even = load_pair(lanes, 0, 0), load(lanes, 2, 0), load(lanes, 3, 0)
    for k in range(len(bits.points)):
        point = bits.points[k]
        barred = larger(even if k % 2 else -even, splat(f32(0)))
        weight = dot(values, splat_pair(point + point)) - fma(precisions, splat(power_of(point)), barred)
        store(bits.weights, first + k, 0, weight)
        top = larger(weight, top)
    return top


@inline
def _find_chances(bits: Bits, queue: Floats, index: int, part: int, first: int) -> None:
    """The same as likelihoods, of which the largest is one. Products of two must not underflow."""
    top = weigh_points(bits, queue, index, part, first)
    floor = splat(f32(-_FAINTEST / 2 if bits.form.differential else -_FAINTEST))
    for k in range(first, first + len(bits.points)):
        store(bits.weights, k, 0, _decayed(larger(load(bits.weights, k, 0) - top, floor)))


@routine
def _sum_labels(bits: Bits, queue: Floats, index: int, reading: int, part: int) -> None:
    form, weights, count, labels = bits.form, bits.weights, len(bits.points), bits.labels[reading, part]
    later, source = divmod(bits.sources[reading, part], form.parts)
    _find_chances(bits, queue, index + later, source, 0)
    if form.differential:
        _find_chances(bits, queue, index + later - 1, source, count)
    by_label = weights[2 * count :]
    for label in range(1 << form.part_bits):
        store(by_label, label, 0, splat(f32(0)))
    for before in range(count if form.differential else 1):
        chance = load(weights, count + before, 0) if form.differential else splat(f32(1))
        for k in range(count):
            label = labels[before * count + k]
            store(by_label, label, 0, fma(chance, load(weights, k, 0), load(by_label, label, 0)))
    for bit in range(form.part_bits):
        zeros = ones = splat(f32(0))
        for label in range(1 << form.part_bits):
            if label >> (form.part_bits - 1 - bit) & 1:
                ones = ones + load(by_label, label, 0)
            else:
                zeros = zeros + load(by_label, label, 0)
        row = part * form.part_bits + bit
        store(bits.ratios, row, 0, ones / zeros)
        for lane in range(LANES):
            bits.ratios[row, lane] = clamp(log(bits.ratios[row, lane]), f32(-SUREST), f32(SUREST))


@inline
def find_ratios(bits: Bits, queue: Floats, index: int, reading: int) -> None:
    """Write `ratios[bit, lane]` for the symbols from `index` on."""
    form, points = bits.form, bits.points
    for part in range(form.parts):
        if len(points) > 2 or form.differential:
            _sum_labels(bits, queue, index, reading, part)
            continue
        # Between two points, the ratio is a difference of two log-likelihoods.
        one = bits.labels[reading, part, 1]
        apart, larger_by = points[one] - points[1 - one], power_of(points[one]) - power_of(points[1 - one])
        later, source = bits.sources[reading, part] >> (form.parts - 1), bits.sources[reading, part] & (form.parts - 1)
        for lane in range(LANES):
            value, precision = _evidence(bits, queue, index + later + lane, source)
            ratio = f32(2) * (value.real * apart.real + value.imag * apart.imag) - precision * larger_by
            bits.ratios[part, lane] = clamp(ratio, f32(-SUREST), f32(SUREST))
