"""What every combination of parts must do."""

from itertools import product
from typing import get_args

import numpy as np
import pytest

from steadytap import Filter
from steadytap.analysis.scoring import nmse_db
from steadytap.config.choices import ALGORITHMS, Features, Update, Width
from tests.signals import assert_same_bits, from_learnt, in_pieces, system, through_json

PARTS = [
    *(
        dict(zip(("features", "width", "update"), parts, strict=True))
        for parts in product(*map(get_args, (Features, Width, Update)))
    ),
    *({"algorithm": name} for name in ALGORITHMS),
    {"algorithm": "rgklms-cvkw", "form": "split", "cross_degree": 2},
    {"features": "polynomial", "cross_degree": 3, "conjugate": True, "dc": True},
    {"delay": -2},
]


@pytest.mark.parametrize("settings", PARTS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_contract(settings):
    settings = {"taps": 5, "order": 2} | settings
    x, d = system(6000)
    adaptive = Filter(**settings)
    whole = adaptive.process(x, d)
    assert len(whole) == adaptive.samples == adaptive.outputs == 6000
    assert nmse_db(whole.error[-1000:], d[-1000:]) < -13
    assert (whole.kernel_width > 0).all()

    assert_same_bits(in_pieces(Filter(**settings), (x, d), [0, 1, 7, 1023, 31, 256, 300]), whole)

    first = Filter(**settings)
    first.process(x[:777], d[:777])
    assert through_json(first).process(x[777:], d[777:]).records.tobytes() == whole.records[777:].tobytes()

    assert np.array_equal(from_learnt(first).weights, first.weights)
    assert from_learnt(first).metrics["nmse_db"] == first.metrics["nmse_db"]
    # A filter that is still converging may take its next stride a little later. A settled one goes straight on.
    assert nmse_db(from_learnt(first).process(x[777:], d[777:]).error, whole.error[777:]) < 1
    first.process(x[777:3001], d[777:3001])
    assert nmse_db(from_learnt(first).process(x[3001:3500], d[3001:3500]).error, whole.error[3001:3500]) < 0.5

    scaled = Filter(**settings).process(x * 2.0**20, d * 2.0**-12)
    np.testing.assert_allclose(scaled.prediction * 2.0**12, whole.prediction, atol=1e-3)

    if adaptive.config.width != "none":
        spared, struck = (
            through_json(adaptive).process(x[:200], d[:200] + size * (np.arange(200) == 50)) for size in (0, 1e4)
        )
        assert nmse_db(struck.error[60:], spared.error[60:]) < 0.5

    learnt = adaptive.weights
    adaptive.retune(frozen=True)
    adaptive.process(x, -d)
    assert np.array_equal(adaptive.weights, learnt)

    adaptive.retune(frozen=False)
    adaptive.reset()
    assert_same_bits(adaptive.process(x, d), whole)

    assert not Filter(frozen=True, **settings).process(x, d).prediction.any()
