"""SMCCC: the kernel keeps its base width for small errors, and widens only for large ones.

Aquino et al. 2019, doi 10.1186/s13634-019-0652-2, Eq. 31 in Eq. 11.
"""

from steadytap.reference.lms import Rule
from steadytap.reference.mccc import weight


def smccc(width: float) -> Rule:
    return lambda error, _: weight(error, max(abs(error) ** 2 / 2, width**2), width)
