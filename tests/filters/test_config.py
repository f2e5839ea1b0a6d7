import doctest
import re

import numpy as np
import pytest

import steadytap.filter
import steadytap.identification.procedure
from steadytap import Filter
from steadytap.config.problems import explain


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taps": 0}, "taps: must be a whole number from 1 to 16384, not 0"),
        ({"taps": True}, "taps: must be a whole number"),
        ({"step_size": float("nan")}, "step_size: must be a number above 0"),
        ({"step_size": 2}, "below 2"),
        ({"tapz": 3}, "tapz: is not a known field"),
        ({"algorithm": "lms"}, "'mccc-cvkw'"),
        ({"algorithm": "rls", "step_size": 0.1}, "set forgetting_factor"),
        ({"algorithm": "rgklms", "kernel_width": 1}, "kernel_parameter"),
        ({"algorithm": "rls", "taps": 513}, "takes 1 to 512"),
        ({"algorithm": "rgklms", "cross_degree": 5, "cross_lags": 32}, "lower cross_degree"),
        ({"receiver": {"sample_rate": 5, "symbol_rate": 4}}, "1.25 samples a symbol"),
        ({"receiver": {"sample_rate": 3, "symbol_rate": 2, "rolloff": 0.8}}, "3.6 Hz wide, more than sample_rate 3"),
        ({"receiver": {"lookback": -1}}, "lookback"),
        ({"receiver": {"frequency_offset": 2}}, "outside the sampled band"),
        ({"receiver": {"constellation": [1, 1]}}, "two different points"),
        ({"receiver": {"training": [1, -1]}}, "at least 16"),
    ],
)
def test_a_wrong_setting_is_named_with_its_range(settings, message):
    with pytest.raises(ValueError) as refusal:
        Filter(**settings)
    assert message in explain(refusal.value)


@pytest.mark.parametrize(
    ("x", "d", "message"),
    [([1, 2], [1], "x has 2 samples and d has 1"), (np.ones((2, 2)), None, "one-dimensional"), (["a"], [1], "numbers")],
)
def test_wrong_samples_change_nothing(x, d, message):
    adaptive = Filter()
    before = adaptive.snapshot()
    with pytest.raises(ValueError, match=re.escape(message)):
        adaptive.process(x, d)
    assert adaptive.snapshot() == before


def test_the_structure_of_a_running_filter_cannot_change():
    with pytest.raises(ValueError, match="taps cannot change"):
        Filter().retune(taps=3)


@pytest.mark.parametrize("module", [steadytap.filter, steadytap.identification.procedure])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
